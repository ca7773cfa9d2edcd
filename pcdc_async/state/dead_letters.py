"""The keys of rows that the handler would not take."""

import hashlib
from collections.abc import AsyncIterator
from datetime import datetime

import msgspec

from pcdc_async.source.keys import Key, dump_key, load_key
from pcdc_async.state.tables import CaptureTables

_AT_ONCE = 1000


class Letter(msgspec.Struct, frozen=True):
    key: Key
    error: str
    failed_at: datetime
    digest: bytes


class DeadLetters:
    def __init__(self, tables: CaptureTables) -> None:
        self._tables = tables

    async def add(self, key: Key, error: str) -> None:
        text = dump_key(key)
        digest = hashlib.sha256(text.encode()).digest()[:16]
        await self._tables.rows("add_dead_letter", digest=digest, key=text, error=error)

    async def each(self) -> AsyncIterator[Letter]:
        after = b""
        while rows := await self._tables.rows("list_dead_letters", after=after, limit=_AT_ONCE):
            for after, key, error, failed_at in rows:
                yield Letter(load_key(key), error, failed_at, after)

    async def remove(self, letter: Letter) -> None:
        digest, failed_at = letter.digest, letter.failed_at
        await self._tables.rows("remove_dead_letter", digest=digest, failed_at=failed_at)
