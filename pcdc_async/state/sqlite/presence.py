"""Which processes run which captures, shown by files in a folder beside the state.

Each process has two: it holds a lock on the first for as long as it lives, and lists its captures
in the second.
"""

import asyncio
import contextlib
import fcntl
import hashlib
import json
import os
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

from pcdc_async.api.errors import SetupError
from pcdc_async.server.presence import Others, Presence


class LockedFiles(Presence):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._own = folder / f"{os.getpid()}-{secrets.token_hex(4)}.lock"
        self._lock: BinaryIO | None = None
        self._shown: dict[str, str] | None = None

    def close(self) -> None:
        if self._lock:
            _remove(self._own)
            self._lock.close()
        self._lock = self._shown = None

    async def others(self) -> Others:
        return await asyncio.to_thread(self._others)

    async def _show(self) -> Others:
        if self._shown != (wanted := dict(self.configs)):
            try:
                await asyncio.to_thread(self._publish, wanted)
            except OSError as error:
                raise SetupError(f"cannot write to {self._folder}: {error.strerror}") from None
            self._shown = wanted
        return await self.others()

    async def _where(self, others: Others, configs: Mapping[str, str | None]) -> dict[str, str]:
        found = {}
        for file, holder in others.items() if configs else ():
            shown = await asyncio.to_thread(_listed, self._folder / str(file))
            for name, config in configs.items():
                if name in shown and (not config or shown[name] != _digest(config)):
                    found[name] = holder
        return found

    def _publish(self, configs: Mapping[str, str]) -> None:
        """A file gets its name only when it is complete, or locked."""
        draft = self._own.with_suffix(".draft")
        if not self._lock:
            self._folder.mkdir(exist_ok=True)
            self._lock = draft.open("wb")
            fcntl.flock(self._lock, fcntl.LOCK_EX)
            draft.replace(self._own)
        draft.write_text(json.dumps({name: _digest(text) for name, text in configs.items()}))
        draft.replace(self._own.with_suffix(".json"))

    def _others(self) -> Others:
        locks = (path for path in self._folder.glob("*.lock") if path != self._own)
        return {p.name: f"process id {p.name.partition('-')[0]}" for p in locks if _is_held(p)}


def _is_held(lock: Path) -> bool:
    """The files of a process that has died are removed."""
    try:
        with lock.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except OSError:
        return True
    _remove(lock)
    return False


def _remove(lock: Path) -> None:
    for path in lock.with_suffix(".json"), lock:
        with contextlib.suppress(OSError):
            path.unlink()


def _listed(lock: Path) -> dict[str, str]:
    try:
        return dict(json.loads(lock.with_suffix(".json").read_text()))
    except FileNotFoundError:
        return {}


def _digest(config: str) -> str:
    return hashlib.sha256(config.encode()).hexdigest()[:16]
