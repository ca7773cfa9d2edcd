"""A first load into PostgreSQL at its default settings: ours, a plain COPY, and dlt.

The plain COPY reads a file that is ready, into a table like ours, with its primary key.
"""

import subprocess
import time
from statistics import median

from tests.benchmarks import first_load, peers, report
from tests.benchmarks.processes import cost_of
from tests.support.postgres import PostgresServer

_TOTALS = """
SELECT COUNT(*) AS a, COUNT(DISTINCT id) AS b, SUM(id * quantity) AS c, SUM(amount) AS d,
  SUM(LENGTH(note)) AS e, SUM(weight) AS f, MAX(created_at) AS g FROM {table}"""


def measure(rig):
    rows = rig.options.rows
    source = rig.orders(rows)
    ours, copies = [], []
    with PostgresServer() as server:
        for _ in range(rig.options.rounds):  # in turns, so that a slow minute hits both
            ours.append(_ours(rig, server, source))
            copies.append(_plain_copy(rig, server, source))
        theirs = _dlt(rig, server, source) if rig.wants("dlt") else None

    seconds = median(cost.seconds for cost in ours)
    first_load.show(f"{first_load.FAST} to PostgreSQL", ours, rows)
    report.reading("a plain COPY from a file", f"{report.spread(copies, '.2f')} s")
    if theirs:
        first_load.show("dlt with ConnectorX and COPY", [theirs], rows)
        report.line(f"dlt takes {theirs.seconds / seconds:.2f} times as long, and makes no key.")
    ratio = seconds / median(copies)
    found = f"{ratio:.2f} times a plain COPY"
    report.target("first load into PostgreSQL", found, "3 or less", ratio <= 3)


def _ours(rig, server, source):
    server.sql("DROP SCHEMA IF EXISTS ours CASCADE", "CHECKPOINT")
    capture = {"handler": "postgres", "options": {"url": server.url(), "schema": "ours"}}
    with rig.fresh_start() as folder:
        cost = cost_of([*rig.daemon(folder, source, capture), "--once"], folder, rig.server)
    _check(rig, server, source, "ours.orders")
    return cost


def _plain_copy(rig, server, source):
    file = server.directory / "orders.tsv"
    server.sql(
        f"COPY ours.orders TO '{file}'",
        "CREATE TABLE plain (LIKE ours.orders INCLUDING ALL)",
        "DROP SCHEMA ours CASCADE",
        "CHECKPOINT",
    )
    psql = [server.programs / "psql", "--no-psqlrc", "--quiet", server.url()]
    with file.open("rb") as lines:
        began = time.monotonic()
        subprocess.run([*psql, "--command=COPY plain FROM STDIN"], stdin=lines, check=True)
        seconds = time.monotonic() - began
    _check(rig, server, source, "plain")
    server.sql("DROP TABLE plain")
    return seconds


def _dlt(rig, server, source):
    server.sql("CHECKPOINT")
    command = peers.dlt_to_postgres(rig, source, server.url(user="postgres:unused"))
    with rig.fresh_start() as folder:
        cost = cost_of(command, folder, rig.server)
    _check(rig, server, source, "shop.orders")
    return cost


def _check(rig, server, source, table):
    (wanted,) = rig.sql(_TOTALS.format(table=f"{source}.orders"))
    (found,) = server.sql(_TOTALS.format(table=table))
    if tuple(found.values()) != tuple(wanted):
        raise SystemExit(f"{table} has {found}, but its source has {wanted}")
