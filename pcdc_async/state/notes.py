"""Notes of deliveries, and the records of ranges: the rows of the ledger's table of entries."""

import contextlib
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum
from itertools import islice, repeat

from pcdc_async.api.batch import Column
from pcdc_async.api.errors import SetupError
from pcdc_async.mysql.failures import DatabaseError
from pcdc_async.mysql.text import Sql
from pcdc_async.source.changes import Changes
from pcdc_async.source.keys import Key
from pcdc_async.state.packing import ABSENT, Entries, PackedEntries, Packer
from pcdc_async.state.tables import CaptureTables, micros

_ENTRIES_A_NOTE = 10_000
_ROWS_AT_ONCE = 2000
_ROWS_AN_INSERT = 500
"""The most that SQLite allows in one UNION."""
_LOOSE = 0


class Kind(IntEnum):
    UNCONFIRMED = 0
    """A note of rows that the handler may or may not have taken."""
    CONFIRMED = 1
    RECORD = 2
    """What consumers held of a range when it was last stored."""
    FORMER_KEY = 3
    """Rows that were delivered under a key that the table no longer has."""


@dataclass(frozen=True, slots=True)
class Note:
    kind: Kind
    version: int
    entries: Entries
    created_at: datetime | None = None
    """None is now."""
    id: int = 0
    key: tuple[Column, ...] = ()
    """The columns of its keys, if it was read from the ledger."""


class Notes:
    def __init__(self, tables: CaptureTables) -> None:
        self._tables, self._settings = tables, tables.settings

    @contextlib.asynccontextmanager
    async def around(self, changes: Changes, version: int) -> AsyncIterator[None]:
        """Note a delivery before the body makes it, and confirm the note if the body returns."""
        hashes = repeat(ABSENT) if changes.hard_deletes else changes.hashes()
        packer, ids = Packer(changes.key, self._settings), []
        for entries in in_parts(zip(changes.keys, hashes, strict=False)):
            sql = self._tables.sql(
                "add_note",
                version=version,
                count=len(entries),
                micros=micros(self._settings.lease),
                data=packer.pack(entries),
            )
            ids.append((await self._tables.state.run_small(sql))[0].insert_id)
        try:
            yield
        except Exception:
            with contextlib.suppress(DatabaseError, SetupError):  # or it is filed a little later
                await self._close(ids, Kind.UNCONFIRMED)
            raise
        await self._close(ids, Kind.CONFIRMED)

    async def last_loose(self, with_open: bool) -> int | None:
        """The id of the newest note to file. An open one still waits for its handler."""
        last: int | None = await self._tables.value("last_loose", condition=self._ready(with_open))
        return last

    async def loose(self, packer: Packer, last: int, most: int, with_open: bool) -> list[Note]:
        """Notes to file up to that id, with about `most` entries."""
        condition = f"id <= {last} AND {self._ready(with_open)}"
        return await self._first(_LOOSE, packer, most, condition)

    async def of_range(self, range_id: int, packer: Packer, most: int) -> list[Note]:
        """The range's record, and its first notes, up to about `most` entries in all."""
        return await self._first(range_id, packer, most, f"kind <> {Kind.FORMER_KEY:d}")

    async def of_former_key(self, range_id: int, packer: Packer) -> list[Note]:
        """Some of those that are filed under this range."""
        return await self._first(range_id, packer, _ENTRIES_A_NOTE, f"kind = {Kind.FORMER_KEY:d}")

    async def file(
        self, packer: Packer, loose: Sequence[Note], parts: Sequence[tuple[int, Note]]
    ) -> bool:
        """Replace loose notes by parts, each with its range's id. It changes nothing and returns
        False if another node has filed one of them, or has replaced one of the ranges."""
        range_ids = {range_id for range_id, _ in parts}
        return await self._tables.transaction(
            self._tables.sql(
                "file_notes",
                range_ids=[*range_ids, _LOOSE],
                range_count=len(range_ids),
                ids=[note.id for note in loose],
                count=len(loose),
            ),
            *insert_sql(self._tables, packer.key, parts),
        )

    async def _first(self, range_id: int, packer: Packer, most: int, condition: str) -> list[Note]:
        rows = await self._tables.rows(
            "first_entries",
            range_id=range_id,
            condition=Sql(condition),
            limit=_ROWS_AT_ONCE,
            most=most,
        )
        notes = []
        for id, kind, version, created_at, data in sorted(rows):
            key, entries = packer.unpack(data) or ((), Entries())
            notes.append(Note(Kind(kind), version, entries, created_at, id, key))
        return notes

    def _ready(self, with_open: bool) -> Sql:
        return Sql("TRUE") if with_open else self._tables.sql("is_ready_to_file")

    async def _close(self, ids: Sequence[int], kind: Kind) -> None:
        if ids:
            sql = self._tables.sql("close_notes", ids=list(ids), kind=kind)
            await self._tables.state.run_small(sql)


def in_parts(pairs: Iterable[tuple[Key, int]]) -> Iterator[Entries]:
    """Keys with their hashes, in parts that one statement can carry."""
    rest = iter(pairs)
    while part := dict(islice(rest, _ENTRIES_A_NOTE)):
        yield Entries(part)


def insert_sql(
    tables: CaptureTables, key: Sequence[Column], notes: Iterable[tuple[int | Sql, Note]]
) -> list[Sql]:
    """Statements for a transaction. Each note comes with a range's id."""
    rows = [
        entries_row(
            tables, note.key or key, id, note.kind, note.version, note.entries, note.created_at
        )
        for id, note in notes
        if note.entries
    ]
    parts = (rows[i : i + _ROWS_AN_INSERT] for i in range(0, len(rows), _ROWS_AN_INSERT))
    return [tables.sql("add_entries", rows=Sql(" UNION ALL ".join(part))) for part in parts]


def entries_row(
    tables: CaptureTables,
    key: Sequence[Column],
    range_id: int | Sql,
    kind: Kind,
    version: int,
    entries: Entries | PackedEntries,
    created_at: datetime | None = None,
) -> Sql:
    """One of the `rows` of the statement `add_entries`."""
    return tables.sql(
        "entries_row",
        range_id=range_id,
        kind=kind,
        version=version,
        count=len(entries),
        created_at=created_at,
        data=Packer(key, tables.settings).pack(entries),
    )
