"""The count, minimum, maximum, sum and mean of a field's values."""

import decimal
from collections.abc import Callable, Iterable
from typing import Any

from pcdc_plugins.history.definitions.values import Record, number_of, sort_order


def summary_of(values: Iterable[Any]) -> Record:
    present = [value for value in values if value is not None]
    numbers = [number for value in present if (number := number_of(value)) is not None]
    total = mean = None
    rank: Callable[[Any], Any] = sort_order
    if len(numbers) == len(present):
        with decimal.localcontext(prec=100):  # No DECIMAL has this many digits.
            total = sum(numbers)
        rank, mean = number_of, float(total / len(numbers)) if numbers else None
    least, most = min(present, key=rank, default=None), max(present, key=rank, default=None)
    return {"count": len(present), "min": least, "max": most, "sum": total, "mean": mean}
