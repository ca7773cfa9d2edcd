"""What this process counts and times. `web/series.py` serves it as `/metrics`.

These are plain numbers, so that a process with no listener need not import prometheus_client.
"""

import contextlib
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300)


class Counter:
    def __init__(self) -> None:
        self.value = 0

    def inc(self, amount: int = 1) -> None:
        self.value += amount


class Histogram:
    def __init__(self) -> None:
        self.counts = [0] * (len(BUCKETS) + 1)
        """For each bucket, without those below it. The last has no upper bound."""
        self.sum = 0.0

    def observe(self, seconds: float) -> None:
        self.counts[bisect_left(BUCKETS, seconds)] += 1
        self.sum += seconds

    @contextlib.contextmanager
    def time(self) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            self.observe(time.monotonic() - began)


S = TypeVar("S", bound=Counter | Histogram)


class Metric(Generic[S]):
    def __init__(self, new: Callable[[], S], name: str, meaning: str, *labels: str) -> None:
        self.name, self.meaning, self.label_names = name, meaning, ("capture", *labels)
        self.by_capture: dict[str, dict[tuple[str, ...], S]] = {}
        """The series of each capture, by their other labels."""
        self._new = new

    def labels(self, capture: str, *others: str) -> S:
        return self.by_capture.setdefault(capture, {}).setdefault(others, self._new())


ROWS = Metric(Counter, "pcdc_rows", "Rows and deletes that the handler has acknowledged")
ERRORS = Metric(Counter, "pcdc_errors", "Failed handler calls and failed passes of a loop", "kind")
SEAL_WAIT_SECONDS = Metric(Histogram, "pcdc_seal_wait_seconds", "Time spent at the commit barrier")
QUERY_SECONDS = Metric(Histogram, "pcdc_query_seconds", "Reads of the captured table", "kind")
HANDLER_SECONDS = Metric(Histogram, "pcdc_handler_seconds", "Handler calls")

COUNTERS = ROWS, ERRORS
HISTOGRAMS = SEAL_WAIT_SECONDS, QUERY_SECONDS, HANDLER_SECONDS


def forget(capture: str) -> None:
    for counter in COUNTERS:
        counter.by_capture.pop(capture, None)
    for histogram in HISTOGRAMS:
        histogram.by_capture.pop(capture, None)


class HandlerCalls:
    """Times a capture's handler calls. A histogram alone would not show one that never ends."""

    def __init__(self, capture: str) -> None:
        self._histogram = HANDLER_SECONDS.labels(capture)
        self._began: list[float] = []

    @property
    def longest(self) -> float:
        """For how many seconds the oldest call that is under way has run."""
        return time.monotonic() - self._began[0] if self._began else 0

    @contextlib.contextmanager
    def timed(self) -> Iterator[None]:
        self._began.append(began := time.monotonic())
        try:
            yield
        finally:
            self._began.remove(began)
            self._histogram.observe(time.monotonic() - began)
