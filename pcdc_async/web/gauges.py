"""The metrics that come from a status, and so are the same on every node."""

from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from pcdc_async.status.model import Status

_FIGURES = {
    "lag_seconds": "Age of the oldest committed change that is not yet delivered",
    "live_lag_seconds": "The same, without the first load",
    "backlog_rows": "Rows still to deliver, without replays",
    "pending_partitions": "Partitions that are not finished",
    "failing_partitions": "Unfinished partitions whose last attempt failed",
    "dead_letters": "Rows set aside as dead letters",
}


class Gauges(Collector):
    def __init__(self, statuses: Sequence[Status]) -> None:
        self._statuses = statuses

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield _gauge(
            "stalled", "1 if /readyz names this capture", self._statuses, lambda s: s.is_stalled
        )
        yield _gauge(
            "seal_held",
            "1 if an open write holds the seal",
            self._statuses,
            lambda s: s.blocked_by is not None,
        )
        # A figure that could not be read is left out: a zero would say that all is well.
        known = [status for status in self._statuses if not status.error]
        for name, meaning in _FIGURES.items():
            yield _gauge(name, meaning, known, attrgetter(name))


def _gauge(
    name: str, meaning: str, statuses: Sequence[Status], value: Callable[[Status], float]
) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(f"pcdc_{name}", meaning, labels=["capture"])
    for status in statuses:
        gauge.add_metric([status.capture], float(value(status)))
    return gauge
