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
import threading
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import BinaryIO, TypeVar

from pcdc_async.api.errors import SetupError
from pcdc_async.server.presence import Others, Presence
from pcdc_async.state.sqlite.location import give_to_owner_of_folder

T = TypeVar("T")


class LockedFiles(Presence):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._own = folder / f"{os.getpid()}-{secrets.token_hex(4)}.lock"
        self._lock: BinaryIO | None = None
        self._shown: dict[str, str] | None = None
        self._publishing, self._is_closed = threading.Lock(), False

    def close(self) -> None:
        with self._publishing:
            self._is_closed = True
            self._release()

    async def others(self) -> Others:
        return await self._in_thread(self._others)

    async def _show(self) -> Others:
        await self._in_thread(partial(self._publish, dict(self.configs)))
        return await self.others()

    async def _where(self, others: Others, configs: Mapping[str, str | None]) -> dict[str, str]:
        found = {}
        for file, holder in others.items() if configs else ():
            shown = await self._in_thread(partial(_listed, self._folder / str(file)))
            for name, config in configs.items():
                if name in shown and (not config or shown[name] != _digest(config)):
                    found[name] = holder
        return found

    async def _in_thread(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.to_thread(work)
        except OSError as error:
            raise SetupError(f"cannot use {self._folder}: {error.strerror}") from None

    def _publish(self, configs: dict[str, str]) -> None:
        """A file gets its name only when it is complete, or locked."""
        draft = self._own.with_suffix(".draft")
        with self._publishing:  # the thread of a cancelled call runs on
            if self._is_closed:
                return
            if not self._own.exists():  # at first, or if somebody has cleaned up
                with contextlib.suppress(FileExistsError):
                    self._folder.mkdir()
                    give_to_owner_of_folder(self._folder)
                self._release()
                self._lock = draft.open("wb")
                fcntl.flock(self._lock, fcntl.LOCK_EX)
                give_to_owner_of_folder(draft)
                draft.replace(self._own)
            if configs != self._shown:
                draft.write_text(json.dumps({name: _digest(c) for name, c in configs.items()}))
                give_to_owner_of_folder(draft)
                draft.replace(self._own.with_suffix(".json"))
                self._shown = configs

    def _release(self) -> None:
        if self._lock:
            _remove(self._own)
            self._lock.close()
        self._lock = self._shown = None

    def _others(self) -> Others:
        files = self._folder.iterdir() if self._folder.exists() else ()
        locks = (path for path in files if path.suffix == ".lock" and path != self._own)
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
