"""The contents of a batch, before it gets a version. Nothing here does I/O."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from pcdc_async.api.batch import Column, Row
from pcdc_async.api.page import Rows
from pcdc_async.api.rows import Deferred, Measured, rows_at
from pcdc_async.source.hashes import row_hashes
from pcdc_async.source.keys import Key


@dataclass(frozen=True, slots=True)
class Changes:
    key_columns: tuple[str, ...]
    columns: tuple[Column, ...]
    keys: Sequence[Key] = field(repr=False)
    """Those of `rows`, then those of `deleted`. They are the source's own keys: they are not
    hashed, and a handler cannot edit them."""
    rows: Sequence[Row] = field(repr=False)
    deleted: Sequence[Row] = field(default=(), repr=False)
    hard_deletes: bool = False
    key: tuple[Column, ...] = field(default=(), repr=False)
    """The key's columns as the source has them."""
    last_read: tuple[Key, object] | None = field(default=None, repr=False)
    """The key and the stamp of the last row that was read for these, if the table has stamps."""
    is_load: bool = False
    """Whether a first load or a replay has read them."""

    def at(self, places: Sequence[int]) -> "Changes":
        """Some of the changes, by their rising places in `keys`."""
        upserts = len(self.rows)
        split = bisect_left(places, upserts)
        return replace(
            self,
            keys=rows_at(self.keys, places),
            rows=_at(self.rows, places[:split]),
            deleted=_at(self.deleted, [place - upserts for place in places[split:]]),
        )

    def hashes(self) -> list[int]:
        """One for each key. Hard deletes have no rows, and so no hashes."""
        hashes = []
        for rows, is_delete in (self.rows, False), (self.deleted, True):
            if rows:
                assert isinstance(rows, Rows) and not self.hard_deletes
                hashes += row_hashes(rows.page, self.key_columns, is_delete)
        return hashes

    def with_late_hashes(self) -> tuple["Changes", Callable[[], list[int]]]:
        """The same changes, and a function like `hashes` that keeps no row decoded. If a handler
        passes over the rows before it is called, the two share the work of decoding them."""
        page = self.rows.page if isinstance(self.rows, Rows) and not self.deleted else None
        if not (page and isinstance(page.rows, Deferred)):
            return self, self.hashes
        names = self.key_columns
        rows = Measured(page.rows, lambda piece: row_hashes(replace(page, rows=piece), names))
        return replace(self, rows=Rows(replace(page, rows=rows))), rows.numbers


def _at(rows: Sequence[Row], places: Sequence[int]) -> Sequence[Row]:
    if isinstance(rows, Rows) and places:
        return Rows(replace(rows.page, rows=rows_at(rows.page.rows, places)))
    return [rows[place] for place in places]
