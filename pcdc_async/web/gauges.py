"""The metrics that come from a status. Those of captures are the same on every node."""

from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from pcdc_async.status.model import SourceStatus, Status
from pcdc_async.web.monitor import View

_FIGURES = {
    "lag_seconds": "Age of the oldest committed change that is not yet delivered",
    "live_lag_seconds": "The same, without the first load",
    "backlog_rows": "Rows still to deliver, without replays",
    "pending_partitions": "Partitions that are not finished",
    "failing_partitions": "Unfinished partitions whose last attempt failed",
    "dead_letters": "Rows set aside as dead letters",
    "compared_seconds": "Every write that is older has been delivered, whatever it stamped",
}
_OF_COMPARISONS = {
    "overdue": ("is_overdue", "1 if a pass has not come in time"),
    "every_seconds": ("every_seconds", "The setting compare_every"),
    "pass_seconds": ("pass_seconds", "How long one process needs for a pass at its compare_share"),
    "share_needed": ("share_needed", "A compare_share at which a pass keeps within compare_every"),
}


class Gauges(Collector):
    def __init__(self, view: View) -> None:
        self._view = view

    def collect(self) -> Iterator[GaugeMetricFamily]:
        statuses = self._view.statuses
        yield _gauge("stalled", "1 if /readyz names this capture", statuses, lambda s: s.is_stalled)
        yield _gauge(
            "paused", "1 if the capture is paused", statuses, lambda s: s.state == "paused"
        )
        yield _gauge(
            "seal_held",
            "1 if an open write holds the seal",
            statuses,
            lambda s: s.blocked_by is not None,
        )
        yield self._skipped()
        yield from _of_source(self._view.source)
        # A figure that could not be read is left out: a zero would say that all is well.
        known = [s for s in statuses if not s.error and s.capture not in self._view.unread]
        for name, meaning in _FIGURES.items():
            having = [s for s in known if s.has_backlog or name != "backlog_rows"]
            yield _gauge(name, meaning, having, attrgetter(name))
        comparing = [status for status in known if status.comparison]
        for name, (field, meaning) in _OF_COMPARISONS.items():
            yield _gauge(f"compare_{name}", meaning, comparing, attrgetter(f"comparison.{field}"))

    def _skipped(self) -> GaugeMetricFamily:
        meaning = "1 for a table that a pattern matches, and that is not captured"
        gauge = GaugeMetricFamily("pcdc_skipped", meaning, labels=["capture", "table", "kind"])
        kinds = {False: "unusable", True: "dropped"}
        for labels in sorted(
            {(s.capture, s.table, kinds[s.is_dropped]) for s in self._view.skipped}
        ):
            gauge.add_metric(labels, 1)
        return gauge


def _of_source(source: SourceStatus) -> Iterator[GaugeMetricFamily]:
    """These describe the server that this process reads. What is not known is left out."""
    meaning = "1 for the kind of the source, and for whether our state is on it"
    info = GaugeMetricFamily("pcdc_source_info", meaning, labels=["kind", "state"])
    if source.kind:
        info.add_metric([source.kind, "source" if source.is_state_on_source else "elsewhere"], 1)
    yield info
    runs = source.replication == "running" if source.replication else None
    yield GaugeMetricFamily("pcdc_source_replicating", "1 if the source's replication runs", runs)
    meaning = "How far the source is behind its primary"
    yield GaugeMetricFamily("pcdc_source_lag_seconds", meaning, source.lag_seconds)


def _gauge(
    name: str, meaning: str, statuses: Sequence[Status], value: Callable[[Status], float | None]
) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(f"pcdc_{name}", meaning, labels=["capture"])
    for status in statuses:
        if (figure := value(status)) is not None:
            gauge.add_metric([status.capture], float(figure))
    return gauge
