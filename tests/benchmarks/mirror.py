"""A first load through the `mysql` handler, into another database of the same server."""

import time

from tests.benchmarks import first_load, orders, report
from tests.benchmarks.processes import cost_of


def measure(rig):
    rows = rig.options.rows
    source = rig.orders(rows)
    with rig.fresh_start() as folder, rig.database("mirror") as mirror:
        capture = {"handler": "mysql", "options": {"url": rig.url(mirror)}}
        cost = cost_of([*rig.daemon(folder, source, capture), "--once"], folder, rig.server)
        if _fingerprint(rig, mirror) != _fingerprint(rig, source):
            raise SystemExit("the mirror differs from its source")
    first_load.show(f"{first_load.FAST} to a mirror", [cost], rows)

    with rig.database("copy") as copy:
        rig.sql(orders.CREATE.format(table=f"{copy}.orders"))
        began = time.monotonic()
        rig.sql(f"INSERT INTO {copy}.orders SELECT * FROM {source}.orders")
        seconds = time.monotonic() - began
    report.reading("INSERT ... SELECT within the server", f"{seconds:.2f} s")
    report.line(f"The mirror takes {cost.seconds / seconds:.2f} times as long.")


def _fingerprint(rig, database):
    digest = f"CRC32(JSON_ARRAY({orders.COLUMNS}))"
    return rig.sql(f"SELECT COUNT(*), SUM({digest}) FROM {database}.orders")
