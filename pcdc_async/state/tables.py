"""The names of our tables, and the way in which this package runs the statements in `sql/`."""

import json
from collections.abc import Sequence
from typing import Any

from pcdc_async.api.errors import SetupError
from pcdc_async.config import CaptureSettings
from pcdc_async.mysql.failures import DENIED, Code
from pcdc_async.mysql.text import Sql, table_name
from pcdc_async.source.keys import dump_key, load_key
from pcdc_async.source.keyset import Position
from pcdc_async.source.ranges import KeyBounds, KeyRange, StampRange
from pcdc_async.source.stamps import Span
from pcdc_async.state.migrations import CURRENT, MIGRATIONS, Format
from pcdc_async.state.partitions import (
    DELETES,
    FIRST_LOAD,
    LIVE,
    LOAD_ON_LIVE,
    GiveUp,
    Partition,
    Track,
)
from pcdc_async.state.server import StateServer

SEQUENCE, CAPTURES, DEAD_LETTERS, CONTROLS = (
    f"zzz_pcdc_{name}" for name in ("sequence", "captures", "dead_letters", "controls")
)
AUDITS, GAPS = "zzz_pcdc_audits", "zzz_pcdc_gaps"
OPTIONAL = {CONTROLS, AUDITS, GAPS}
"""Captures run without these if the account may not create them."""
ABSENT = {Code.NO_TABLE, Code.NO_DATABASE, *DENIED}
"""The errors of a statement on such a table."""
SOURCE = "zzz_pcdc_source"
"""It exists unless our tables are on the source."""
LEDGER_TABLES = {f"zzz_pcdc_{kind}": kind for kind in ("ledgers", "ranges", "entries")}
"""They exist once a capture compares."""
_NEWER_PARTS = {
    "append": "append_1_1",
    "append_row": "append_row_1_1",
    "claim": "claim_1_1",
    "checkpoint": "checkpoint_1_1",
    "release": "release_1_1",
}


class CaptureTables:
    """Our tables, as one capture uses them."""

    def __init__(
        self, state: StateServer, settings: CaptureSettings, format: Format = CURRENT
    ) -> None:
        self.state = state
        self.settings = settings
        self.is_migrated = format >= CURRENT
        self.progress_name = progress_name(settings.name)
        self.progress = state.table(self.progress_name)
        self._names: dict[str, object] = {
            "progress": self.progress,
            "captures": state.table(CAPTURES),
            "dead_letters": state.table(DEAD_LETTERS),
            "audits": state.table(AUDITS),
            "gaps": state.table(GAPS),
            **ledger_names(state),
            "capture": settings.name,
            "live_track": LIVE.number,
            "deletes_track": DELETES.number,
            "first_load_track": FIRST_LOAD.number,
            "is_load": Sql(f"(track >= {FIRST_LOAD.number})"),
            "is_worked": Sql("TRUE" if settings.hard_deletes else f"track <> {DELETES.number}"),
            "is_free": state.sql("is_free"),
        }
        for migration in MIGRATIONS:
            for column in migration.added_columns:
                self._names[column] = Sql(column if migration.to <= format else "NULL")
        self._names["partition_columns"] = self.sql("partition_columns")

    def sql(self, name: str, /, **values: object) -> Sql:
        """A named statement about this capture. Some have a part that needs format 1.1."""
        if part := _NEWER_PARTS.get(name):
            values[part] = self.state.sql(part, **values) if self.is_migrated else Sql("")
        return self.state.sql(name, **self._names, **values)

    async def rows(self, name: str, /, **values: object) -> Sequence[tuple[Any, ...]]:
        return await self.state.rows(self.sql(name, **values))

    async def value(self, name: str, /, **values: object) -> Any:
        return await self.state.value(self.sql(name, **values))

    async def transaction(self, *statements: Sql) -> bool:
        """Returns whether the condition held that the first statement sets."""
        return bool(await self.state.value(self.transaction_sql(statements)))

    def transaction_sql(self, statements: Sequence[Sql]) -> Sql:
        return self.sql("transaction", statements=Sql(";\n".join(statements)))

    def given_up_sql(self, give_up: GiveUp | None) -> Sql:
        if not give_up:
            return Sql("FALSE")
        return self.sql("given_up", since=give_up.since, attempts=give_up.attempts)


def progress_name(capture: str) -> str:
    return table_name("zzz_pcdc_progress_", capture)


def ledger_names(state: StateServer) -> dict[str, Sql]:
    return {kind: state.table(name) for name, kind in LEDGER_TABLES.items()}


async def stored_formats(state: StateServer, names: Sequence[str]) -> dict[str, Format | None]:
    """Of those of these tables that exist. None: its comment names no format."""
    rows = await state.rows(state.sql("state_tables", names=list(names)), "polls")
    comments, formats = {state.fold(name): text for name, text in rows}, {}
    for name in (name for name in names if state.fold(name) in comments):
        found = formats[name] = Format.of(comments[state.fold(name)])
        if found and found.major > CURRENT.major:
            raise SetupError(
                f"{state.table(name)} has format {found}, from a newer release. "
                f"This one reads format {CURRENT.major}: upgrade pcdc-async"
            )
    return formats


def micros(seconds: float) -> int:
    return round(seconds * 1e6)


def read_partition(row: Sequence[Any]) -> Partition:
    """From the values of `partition_columns`."""
    track, lower, upper, stamp_type, failures, processed, last_stamp, last_id, last_key, text = row[
        :-1
    ]
    position = None
    if last_key:
        signature, *values = load_key(last_key)
        position = Position(signature, tuple(values))
    stamps, keys = StampRange(Span(lower, upper), stamp_type), load_bounds(text)
    range = KeyRange(keys, stamps) if keys else stamps
    is_load = Track(track).is_load or row[-1] == LOAD_ON_LIVE
    return Partition(
        Track(track), range, failures, processed, position, (last_stamp, last_id), is_load
    )


def dump_bounds(keys: KeyBounds | None) -> str | None:
    """As `key_range` stores them: the key's signature, and then each bound as a stored key."""
    if not keys:
        return None
    return json.dumps(
        [keys.signature, *(key and dump_key(key) for key in (keys.after, keys.through))]
    )


def load_bounds(text: str | None) -> KeyBounds | None:
    if not text:
        return None
    signature, after, through = json.loads(text)
    return KeyBounds(signature, after and load_key(after), through and load_key(through))
