"""Choosing the tables and columns to take samples of. Nothing here does I/O."""

from collections.abc import Iterable, Mapping, Sequence

from pcdc_async.config import CaptureSettings
from pcdc_async.source.catalog import Catalog
from pcdc_async.source.table import TableName
from pcdc_async.state.identity.facts import Question, Sample


def choose_questions(
    captures: Sequence[CaptureSettings],
    catalogs: Mapping[TableName, Catalog],
    earlier: Sequence[Sample],
) -> list[Question]:
    """The largest tables come first. A small one often has the same rows in every installation."""
    by_table = _by_table(captures)
    largest = sorted(catalogs.values(), key=lambda c: (-c.estimated_rows, c.name.sql))
    questions = (_question(catalog, by_table[catalog.name], earlier) for catalog in largest)
    return [question for question in questions if question]


def without_secrets(
    samples: Iterable[Sample], captures: Sequence[CaptureSettings]
) -> tuple[Sample, ...]:
    """Leave out the samples of a column that the config has since made secret."""
    by_table = _by_table(captures)
    return tuple(
        sample
        for sample in samples
        if all(
            _is_in_clear(column, by_table.get(sample.question.table, ()))
            for column in sample.question.columns
        )
    )


def _question(
    catalog: Catalog, captures: Sequence[CaptureSettings], earlier: Sequence[Sample]
) -> Question | None:
    columns = [c.name for c in catalog.columns.values() if _is_in_clear(c.name, captures)]
    last = next((s.question for s in earlier if s.question.table == catalog.name), None)
    if last and any(capture.secret_columns for capture in captures):
        # A new column may be a secret one that was renamed.
        columns = [name for name in columns if name in last.columns]
    order = _order(catalog, captures[0])
    if set(columns) <= {name for name, _ in order}:  # every database has the ids 1, 2 and 3
        return None
    return Question(catalog.name, tuple(columns), order)


def _order(catalog: Catalog, capture: CaptureSettings) -> tuple[tuple[str, bool], ...]:
    """With no key at all, the server gives the rows in the order in which it has stored them."""
    for index in catalog.indexes.values():
        if index.is_unique and index.is_whole and set(index.columns) == catalog.clustered:
            return tuple((part.column.name, part.descending) for part in index.parts)
    return tuple((name, False) for name in capture.key_columns or ())


def _is_in_clear(column: str, captures: Iterable[CaptureSettings]) -> bool:
    name = column.lower()
    return all(
        name not in capture.secret_columns
        and (not capture.columns or name in map(str.lower, capture.columns))
        for capture in captures
    )


def _by_table(captures: Iterable[CaptureSettings]) -> dict[TableName, list[CaptureSettings]]:
    tables: dict[TableName, list[CaptureSettings]] = {}
    for capture in captures:
        tables.setdefault(TableName(capture.database, capture.table), []).append(capture)
    return tables
