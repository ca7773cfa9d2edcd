"""A whole table to Parquet files, beside dlt with ConnectorX."""

from statistics import median

import pyarrow.parquet as pq

from tests.benchmarks import orders, report
from tests.benchmarks.first_load import FAST, dlt_load, show
from tests.benchmarks.processes import cost_of


def measure(rig):
    rows, ours, theirs = rig.options.rows, [], []
    for _ in range(rig.options.rounds):  # in turns, so that a slow minute hits both
        ours.append(_ours(rig, rows))
        if rig.wants("dlt"):
            theirs.append(dlt_load(rig, rows, "parquet"))
    show(f"{FAST} to Parquet", ours, rows)
    if theirs:
        show("dlt to Parquet with ConnectorX", theirs, rows)
        ratio = median(cost.seconds for cost in ours) / median(cost.seconds for cost in theirs)
        report.target("load to Parquet", f"{ratio:.2f} times dlt's time", "1 or less", ratio <= 1)


def _ours(rig, rows):
    with rig.fresh_start() as folder:
        options = {"path": "lake", "keep_replaced": 0}  # so that each row is in one file
        command = rig.daemon(folder, rig.orders(rows), {"handler": "parquet", "options": options})
        cost = cost_of([*command, "--once"], folder, rig.server)
        ids = pq.read_table(folder / "lake/orders", columns=["id"])["id"].to_pylist()
        orders.check_arrival("pcdc-async", ids, rows)
    return cost
