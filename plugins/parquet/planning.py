"""Which runs compaction folds into one. Runs of like size go together, so that a row is rewritten
only a few times however large the table grows."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from pcdc_plugins.parquet.columns import types_by_name
from pcdc_plugins.parquet.files import File, Layout

Run = Sequence[File]

MOST_AT_ONCE = 16
_SMALL_ROWS, _SMALL_BYTES = 4096, 2**20
_MOST_SMALL, _MOST_OVERLAPPING, _MOST_OF_A_SIZE = 8, 4, 64


def is_outdated(run: Run, layout: Layout) -> bool:
    """Whether it has a column that the source has dropped or changed. To lack one does no harm."""
    if all(file.layout and file.layout.record.columns == layout.record.columns for file in run):
        return False
    wanted = types_by_name(layout.schema).items()
    return not all(types_by_name(file.schema).items() <= wanted for file in run)


def choose(runs: Sequence[Run], layout: Layout, full_before: float) -> list[Run]:
    """`full_before` is the time before which a file is due to be folded with all others."""
    runs = sorted(runs, key=_rows)
    if outdated := [run for run in runs if is_outdated(run, layout)]:
        return [*outdated, *(run for run in runs if run not in outdated)][:MOST_AT_ONCE]
    sizes = defaultdict(list)
    for run in runs:
        sizes[_size_class(run)].append(run)
    for size, alike in sorted(sizes.items()):
        if len(alike) >= (_MOST_OF_A_SIZE if size else _MOST_SMALL):
            return alike[:MOST_AT_ONCE]
        if size and len(overlapping := _most_overlapping(alike)) >= _MOST_OVERLAPPING:
            return overlapping[:MOST_AT_ONCE]
    if len(runs) > 1:
        # The oldest comes last, so that it is still there to ask for the next round.
        runs.sort(key=lambda run: -run[0].entry.modified)
        if runs[-1][0].entry.modified < full_before:
            return sorted(runs[:-1], key=_rows)[:MOST_AT_ONCE] if runs[MOST_AT_ONCE:] else runs
    return []


def _rows(run: Run) -> int:
    return sum(file.rows for file in run)


def _size_class(run: Run) -> int:
    """0 is small, and each class has runs four times as large as the one before."""
    size = max(_rows(run) // _SMALL_ROWS, sum(file.entry.size for file in run) // _SMALL_BYTES)
    return (size.bit_length() + 1) // 2


def _most_overlapping(runs: list[Run]) -> list[Run]:
    """The runs of a first load have no key in common, so folding them would remove no row."""
    spans = [span for run in runs if (span := _span(run))]
    if len(spans) < len(runs) or len({run[0].schema for run in runs}) > 1:
        return runs
    edges = sorted([(low, False) for low, _ in spans] + [(high, True) for _, high in spans])
    depths = list(accumulate(-1 if is_end else 1 for _, is_end in edges))
    point = edges[depths.index(max(depths))][0]
    return [run for run, (low, high) in zip(runs, spans, strict=True) if low <= point <= high]


def _span(run: Run) -> tuple[tuple[Any, ...], tuple[Any, ...]] | None:
    """Return a key that is not above the run's first, and one that is not below its last."""
    groups = [bounds for file in run for bounds in file.groups]
    key = run[0].sorted_by
    if not (key and groups and tuple(groups[0]) == tuple(groups[-1]) == key):
        return None
    return tuple(low for low, _ in groups[0].values()), tuple(h for _, h in groups[-1].values())
