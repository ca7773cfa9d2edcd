"""Our metrics. They are in the default registry, which the daemon may serve as well."""

from prometheus_client import Counter, Histogram

REQUESTS = Counter("pcdc_history_requests", "HTTP requests answered", ["route", "status"])
LATENCY = Histogram(
    "pcdc_history_request_seconds",
    "Time to answer an HTTP request",
    ["route"],
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5),
)
