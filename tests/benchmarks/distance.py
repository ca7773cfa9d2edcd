"""Live changes from a server that is far away. A proxy adds the time of each round trip."""

import asyncio
import contextlib
import random
import threading
import time
from statistics import median

import msgspec

from tests.benchmarks import orders, report
from tests.benchmarks.latency import INSERT
from tests.benchmarks.processes import Process, cpu_seconds, following
from tests.support.proxy import DistantProxy

_LONG_TRIP, _WRITES = 0.1, 15
_TRIP, _TABLES = 0.03, 100
_WARM_UP = 3


def measure_round_trips(rig):
    """With no `clock_skew` and hardly a `poll_interval`, the delay consists of round trips.

    Each write finds the daemon idle, so that the trip which notices it is counted too.
    """
    for compare in False, True:
        capture = {"table": "orders0", "clock_skew": 0, "compare": compare}
        with _daemon(rig, _LONG_TRIP, [capture], poll_interval=0.005) as (daemon, arrivals):
            trips = []
            for id in range(2, _WRITES + 3):
                time.sleep(_LONG_TRIP * random.uniform(10, 11))
                sent = time.monotonic()
                rig.sql(INSERT.format(table="far.orders0"), id)
                daemon.until(lambda: ("orders0", id) in _first_arrivals(arrivals), "a row")  # noqa: B023
                trips.append((_first_arrivals(arrivals)["orders0", id] - sent) / _LONG_TRIP)
        trips = trips[1:]  # the first write opens connections
        label = f"round trips of a write{', with compare' * compare}"
        # Round trips are whole, and the fraction is the time of the work itself.
        report.target(label, report.spread(trips), "7 or fewer", round(median(trips)) <= 7)


def measure_tables(rig):
    """Each is written once a second. At default settings, a row waits 2 to 3 s in any case."""
    label = f"{_TABLES} tables, {_TRIP * 1000:.0f} ms away"
    longest = _longest_delay(rig, label, compare=False)
    report.target(f"longest delay of {label}", f"{longest:.1f} s", "under 4", longest < 4)
    _longest_delay(rig, f"{label}, with compare", compare=True)


def _longest_delay(rig, label, compare):
    tables = [f"orders{i}" for i in range(_TABLES)]
    captures = [{"table": table, "compare": compare} for table in tables]
    with _daemon(rig, _TRIP, captures) as (daemon, arrivals):
        sent, began, cpu = {}, time.monotonic(), cpu_seconds(daemon.pid)
        for second in range(_WARM_UP + 2 * rig.options.seconds):
            for place, table in enumerate(tables):
                time.sleep(max(0, began + second + place / _TABLES - time.monotonic()))
                sent[table, second + 2] = time.monotonic()
                rig.sql(INSERT.format(table=f"far.{table}"), second + 2)
        share = (cpu_seconds(daemon.pid) - cpu) / (time.monotonic() - began)
        daemon.until(lambda: len(arrivals) >= len(sent) + _TABLES, "nearly every row")
        daemon.until(lambda: _first_arrivals(arrivals).keys() >= sent.keys(), "every row")
    arrived = _first_arrivals(arrivals)
    delays = [arrived[row] - at for row, at in sent.items() if at > began + _WARM_UP]
    report.reading(label, f"a delay of {report.spread(delays)} s, with {share:.0%} of a core")
    return max(delays)


@contextlib.contextmanager
def _daemon(rig, round_trip, captures, **settings):
    """It has delivered the first row of each table."""
    with rig.fresh_start() as folder, rig.database("far") as database:
        for capture in captures:
            orders.create(rig.sql, f"{database}.{capture['table']}", 1)
        with _proxy(rig.server.port, round_trip) as port:
            command = rig.daemon(folder, database, *captures, port=port, **settings)
            with (
                following(folder / "changes.jsonl") as arrivals,
                Process(command, folder) as daemon,
            ):
                daemon.until(lambda: len(arrivals) >= len(captures), "the first loads", 300)
                yield daemon, arrivals


@contextlib.contextmanager
def _proxy(port, round_trip):
    loop, proxy = asyncio.new_event_loop(), DistantProxy(port, round_trip)
    loop.run_until_complete(proxy.__aenter__())
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield proxy.port
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.run_until_complete(proxy.__aexit__())
        loop.close()


def _first_arrivals(arrivals):
    """By table and id."""
    changes = ((msgspec.json.decode(line), at) for line, at in reversed(arrivals))
    return {(change["table"], change["key"]["id"]): at for change, at in changes}
