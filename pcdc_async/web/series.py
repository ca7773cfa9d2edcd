"""The text of `/metrics`."""

import asyncio
import copy
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import accumulate

import prometheus_client
import structlog
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from pcdc_async.runtime import metrics

log = structlog.get_logger()

_BOUNDS = [*(str(float(bound)) for bound in metrics.BUCKETS), "+Inf"]
_listeners: dict[str, int] = defaultdict(int)


class Series:
    """The captures whose series one listener serves. A process may have several listeners."""

    def __init__(self) -> None:
        self._names: frozenset[str] = frozenset()
        self._held: frozenset[str] = frozenset()

    def follow(self, captures: Collection[str], kept: Collection[str] = ()) -> None:
        """A capture's series are dropped once no listener serves or keeps them."""
        self._names = frozenset(captures)
        old, self._held = self._held, self._names.union(kept)
        for name in self._held - old:
            _listeners[name] += 1
            # A rate misses the first event of an absent series.
            metrics.ERRORS.labels(name, "database")
        for name in old - self._held:
            _listeners[name] -= 1
            if not _listeners[name]:
                del _listeners[name]
                metrics.forget(name)

    async def exposition(self, gauges: Collector) -> bytes:
        """Ours, then the default registry's: those of the process, and those of handlers."""
        # With a thousand captures this takes long enough to hold up the loops.
        text, taken = await asyncio.to_thread(_ours, gauges, self._names)
        try:
            families = prometheus_client.REGISTRY.collect()
            for family in (f for f in families if f.name not in taken):  # twice would be invalid
                text += _text(family)
        except Exception as error:  # a handler's code, which must not hide the metrics that alert
            log.warning("a handler's metric cannot be read", error=type(error).__name__)
        return text


def _ours(gauges: Collector, captures: Collection[str]) -> tuple[bytes, set[str]]:
    """The text, and the names of its families."""
    families = [*gauges.collect(), *_counted(sorted(captures))]
    return b"".join(map(_text, families)), {family.name for family in families}


def _counted(captures: Collection[str]) -> Iterator[Metric]:
    for counter in metrics.COUNTERS:
        totals = CounterMetricFamily(counter.name, counter.meaning, labels=counter.label_names)
        for labels, total in _series(counter, captures):
            totals.add_metric(labels, total.value)
        yield totals
    for metric in metrics.HISTOGRAMS:
        times = HistogramMetricFamily(metric.name, metric.meaning, labels=metric.label_names)
        for labels, histogram in _series(metric, captures):
            buckets = list(zip(_BOUNDS, accumulate(histogram.counts), strict=True))
            times.add_metric(labels, buckets, histogram.sum)
        yield times


def _series(
    metric: metrics.Metric[metrics.S], captures: Collection[str]
) -> Iterator[tuple[list[str], metrics.S]]:
    for capture in captures:
        # It is copied, since the loop may add a series while this thread reads.
        for others, series in metric.by_capture.get(capture, {}).copy().items():
            yield [capture, *others], series


def _text(family: Metric) -> bytes:
    """Without the time at which each series was made, which only a global setting turns off."""
    shown = copy.copy(family)
    shown.samples = [s for s in family.samples if s.name != f"{family.name}_created"]
    return prometheus_client.generate_latest(_Collected([shown]))


@dataclass(frozen=True)
class _Collected(Collector):
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families
