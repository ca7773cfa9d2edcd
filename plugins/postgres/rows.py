"""Rows on their way to the server: a text for each value, column by column."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from pcdc_async import Column
from pcdc_async.destination import Shard, column_values, version_keys
from pcdc_plugins.postgres.substitutes import needs_substitute, stored_text
from pcdc_plugins.postgres.tables import Field, Table
from pcdc_plugins.postgres.values import Report, Texts, spell

Row = dict[str, Any]


@dataclass(frozen=True)
class Rows:
    """As the arguments of a statement, each column is an array."""

    fields: Sequence[Field]
    texts: Sequence[Texts]

    def at(self, places: Sequence[int]) -> Self:
        if len(places) == len(self.texts[0]):
            return self
        return replace(self, texts=[[texts[place] for place in places] for texts in self.texts])

    @property
    def values_sql(self) -> list[str]:
        return [f"sent.c{number}::{field.cast}" for number, field in enumerate(self.fields)]

    @property
    def from_sql(self) -> str:
        numbers = range(len(self.fields))
        arrays = ", ".join(f"${number + 1}::text[]" for number in numbers)
        return f"unnest({arrays}) AS sent ({', '.join(f'c{number}' for number in numbers)})"

    def insert_sql(self, table: Table) -> str:
        return (
            f"INSERT INTO {table.place.sql} AS here ({', '.join(f.sql for f in self.fields)}) "
            f"OVERRIDING SYSTEM VALUE SELECT {', '.join(self.values_sql)} FROM {self.from_sql}"
        )

    def upsert_sql(self, table: Table) -> str:
        key = table.key_fields
        changes = ", ".join(f"{f.sql} = excluded.{f.sql}" for f in self.fields if f not in key)
        action = f"UPDATE SET {changes}" if changes else "NOTHING"
        return f"{self.insert_sql(table)} ON CONFLICT ({table.indexed()}) DO {action}"

    def has_key_sql(self, table: Table) -> str:
        """Return a condition for the table's rows that have one of these keys."""
        sent = dict(zip(self.fields, self.values_sql, strict=True))
        values = table.indexed([sent[field] for field in table.key_fields])
        return f"({table.indexed()}) IN (SELECT {values} FROM {self.from_sql})"


@dataclass(frozen=True)
class Speller:
    """Spells the rows of one source for one table."""

    table: Table
    columns: Sequence[Column]
    """With a shard, they include its column. The rows do not."""
    shard: Shard | None
    report: Report = lambda column, rule: None

    def whole(self, rows: Sequence[Row]) -> Rows:
        """Columns that the table lacks are left out."""
        return self._spell(rows, self.columns)

    def keys(self, rows: Sequence[Row]) -> Rows:
        key = self.table.key_fields
        return self._spell(rows, [c for c in self.columns if self.table.field(c.name) in key])

    def _spell(self, rows: Sequence[Row], columns: Sequence[Column]) -> Rows:
        fields, texts, key = [], [], self.table.key_fields
        for column in columns:
            if not (field := self.table.field(column.name)) or field.is_generated:
                continue
            if self.shard and column.name == self.shard.column_name:
                values = [self.shard.name] * len(rows)
            else:
                values = column_values(rows, column.name, decimals_as_text=True)
            fields.append(field)
            texts.append(spell(values, column, field.type, field in key, self.report))
        return Rows(fields, texts)


def stored_keys(rows: Sequence[Row], key_columns: Sequence[str], shard: Shard | None) -> list[str]:
    """Return the rows' keys in the table of versions. `key_columns` are those of the source."""
    keys = version_keys(rows, key_columns)
    if needs_substitute("".join(keys), is_key=True):
        keys = [stored_text(key, is_key=True) for key in keys]
    return [shard.digest + key for key in keys] if shard else keys
