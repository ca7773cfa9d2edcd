"""A table as the server's catalog and our notes describe it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pcdc_async import SetupError
from pcdc_plugins.postgres.connections import Session
from pcdc_plugins.postgres.names import column_name, quote
from pcdc_plugins.postgres.notes import NOTES, Notes, Place, State

_RELATIONS = """
SELECT relname, relkind::text, c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE nspname = $1 AND relname = ANY($2::name[])"""

# With the modifier -1, a type is spelled so that a cast to it cuts no text short.
_COLUMNS = """
SELECT attname, format_type(atttypid, atttypmod), format_type(atttypid, -1), attgenerated <> ''
FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""

_PRIMARY_KEY = """
SELECT conname, attname
FROM pg_constraint, unnest(conkey) WITH ORDINALITY AS part (number, place), pg_attribute
WHERE conrelid = $1 AND contype = 'p' AND attrelid = conrelid AND attnum = number ORDER BY place"""


@dataclass(frozen=True)
class Field:
    """A column in PostgreSQL."""

    name: str
    type: str
    cast: str
    is_generated: bool

    @property
    def sql(self) -> str:
        return quote(self.name)


@dataclass(frozen=True)
class Table:
    place: Place
    fields: dict[str, Field]
    primary_key: tuple[str, ...]
    constraint: str | None
    """The name of the primary key."""
    state: State | None
    """None if we have never written the table."""
    has_key_index: bool

    def field(self, name: str) -> Field | None:
        """Find the source's column, whose name ignores case."""
        stored = self.state.held.get(name.lower()) if self.state else None
        spellings = [column_name(n) for n in ([stored.name] if stored else []) + [name]]
        for spelling in spellings:
            if spelling in self.fields:
                return self.fields[spelling]
        alike = (f for f in self.fields.values() if f.name.lower() == spellings[-1].lower())
        return next(alike, None)

    @property
    def key(self) -> tuple[str, ...]:
        """The source's names in lower case, in the order of the index."""
        if self.state and self.has_key_index:
            return self.state.key
        held = self.state.held if self.state else {}
        source = {column_name(column.name): name for name, column in held.items()}
        return tuple(source.get(name, name.lower()) for name in self.primary_key)

    def has_key(self, names: Iterable[str]) -> bool:
        return {self.field(name) for name in names} == set(self.key_fields)

    @property
    def key_fields(self) -> list[Field]:
        return [field for name in self.key if (field := self.field(name))]

    def indexed(self, values: Sequence[str] | None = None) -> str:
        """Return what the key's index holds of these SQL values, or else of the key's columns."""
        hashed = self.state.hashed if self.state and self.has_key_index else ()
        fields = self.key_fields
        return ", ".join(
            hash_sql(value, field.type) if name in hashed else value
            for name, field, value in zip(
                self.key, fields, values or [field.sql for field in fields], strict=True
            )
        )

    async def has_rows(self, session: Session) -> bool:
        return bool(await session.fetchval(f"SELECT EXISTS (SELECT FROM {self.place.sql})"))


def hash_sql(value: str, type: str) -> str:
    """An index may not call `convert_to`, so `decode` gives the bytes of a text."""
    if type != "bytea":
        value = f"decode(replace({value}::text, chr(92), repeat(chr(92), 2)), 'escape')"
    return f"sha256({value})"


async def existing(session: Session, place: Place, *names: str) -> set[str]:
    """Return those of the names that are taken in the place's schema."""
    return {row["relname"] for row in await session.fetch(_RELATIONS, place.schema, names)}


async def describe(session: Session, place: Place) -> Table | None:
    rows = await session.fetch(_RELATIONS, place.schema, [place.name, NOTES])
    relations = {row["relname"]: row for row in rows}
    state = await Notes(session, place).state() if NOTES in relations else None
    if not (found := relations.get(place.name)):
        return None
    if found["relkind"] not in "rp" or place.name == NOTES:
        raise SetupError(f"{place.sql} is not a table that we can write: set another table")
    fields = {row[0]: Field(*row) for row in await session.fetch(_COLUMNS, found["oid"])}
    key = await session.fetch(_PRIMARY_KEY, found["oid"])
    has_key_index = bool(
        state and state.key_index and await existing(session, place, state.key_index)
    )
    names = tuple(row["attname"] for row in key)
    return Table(place, fields, names, key[0]["conname"] if key else None, state, has_key_index)
