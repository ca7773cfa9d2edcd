"""Going through a table by its key, and finding by checksums where the copy differs."""

import asyncio
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass

from pcdc_async.source.keys import Key
from pcdc_async.verify.copy import Copy
from pcdc_async.verify.original import KEYS_AT_ONCE, Original, Range

_FEWEST_ROWS, _MOST_ROWS = 8, 16_000
_FEWEST_ROWS_OF_A_VIEW = 4000
"""The server may compute all of a view for each query, and a smaller range is then no quicker."""
_SECONDS_A_RANGE = 0.5
_FAN_OUT = 8

_Sums = tuple[tuple[int, int], tuple[int, int] | None]


@dataclass(frozen=True, slots=True)
class Walk:
    original: Original
    copy: Copy

    async def has_checksums(self) -> bool:
        # A server could make our hashes only if it were given their secret.
        if self.original.selection.hashed or self.original.table.is_read_whole:
            return False
        return await self.copy.checksum(self.original.scope()) is not None

    async def ranges(self, after: Key | None = None) -> AsyncIterator[tuple[Range, int | None]]:
        """In order, each with the number of its rows if both sides are equal there."""
        fewest = _FEWEST_ROWS if self.original.table.key_index else _FEWEST_ROWS_OF_A_VIEW
        rest, size = Range(after), fewest
        while True:
            keys, began = await self.original.first(size, rest), time.monotonic()
            sums = await self._checksums(keys, size)
            took = time.monotonic() - began
            async for found in self._narrow(keys, size, sums):
                yield found
            if keys == rest:
                return
            rest = Range(keys.through)
            fitting = int(size * _SECONDS_A_RANGE / took)  # rows may be large, or a server busy
            size = max(fewest, min(fitting, 4 * size, _MOST_ROWS))

    async def parts(self, keys: Range, size: int) -> AsyncIterator[Range]:
        """The range in parts of so many rows."""
        while True:
            yield (part := await self.original.first(size, keys))
            if part == keys:
                return
            keys = Range(part.through, keys.through)

    async def _checksums(self, keys: Range, size: int) -> _Sums:
        limit = 2 * size  # the copy may hold any number of rows in this range
        async with asyncio.TaskGroup() as tasks:
            ours = tasks.create_task(self.original.checksum(keys, limit))
            theirs = tasks.create_task(self.copy.checksum(self.original.scope(keys, limit)))
        is_whole = ours.result()[0] < limit
        return ours.result(), theirs.result() if is_whole else None

    async def _narrow(
        self, keys: Range, size: int, sums: _Sums
    ) -> AsyncIterator[tuple[Range, int | None]]:
        ours, theirs = sums
        if ours == theirs:
            yield keys, ours[0]
        elif size <= KEYS_AT_ONCE or not theirs or not theirs[0]:
            yield keys, None
        else:
            size //= _FAN_OUT
            async for part in self.parts(keys, size):
                async for found in self._narrow(part, size, await self._checksums(part, size)):
                    yield found
