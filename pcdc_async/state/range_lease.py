"""One worker's term on one range of the ledger. It writes only while its claim holds."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import repeat

from pcdc_async.config import CaptureSettings
from pcdc_async.mysql.text import Sql
from pcdc_async.source.keys import Key
from pcdc_async.source.ranges import KeyBounds
from pcdc_async.source.table import Table
from pcdc_async.state.lease import Leases, Term
from pcdc_async.state.ledger import RangeOffer
from pcdc_async.state.notes import Kind, Note, Notes, entries_row, in_parts
from pcdc_async.state.packing import UNKNOWN, Entries, PackedEntries, Packer
from pcdc_async.state.tables import ledger_names

_ADVANCE_EVERY = 1.0
_LARGEST_PATCH = 0.1


@dataclass(frozen=True, slots=True)
class LedgerRange:
    """A range as it was claimed. sql/schema.sql explains the fields."""

    bounds: KeyBounds
    version: int
    doubted_version: int
    load_version: int
    read_at: datetime
    compared_at: datetime
    row_count: int | None
    fill: float | None
    """Both are None until its rows have been counted."""
    problem: str | None
    failures: int
    claimed_at: datetime


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    """What a comparison stores, whether or not it has delivered all differences."""

    entries: Entries | PackedEntries | None
    """None if the record is as it was."""
    version: int
    doubted_version: int
    row_count: int
    fill: float
    cost: float
    problem: str | None
    has_changed: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Finish:
    """What it stores too if it has come to the end."""

    load_version: int
    read_at: datetime
    compared_at: datetime
    is_settled: bool


@dataclass(frozen=True, slots=True)
class Piece:
    """One of the ranges that take a range's place."""

    bounds: KeyBounds
    row_count: int | None
    fill: float | None
    entries: Entries


def key_signature(table: Table, settings: CaptureSettings) -> int:
    """Ranges that were cut under another signature mean nothing for this table."""
    return Packer(table.key, settings).signature(table)


class RangeLease(Term[LedgerRange]):
    def __init__(self, leases: Leases, offer: RangeOffer, table: Table) -> None:
        super().__init__(leases, ledger_names(leases.tables.state)["ranges"], offer.id)
        self._offer, self._table = offer, table
        self._packer = Packer(table.key, self._settings)
        self._used: list[Note] = []
        self._own_version = self._failures = 0
        self._advanced_at = self._now()

    def fits(self, table: Table) -> bool:
        """Whether the table still has the key that it had at the claim."""
        return key_signature(table, self._settings) == self._packer.signature(self._table)

    async def read_notes(self, most: int) -> list[Note]:
        """The record and the first notes. `store` drops them."""
        self._used = await Notes(self._tables).of_range(self._offer.id, self._packer, most)
        return self._used

    async def former_key_notes(self) -> list[Note]:
        return await Notes(self._tables).of_former_key(self._offer.id, self._packer)

    async def drop_and_doubt(self, notes: Sequence[Note], version: int) -> None:
        """Drop these notes, and have each row that was delivered before this version sent again."""
        ids = [note.id for note in notes]
        await self._while_held(self._sql("drop_and_doubt", ids=ids, version=version))

    async def count_noted(self) -> int:
        """The entries of all its notes."""
        return int(await self._state.value(self._sql("noted_entries")))

    async def note(self, keys: Collection[Key] | PackedEntries, version: int) -> None:
        """Before these keys are sent. Unless `store` follows, the next pass sends them again."""
        self._own_version = version
        parts: Iterable[Entries | PackedEntries] = (
            [keys]  # it has the size of a record, which also is one statement
            if isinstance(keys, PackedEntries)
            else in_parts(zip(keys, repeat(UNKNOWN), strict=False))
        )
        for entries in parts:
            await self._while_held(
                *self._insert(self._offer.id, Kind.UNCONFIRMED, version, entries)
            )

    async def advance(self) -> None:
        """Show that a batch was delivered."""
        if self._failures or self._now() > self._advanced_at + _ADVANCE_EVERY:
            await self._update("advance")
            self._failures, self._advanced_at = 0, self._now()

    async def store(self, outcome: Outcome, finish: Finish | None) -> None:
        """With `finish` this ends the term."""
        statements = []
        if outcome.entries is not None:
            kept, parts = self._record_parts(outcome.entries)
            ids = [0, *(note.id for note in self._used if note is not kept)]
            statements.append(self._sql("drop_entries", ids=ids, own_version=self._own_version))
            for entries in parts:
                statements += self._insert(self._offer.id, Kind.RECORD, outcome.version, entries)
        statements.append(self._sql("store_range", **_fields(outcome)))
        if finish:
            statements.append(self._sql("finish_range", **_fields(finish)))
        await self._while_held(*statements, ends_term=bool(finish))

    async def split(self, pieces: Sequence[Piece]) -> None:
        """Replace the range, which ends the term. Its notes are loose again."""
        statements, pack = [], self._packer.pack_bound
        for piece in pieces:
            statements.append(
                self._sql(
                    "add_piece",
                    after=pack(piece.bounds.after),
                    through=pack(piece.bounds.through),
                    row_count=piece.row_count,
                    fill=piece.fill,
                )
            )
            statements += self._insert(Sql("@pcdc_piece"), Kind.RECORD, 0, piece.entries)
        await self._while_held(*statements, self._sql("drop_range"), ends_term=True)

    async def _claim(self) -> LedgerRange | None:
        signature, read_at = self._packer.signature(self._table), self._offer.read_at
        if not (
            row := await self._claimed_row("claim_range", signature=signature, read_at=read_at)
        ):
            return None
        after, through = map(self._packer.unpack_bound, row[:2])
        range = LedgerRange(KeyBounds(self._table.key_order.signature, after, through), *row[2:])
        self._failures = range.failures
        return range

    def _record_parts(
        self, entries: Entries | PackedEntries
    ) -> tuple[Note | None, Sequence[Entries | PackedEntries]]:
        """The stored row to keep, and those to add. A few changes are stored as a patch, since
        each byte that we write goes to the source's disks, its binary log and its replicas."""
        if isinstance(entries, PackedEntries):
            return None, [entries]
        base = next((note for note in self._used if note.kind is Kind.RECORD), None)
        if base and not base.entries.waits:
            patch = entries.patch_for(base.entries)
            if len(patch.hashes) <= len(base.entries) * _LARGEST_PATCH:
                return base, [patch]
        return None, [Entries(entries.hashes), Entries(waits=entries.waits)]

    def _insert(
        self, range_id: int | Sql, kind: Kind, version: int, entries: Entries | PackedEntries
    ) -> list[Sql]:
        if not entries:
            return []
        row = entries_row(self._tables, self._table.key, range_id, kind, version, entries)
        return [self._tables.sql("add_entries", rows=row)]

    async def _while_held(self, *statements: Sql, ends_term: bool = False) -> None:
        sql = self._tables.transaction_sql([self._sql("holds_range"), *statements])
        await self._write(sql, ends_term)


def _fields(values: Outcome | Finish) -> dict[str, object]:
    return {name: getattr(values, name) for name in values.__slots__ if name != "entries"}
