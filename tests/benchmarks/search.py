"""A first load through the `opensearch` handler, beside plain bulk requests of its documents."""

import json
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tests.benchmarks import first_load, report
from tests.benchmarks.processes import cost_of, cpu_seconds
from tests.support.opensearch import OpenSearchServer

_AT_ONCE = 4
_WARM_UP_ROWS = 50_000


def measure(rig):
    rows = rig.options.rows
    with OpenSearchServer(java_options=["-Xms2g", "-Xmx2g"]) as server:
        _load(rig, server, "warm-up", min(rows, _WARM_UP_ROWS))  # the JVM compiles as it runs
        cost, server_cpu = _load(rig, server, "orders", rows)
        first_load.show(f"{first_load.FAST} to OpenSearch", [cost], rows)
        report.line(f"OpenSearch used {server_cpu:.1f} s of CPU.")

        bodies = list(_bulk_bodies(server, "orders"))
        server("PUT", "/plain", server("GET", "/orders/_mapping")["orders"])
        began, before = time.monotonic(), cpu_seconds(server.process.pid)
        with ThreadPoolExecutor(_AT_ONCE) as threads:
            list(threads.map(partial(_post, f"{server.url}/plain/_bulk"), bodies))
        seconds, server_cpu = time.monotonic() - began, cpu_seconds(server.process.pid) - before
        _check_count(server, "plain", rows)
    report.reading(
        "Bulk requests made beforehand", f"{seconds:.2f} s, CPU {server_cpu:.1f} s in OpenSearch"
    )
    report.line(f"The handler takes {cost.seconds / seconds:.2f} times as long.")


def _load(rig, server, index, rows):
    source = rig.orders(rows)
    with rig.fresh_start() as folder:
        capture = {"handler": "opensearch", "options": {"url": server.url, "index": index}}
        command = [*rig.daemon(folder, source, capture), "--once"]
        before = cpu_seconds(server.process.pid)
        cost = cost_of(command, folder, rig.server)
        server_cpu = cpu_seconds(server.process.pid) - before
    _check_count(server, index, rows)
    return cost, server_cpu


def _check_count(server, index, rows):
    server("POST", f"/{index}/_refresh")
    if (count := server("GET", f"/{index}/_count")["count"]) != rows:
        raise SystemExit(f"the index {index} has {count} documents, not {rows}")


def _bulk_bodies(server, index):
    page = server("POST", f"/{index}/_search?scroll=5m", {"size": 1000, "sort": ["_doc"]})
    while hits := page["hits"]["hits"]:
        lines = (line for hit in hits for line in ({"index": {"_id": hit["_id"]}}, hit["_source"]))
        yield "".join(f"{json.dumps(line)}\n" for line in lines).encode()
        page = server("POST", "/_search/scroll", {"scroll": "5m", "scroll_id": page["_scroll_id"]})


def _post(url, body):
    request = urllib.request.Request(url, body, {"Content-Type": "application/x-ndjson"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        reply.read()
