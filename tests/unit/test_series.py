"""We keep our own numbers, and must serve them as prometheus_client would."""

from prometheus_client import CollectorRegistry, Histogram
from prometheus_client.parser import text_string_to_metric_families

from pcdc_async.runtime import metrics
from pcdc_async.web.series import Series


async def served(series):
    text = (await series.exposition(CollectorRegistry())).decode()
    return [s for family in text_string_to_metric_families(text) for s in family.samples]


async def test_a_histogram_is_served_like_the_librarys_until_its_capture_goes():
    labels = {"capture": "timed", "kind": "page"}
    theirs = Histogram("pcdc_query_seconds", "", labels, buckets=metrics.BUCKETS, registry=None)
    for seconds in 0, 0.001, 0.002, 10, 11, 301:
        theirs.labels(**labels).observe(seconds)
        metrics.QUERY_SECONDS.labels("timed", "page").observe(seconds)
    (family,) = theirs.collect()
    series = Series()

    series.follow(["timed"])
    found = [s for s in await served(series) if s.name.startswith(family.name)]
    assert found == [s for s in family.samples if not s.name.endswith("_created")]

    series.follow([])
    series.follow(["timed"])
    assert not [s for s in await served(series) if s.name.startswith(family.name)]
    series.follow([])
