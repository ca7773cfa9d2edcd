"""A whole table to a file: the time and peak memory of the whole process, at default settings."""

from collections import defaultdict
from functools import partial
from statistics import median

from tests.benchmarks import orders, peers, report
from tests.benchmarks.processes import cost_of

FAST, PLAIN, DEBEZIUM = "pcdc-async[fast]", "pcdc-async on aiomysql alone", "Debezium"


def measure(rig):
    rows = rig.options.rows
    contenders = {FAST: _ours}
    if rig.wants("aiomysql"):
        contenders[PLAIN] = partial(_ours, fast=False)
    if rig.wants("debezium"):
        contenders[DEBEZIUM] = _debezium
    costs = defaultdict(list)
    for _ in range(rig.options.rounds):  # in turns, so that a slow minute hits them all
        for name, load in contenders.items():
            costs[name].append(load(rig, rows))
    if rig.wants("dlt"):  # once, since no target rests on it
        costs["dlt to JSON lines"].append(dlt_load(rig, rows, "jsonl"))
        costs["dlt to Parquet with ConnectorX"].append(dlt_load(rig, rows, "parquet"))

    seconds = {name: median(cost.seconds for cost in runs) for name, runs in costs.items()}
    peak = {name: median(cost.peak_mib for cost in runs) for name, runs in costs.items()}
    for name, runs in costs.items():
        show(name, runs, rows)
    for name in costs:
        if name != FAST:
            ratio = seconds[name] / seconds[FAST]
            report.reading(name, f"takes {ratio:.2f} times as long as {FAST}")
    for name, wanted in (PLAIN, 2.5), (FAST, 7):
        if name in costs and DEBEZIUM in costs:
            speed, memory = seconds[DEBEZIUM] / seconds[name], peak[name] / peak[DEBEZIUM]
            found = f"{speed:.2f} times Debezium's rows/s"
            report.target(f"first load, {name}", found, f"{wanted} or more", speed >= wanted)
            found = f"{memory:.1%} of Debezium's"
            report.target(f"peak memory, {name}", found, "10% or less", memory <= 0.1)


def measure_large(rig):
    """Ten times the rows. "The same" and "linear" are allowed a tenth more, for noise."""
    rows = rig.options.rows
    small = [_ours(rig, rows) for _ in range(rig.options.rounds)]
    show(f"{FAST}, {rows:,} rows", small, rows)
    large = _ours(rig, 10 * rows)
    show(f"{FAST}, {10 * rows:,} rows", [large], 10 * rows)
    time = large.seconds / median(cost.seconds for cost in small)
    memory = large.peak_mib / median(cost.peak_mib for cost in small)
    label = "at ten times the rows"
    report.target(f"time {label}", f"{time:.1f} times", "11 or less", time <= 11)
    report.target(f"peak memory {label}", f"{memory:.2f} times", "1.1 or less", memory <= 1.1)


def measure_scattered(rig):
    """A load goes by key, so the order of the stamps should make no difference."""
    rows = rig.options.rows
    for percent in 100, orders.ONE_STAMP:
        ours = [_ours(rig, rows, scattered=percent) for _ in range(rig.options.rounds)]
        label = "one stamp" if percent == orders.ONE_STAMP else f"{percent}% out of order"
        show(f"{FAST}, {label}", ours, rows)
        if rig.wants("debezium"):
            theirs = _debezium(rig, rows, percent)
            show(DEBEZIUM, [theirs], rows)
            speed = theirs.seconds / median(cost.seconds for cost in ours)
            report.line(f"{speed:.2f} times Debezium's rows/s.")


def show(name, costs, rows):
    seconds = [cost.seconds for cost in costs]
    report.reading(
        name,
        f"{report.spread(seconds, '.2f')} s, {rows / median(seconds):,.0f} rows/s, "
        f"peak {report.spread([cost.peak_mib for cost in costs], '.0f')} MiB, "
        f"CPU {median(cost.cpu for cost in costs):.1f} s "
        f"and {median(cost.server_cpu for cost in costs):.1f} s in MySQL",
    )


def _ours(rig, rows, fast=True, scattered=0):
    with rig.fresh_start() as folder:
        command = rig.daemon(folder, rig.orders(rows, scattered), fast=fast)
        cost = cost_of([*command, "--once"], folder, rig.server)
        orders.check_arrival("pcdc-async", orders.ids_in(folder / "changes.jsonl"), rows)
    return cost


def _debezium(rig, rows, scattered=0):
    with rig.fresh_start() as folder:
        command = peers.debezium(rig, folder, rig.orders(rows, scattered), stop_after=rows)
        cost = cost_of(command, folder, rig.server)
        orders.check_arrival(DEBEZIUM, orders.ids_in(folder / "changes.jsonl"), rows)
    return cost


def dlt_load(rig, rows, file_format):
    with rig.fresh_start() as folder:
        cost = cost_of(peers.dlt(rig, rig.orders(rows), file_format), folder, rig.server)
        files = folder / "out/shop/orders"
        is_parquet = file_format == "parquet"
        ids = peers.ids_in_parquet(files) if is_parquet else orders.ids_in(*files.iterdir())
        orders.check_arrival("dlt", ids, rows)
    return cost
