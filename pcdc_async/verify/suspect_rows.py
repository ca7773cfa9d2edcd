"""Reading what the source has now for rows that have been seen to differ."""

from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass, replace

from pcdc_async.api.batch import Row
from pcdc_async.source.changes import Changes
from pcdc_async.source.keys import Key
from pcdc_async.verify.original import Entry, Original, identity
from pcdc_async.verify.recorded import Recorded
from pcdc_async.verify.suspects import OPEN, Suspect, Suspects


@dataclass(frozen=True, slots=True)
class LookedUp:
    suspects: Sequence[Suspect]
    entries: dict[str, Entry]
    changes: Changes
    rest: Sequence[Suspect]
    """Those that are still to be looked up."""

    @property
    def wanted(self) -> dict[str, tuple[Row, Row | None]]:
        """Each key, and the row that the copy should have for it, if any."""
        rows = {id: entry.row for id, entry in self.entries.items()}
        return {s.id: (s.delivered_key, rows.get(s.id)) for s in self.suspects}


class SuspectRows:
    def __init__(self, original: Original, suspects: Suspects, recorded: Recorded | None) -> None:
        self._original, self._suspects, self._recorded = original, suspects, recorded

    def open_pages(self) -> Iterator[list[Suspect]]:
        return self._suspects.pages([OPEN], self._original.keys_at_once)

    async def looked_up(self) -> AsyncIterator[LookedUp]:
        """All that are open."""
        for page in self.open_pages():
            rest: Sequence[Suspect] = page
            while rest:
                yield (some := await self.look_up(rest))
                rest = some.rest

    async def look_up(self, suspects: Sequence[Suspect]) -> LookedUp:
        """Some of them: first those with no known key, and then as many as fit in a page."""
        keyed = [s for s in suspects if s.key is not None]
        if keyless := [s for s in suspects if s.key is None]:
            return LookedUp(keyless, {}, self._original.selection.changes([]), keyed)
        count, entries, changes = await self._original.look_up([s.key or () for s in keyed])
        return LookedUp(keyed[:count], entries, changes, keyed[count:])

    async def find_hashed_keys(self) -> None:
        """A hash cannot be looked up, so whether the source has such a key takes reading all.
        The ledger comes first, since it is smaller, and it also has keys that were deleted."""
        if self._original.is_key_hashed:
            if self._recorded:
                await self._search(self._recorded.all_keys())
            await self._search(self._original.all_keys())

    async def _search(self, all_keys: AsyncIterator[list[Key]]) -> None:
        if any(s.key is None for page in self._suspects.pages([OPEN]) for s in page):
            async for keys in all_keys:
                for key, suspect in zip(keys, self.open_suspects(keys), strict=True):
                    if suspect and suspect.key is None:
                        self._suspects.put([replace(suspect, key=key)])

    def open_suspects(self, keys: Sequence[Key]) -> list[Suspect | None]:
        named, names = self._original.delivered(keys), self._original.key_columns
        return [self._suspects.get_open(identity(key, names)) for key in named]
