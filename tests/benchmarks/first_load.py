"""A whole table to a file: the time and peak memory of the whole process, at default settings."""

from collections import defaultdict
from functools import partial
from statistics import median

from tests.benchmarks import orders, peers, report
from tests.benchmarks.processes import cost_of

FAST, PLAIN, DEBEZIUM = "pcdc-async[fast]", "pcdc-async on aiomysql alone", "Debezium"
COMPARING = "pcdc-async[fast] with compare"
_TIMES_DEBEZIUM = {FAST: 10, COMPARING: 8, PLAIN: 5}


def measure(rig):
    rows = rig.options.rows
    contenders = {FAST: our_load, COMPARING: partial(our_load, compare=True)}
    if rig.wants("aiomysql"):
        contenders[PLAIN] = partial(our_load, fast=False)
    if rig.wants("debezium"):
        contenders[DEBEZIUM] = debezium_load
    costs = defaultdict(list)
    for _ in range(rig.options.rounds):  # in turns, so that a slow minute hits them all
        for name, load in contenders.items():
            costs[name].append(load(rig, rig.orders(rows), rows))
    if rig.wants("dlt"):  # once, since no target rests on it
        costs["dlt to JSON lines"].append(dlt_load(rig, rows, "jsonl"))
        costs["dlt to Parquet with ConnectorX"].append(dlt_load(rig, rows, "parquet"))

    for name, runs in costs.items():
        show(name, runs, rows)
    for name, runs in costs.items():
        if name != FAST:
            ratio = _seconds(runs) / _seconds(costs[FAST])
            report.reading(name, f"takes {ratio:.2f} times as long as {FAST}")
    report_targets("first load", costs)


def measure_large(rig):
    """Ten times the rows. "The same" and "linear" are allowed a tenth more, for noise."""
    rows = rig.options.rows
    small = [our_load(rig, rig.orders(rows), rows) for _ in range(rig.options.rounds)]
    show(f"{FAST}, {rows:,} rows", small, rows)
    (large,) = beside_debezium(rig, f"{10 * rows:,} rows", rig.orders(10 * rows), 10 * rows, 1)
    time = large.seconds / _seconds(small)
    memory = large.peak_mib / median(cost.peak_mib for cost in small)
    label = "at ten times the rows"
    report.target(f"time {label}", f"{time:.1f} times", "11 or less", time <= 11)
    report.target(f"peak memory {label}", f"{memory:.2f} times", "1.1 or less", memory <= 1.1)


def beside_debezium(rig, label, database, rows, rounds):
    """Debezium runs once, since it takes long. Returns our costs."""
    costs = {FAST: [our_load(rig, database, rows) for _ in range(rounds)]}
    if rig.wants("debezium"):
        costs[DEBEZIUM] = [debezium_load(rig, database, rows)]
    for name, runs in costs.items():
        show(f"{name}, {label}", runs, rows)
    report_targets(label, costs)
    return costs[FAST]


def report_targets(label, costs):
    """`costs` has each contender's runs. Memory counts by the worst run, the rest by medians."""
    if theirs := costs.get(DEBEZIUM):
        for name, wanted in _TIMES_DEBEZIUM.items():
            if name in costs:
                speed = _seconds(theirs) / _seconds(costs[name])
                found = f"{speed:.2f} times Debezium's rows/s"
                report.target(f"{label}, {name}", found, f"{wanted} or more", speed >= wanted)
        ratio = _server_cpu(costs[FAST]) / _server_cpu(theirs)
        found = f"{ratio:.2f} times Debezium's"
        report.target(f"{label}, CPU in MySQL", found, "1.5 or less", ratio <= 1.5)
    megabytes = max(cost.peak_mib for cost in costs[FAST]) * 2**20 / 1e6
    report.target(f"{label}, peak memory", f"{megabytes:.1f} MB", "under 100", megabytes < 100)


def _seconds(costs):
    return median(cost.seconds for cost in costs)


def _server_cpu(costs):
    """Linux counts it in hundredths of a second, so a very small load may show none."""
    return max(median(cost.server_cpu for cost in costs), 0.01)


def show(name, costs, rows):
    seconds = [cost.seconds for cost in costs]
    report.reading(
        name,
        f"{report.spread(seconds, '.2f')} s, {rows / median(seconds):,.0f} rows/s, "
        f"peak {report.spread([cost.peak_mib for cost in costs], '.0f')} MiB, "
        f"CPU {median(cost.cpu for cost in costs):.1f} s "
        f"and {median(cost.server_cpu for cost in costs):.1f} s in MySQL",
    )


def our_load(rig, database, rows, fast=True, **capture):
    with rig.fresh_start() as folder:
        command = rig.daemon(folder, database, capture, fast=fast)
        cost = cost_of([*command, "--once"], folder, rig.server)
        orders.check_arrival("pcdc-async", orders.ids_in(folder / "changes.jsonl"), rows)
    return cost


def debezium_load(rig, database, rows):
    with rig.fresh_start() as folder:
        cost = cost_of(peers.debezium(rig, folder, database, stop_after=rows), folder, rig.server)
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
