"""Spelling queries that walk a table by its primary key. Nothing here does I/O."""

from collections.abc import Iterable, Sequence
from typing import Any

from pcdc_async.batch import Column
from pcdc_async.keys import Key
from pcdc_async.keyset import Part, one_of, past, select
from pcdc_async.mysql.text import Sql, quote
from pcdc_async.queries import query


class PrimaryKey:
    """A place in the index is the values of `place_sql`. They are not always the key's own."""

    def __init__(self, columns: Iterable[Column], directions: Sequence[tuple[Any, ...]]) -> None:
        """`directions` is the answer to `directions_sql`."""
        by_name = {column.name.lower(): column for column in columns}
        self.parts = [Part(by_name[name.lower()], bool(down)) for name, down in directions]
        self.columns = tuple(part.column for part in self.parts)
        self.place_sql = Sql(", ".join(part.selected for part in self.parts))

    @staticmethod
    def directions_sql(database: str, table: str) -> Sql:
        return query("key_directions", database=database, name=table)

    @staticmethod
    def values_sql(columns: Iterable[Column]) -> Sql:
        """A select list that reads all that these columns store."""
        return Sql(", ".join(map(select, columns)))

    def between(self, after: Key | None, through: Key | None = None) -> Sql:
        """The rows after one place, up to and including another. None is no bound."""
        terms = [past(self.parts, after)] if after else []
        if through:
            before = past([Part(p.column, not p.descending) for p in self.parts], through)
            at = " AND ".join(p.at(value) for p, value in zip(self.parts, through, strict=True))
            terms.append(f"({before} OR {at})")
        return Sql(" AND ".join(terms) or "TRUE")

    def one_of(self, keys: Sequence[Key]) -> Sql:
        return one_of(self.columns, keys)

    def page_sql(
        self, table: str, columns: str, condition: str, limit: int, offset: int = 0
    ) -> Sql:
        order = (quote(part.column.name) + " DESC" * part.descending for part in self.parts)
        return query(
            "key_page",
            table=Sql(table),
            columns=Sql(columns),
            condition=Sql(condition),
            order=Sql(", ".join(order)),
            limit=limit,
            offset=offset,
        )
