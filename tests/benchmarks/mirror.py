"""A first load through the `mysql` handler, into another database of the same server.

The target is set against an INSERT ... SELECT into a table like the mirror, which has only its
primary key. One into a table like the source must also fill the index on the stamp.
"""

import time
from statistics import median

from tests.benchmarks import first_load, orders, report
from tests.benchmarks.processes import cost_of

_LIKE_MIRROR, _LIKE_SOURCE = "the mirror's indexes", "the source's indexes"


def measure(rig):
    for label, scattered in ("scattered stamps", 100), ("stamps in key order", 0):
        _compare(rig, label, rig.orders(rig.options.rows, scattered))


def _compare(rig, label, source):
    ours, copies = [], {_LIKE_MIRROR: [], _LIKE_SOURCE: []}
    for _ in range(rig.options.rounds):  # in turns, so that a slow minute hits them all
        with rig.database("copy") as copy:
            with rig.database("mirror") as mirror:
                ours.append(_ours(rig, source, mirror))
                rig.sql(f"CREATE TABLE {copy}.like_mirror LIKE {mirror}.orders")
            rig.sql(f"CREATE TABLE {copy}.like_source LIKE {source}.orders")
            copies[_LIKE_MIRROR].append(_insert_select(rig, source, f"{copy}.like_mirror"))
            copies[_LIKE_SOURCE].append(_insert_select(rig, source, f"{copy}.like_source"))

    first_load.show(f"To a mirror, {label}", ours, rig.options.rows)
    seconds = median(cost.seconds for cost in ours)
    for indexes, runs in copies.items():
        report.reading(
            f"INSERT ... SELECT with {indexes}",
            f"{report.spread(runs, '.2f')} s, "
            f"and the mirror takes {seconds / median(runs):.2f} times as long",
        )
    ratio = seconds / median(copies[_LIKE_MIRROR])
    found = f"{ratio:.2f} times an INSERT ... SELECT with the same indexes"
    report.target(f"first load into a mirror, {label}", found, "1.25 or less", ratio <= 1.25)


def _ours(rig, source, mirror):
    capture = {"handler": "mysql", "options": {"url": rig.url(mirror)}}
    with rig.fresh_start() as folder:
        cost = cost_of([*rig.daemon(folder, source, capture), "--once"], folder, rig.server)
    if _fingerprint(rig, mirror) != _fingerprint(rig, source):
        raise SystemExit("the mirror differs from its source")
    return cost


def _insert_select(rig, source, table):
    began = time.monotonic()
    rig.sql(f"INSERT INTO {table} SELECT * FROM {source}.orders")
    seconds = time.monotonic() - began
    rig.sql(f"DROP TABLE {table}")  # or the next contender would wait for its pages to be flushed
    return seconds


def _fingerprint(rig, database):
    digest = f"CRC32(JSON_ARRAY({orders.COLUMNS}))"
    return rig.sql(f"SELECT COUNT(*), SUM({digest}) FROM {database}.orders")
