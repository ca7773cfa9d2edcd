"""What this process counts and times. `/metrics` serves it."""

from prometheus_client import CollectorRegistry, Counter, Histogram

REGISTRY = CollectorRegistry()

_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300)


def _counter(name: str, meaning: str, *labels: str) -> Counter:
    return Counter(name, meaning, ("capture", *labels), registry=REGISTRY)


def _histogram(name: str, meaning: str, *labels: str) -> Histogram:
    return Histogram(name, meaning, ("capture", *labels), buckets=_BUCKETS, registry=REGISTRY)


ROWS = _counter("pcdc_rows", "Rows and deletes that the handler has acknowledged")
ERRORS = _counter("pcdc_errors", "Failed handler calls and failed passes of a loop", "kind")
SEAL_WAIT_SECONDS = _histogram("pcdc_seal_wait_seconds", "Time spent at the commit barrier")
QUERY_SECONDS = _histogram("pcdc_query_seconds", "Reads of the captured table", "kind")
HANDLER_SECONDS = _histogram("pcdc_handler_seconds", "Handler calls")
