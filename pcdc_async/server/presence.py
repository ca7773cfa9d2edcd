"""Showing other processes which captures this one runs, and seeing which they run."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from pcdc_async.mysql.queries import MARK
from pcdc_async.mysql.text import literal
from pcdc_async.runtime.pacing import SharedCall
from pcdc_async.server.database import Database

_SLOTS = 64
_FORGET_SILENT_AFTER = 60

_Pairs = set[tuple[str, str]]
Others = Mapping[Any, str]
"""Each other process in words, by what finds its captures."""


class Presence(ABC):
    def __init__(self) -> None:
        self.configs: dict[str, str] = {}
        """By the name of each capture that this process runs. `show` publishes it."""
        self.show = SharedCall(self._show)

    @abstractmethod
    async def others(self) -> Others: ...

    async def running(self, names: Collection[str]) -> dict[str, str]:
        """Those of these captures that another process runs, each with that process."""
        return await self._where(await self.others(), dict.fromkeys(names))

    async def differing(self, others: Others, configs: Mapping[str, str]) -> dict[str, str]:
        """Those that another process runs with another config."""
        # A process takes and loses its locks one by one, so only what shows twice counts.
        seen = await self._where(others, configs)
        return await self._where(others, {name: configs[name] for name in seen})

    @abstractmethod
    async def _show(self) -> Others:
        """Returns what `others` does."""

    @abstractmethod
    async def _where(self, others: Others, configs: Mapping[str, str | None]) -> dict[str, str]:
        """With a config, a capture counts only where it lacks that one."""


class NamedLocks(Presence):
    """A process holds named locks on the server, which cost no write and end with its connection.

    It takes a numbered slot, and for each capture two locks in that slot: one is named after the
    capture, and one after the capture and its config. A server with no named locks, such as Galera,
    shows nothing.
    """

    def __init__(self, database: Database) -> None:
        super().__init__()
        self._database = database
        self._shown: _Pairs = set()

    async def others(self) -> Others:
        own, holders = await self._holders()
        return _without(own, holders)

    async def _show(self) -> Others:
        own, holders = await self._holders()
        if own in holders:
            slot = holders.index(own)
        elif None in holders:  # at first, and on a new connection
            slot, self._shown = holders.index(None), set()
            take = f"SELECT {MARK} GET_LOCK({self._lock(slot)}, 0)"
            if not (await self._ask(f"SET wait_timeout = {_FORGET_SILENT_AFTER}; {take}"))[0]:
                return await self._show()
        else:
            return _without(own, holders)
        wanted = set(self.configs.items())
        calls = [f"RELEASE_LOCK({lock})" for lock in self._locks(slot, self._shown - wanted)[::-1]]
        calls += [f"GET_LOCK({lock}, 1)" for lock in self._locks(slot, wanted - self._shown)]
        if calls:
            await self._ask(f"SELECT {MARK} CONCAT_WS('', {', '.join(calls)})")
        self._shown = wanted
        return _without(own, holders)

    async def _where(self, others: Others, configs: Mapping[str, str | None]) -> dict[str, str]:
        found: dict[str, str] = {}
        for slot, holder in others.items() if configs else ():
            tests = (
                f"IS_USED_LOCK({self._lock(slot, name)})"
                + (f" AND IS_FREE_LOCK({self._lock(slot, name, config)})" if config else "")
                for name, config in configs.items()
            )
            marks = ", ".join(f"IF({test}, 'y', 'n')" for test in tests)
            (answers,) = await self._ask(f"SELECT {MARK} CONCAT({marks})")
            found |= {
                name: holder for name, is_so in zip(configs, answers, strict=True) if is_so == "y"
            }
        return found

    async def _holders(self) -> tuple[int, list[int | None]]:
        """Our connection's id, and that of the connection in each slot."""
        slots = ", ".join(f"IS_USED_LOCK({self._lock(slot)})" for slot in range(_SLOTS))
        own, *holders = await self._ask(f"SELECT {MARK} CONNECTION_ID(), {slots}")
        return own, holders

    async def _ask(self, sql: str) -> Sequence[Any]:
        return (await self._database.rows("probes", sql))[0]  # this purpose has one connection

    def _locks(self, slot: int, pairs: _Pairs) -> list[str]:
        return [self._lock(slot, *pair) for pair in pairs] + [self._lock(slot, n) for n, _ in pairs]

    def _lock(self, slot: int, *parts: str) -> str:
        text = json.dumps([self._database.settings.state_database, *parts])
        return literal(f"pcdc_{hashlib.sha256(text.encode()).hexdigest()[:16]}_{slot}")


def _without(own: int, holders: Sequence[int | None]) -> Others:
    return {slot: f"MySQL connection {id}" for slot, id in enumerate(holders) if id and id != own}
