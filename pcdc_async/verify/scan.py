"""One pass over the whole table, which leaves the rows that differ as suspects."""

from collections.abc import Callable

from pcdc_async.verify.copy import MISSING, Copy
from pcdc_async.verify.original import Original, Range
from pcdc_async.verify.suspects import Suspect, Suspects
from pcdc_async.verify.walk import Walk


class Scan:
    def __init__(
        self,
        original: Original,
        copy: Copy,
        suspects: Suspects,
        advance: Callable[[int], object],
        only_missing: bool = False,
    ) -> None:
        self.rows = 0
        """Those that the copy should hold."""
        self._original, self._copy, self._suspects = original, copy, suspects
        self._advance, self._only_missing = advance, only_missing

    async def run(self) -> None:
        await self._original.refuse_null_keys()
        walk = Walk(self._original, self._copy)
        if not await walk.has_checksums():
            return await self._compare_rows(Range())
        async for keys, equal_rows in walk.ranges():
            if equal_rows is None:
                await self._compare_rows(keys)
            else:
                self._count(equal_rows)

    async def _compare_rows(self, keys: Range) -> None:
        """Each key in the copy is a suspect, until the source turns out to have the same row."""
        original = self._original
        if not self._only_missing:
            async for held in self._copy.keys(original.scope(keys)):
                self._suspects.put(
                    Suspect(id, key, original.source_key(key)) for id, key in held.items()
                )
        async for entries in original.entries(keys):
            wanted = {id: (entry.delivered_key, entry.row) for id, entry in entries.items()}
            found = await self._copy.differences(original.scope(), wanted)
            if self._only_missing:
                found = {id: kind for id, kind in found.items() if kind == MISSING}
            self._suspects.clear(entries.keys() - found.keys())
            self._suspects.put(
                Suspect(id, entries[id].delivered_key, entries[id].key) for id in found
            )
            self._count(sum(entry.row is not None for entry in entries.values()))

    def _count(self, rows: int) -> None:
        self.rows += rows
        self._advance(rows)
