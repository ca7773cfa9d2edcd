"""What we know of the source, and whether a server fits it. Nothing here does I/O."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Literal, TypeVar

from msgspec import Struct

from pcdc_async.source.table import TableName

FORMAT = 1
MOST_TABLES = 8
_MOST_SAMPLES_A_TABLE, _MOST_SERVERS, _MOST_GTID_SOURCES = 8, 16, 64

T = TypeVar("T")
Verdict = Literal["follow", "refuse", "undecided"]


class Question(Struct, frozen=True):
    """Asks for a checksum of each of a table's first rows."""

    table: TableName
    columns: tuple[str, ...]
    order: tuple[tuple[str, bool], ...]
    """Each column of the key, and whether it descends."""


class Sample(Struct, frozen=True):
    question: Question
    checksums: tuple[int, ...]


class Facts(Struct, frozen=True, kw_only=True):
    """In each list, the newest comes first."""

    format: int = FORMAT
    database: str
    addresses: tuple[str, ...]
    servers: tuple[str, ...]
    gtid_sources: tuple[str, ...] = ()
    samples: tuple[Sample, ...] = ()


def judge_by_names(known: Facts, met: Facts) -> Verdict:
    """If this leaves it undecided, the samples decide."""
    if met.database != known.database:
        return "refuse"
    is_known = _overlap(met.servers, known.servers)
    return "follow" if is_known or _overlap(met.gtid_sources, known.gtid_sources) else "undecided"


def judge_by_samples(
    known: Facts, met: Facts, answers: Mapping[Question, Collection[int]]
) -> Verdict:
    """`answers` lacks the questions that the server could not answer in time."""
    is_same_address = _overlap(met.addresses, known.addresses)

    def fits(sample: Sample) -> bool:
        found = len(set(sample.checksums) & set(answers.get(sample.question, ())))
        return found > 0 and (is_same_address or 2 * found >= len(sample.checksums))

    tables = _by_table(known.samples).values()
    with_rows = [samples for samples in tables if samples[0].checksums]
    if is_same_address and not with_rows:
        return "follow"
    needed = 1 if is_same_address else max(len(with_rows) / 2, 1)
    if sum(any(map(fits, samples)) for samples in tables) >= needed:
        return "follow"
    may_fit = sum(any(fits(s) or s.question not in answers for s in samples) for samples in tables)
    return "undecided" if may_fit >= needed else "refuse"


def merged(known: Facts, met: Facts) -> Facts:
    """Older samples stay, since a restore or a replica that lags shows older rows."""
    tables = _by_table(met.samples + known.samples).values()
    kept = sorted(tables, key=lambda samples: not samples[0].checksums)[:MOST_TABLES]
    return Facts(
        database=met.database,
        addresses=_newest(met.addresses + known.addresses, _MOST_SERVERS),
        servers=_newest(met.servers + known.servers, _MOST_SERVERS),
        gtid_sources=_newest(met.gtid_sources + known.gtid_sources, _MOST_GTID_SOURCES),
        samples=tuple(s for samples in kept for s in _newest(samples, _MOST_SAMPLES_A_TABLE)),
    )


def _by_table(samples: Iterable[Sample]) -> dict[TableName, list[Sample]]:
    tables: dict[TableName, list[Sample]] = {}
    for sample in samples:
        tables.setdefault(sample.question.table, []).append(sample)
    return tables


def _newest(items: Sequence[T], most: int) -> tuple[T, ...]:
    return tuple(dict.fromkeys(items))[:most]


def _overlap(some: Iterable[str], others: Iterable[str]) -> bool:
    return not set(some).isdisjoint(others)
