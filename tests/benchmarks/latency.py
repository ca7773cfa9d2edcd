"""From just before an INSERT is sent until its line can be read from the file."""

import statistics
import time
from functools import partial

from tests.benchmarks import orders, peers, report
from tests.benchmarks.processes import Process, cpu_seconds, following

WRITES_A_SECOND = 200
_WARM_UP = 3 * WRITES_A_SECOND  # writes that are not timed, for the JVM's sake
INSERT = """
INSERT INTO {table}
VALUES (%s, 1, 'new', 9.99, 1, 'user1@example.com', SHA2(id, 256), 0.5, NOW(), DEFAULT)"""
_INTO_ORDERS = INSERT.format(table="live.orders")


def measure(rig):
    def ours(interval, folder, database):
        return rig.daemon(folder, database, {"clock_skew": 0}, poll_interval=interval)

    usual = _run(rig, "pcdc-async[fast], poll_interval = 0.05", partial(ours, 0.05))
    if rig.wants("debezium"):
        ratio = usual / _run(rig, "Debezium", partial(peers.debezium, rig))
        report.target("p99 latency", f"{ratio:.1%} of Debezium's", "under 25%", ratio < 0.25)
    tuned_debezium = partial(peers.debezium, rig, settings={"poll.interval.ms": 5})
    tuned, theirs = [], []
    for _ in range(rig.options.rounds):
        tuned.append(_run(rig, "pcdc-async[fast], poll_interval = 0.005", partial(ours, 0.005)))
        if rig.wants("debezium"):
            theirs.append(_run(rig, "Debezium, poll.interval.ms=5", tuned_debezium))
    if theirs:
        ratio = statistics.median(tuned) / statistics.median(theirs)
        report.target("tuned p99 latency", f"{ratio:.2f} times Debezium's", "2 or less", ratio <= 2)


def _run(rig, name, command):
    rows = _WARM_UP + rig.options.seconds * WRITES_A_SECOND
    with rig.fresh_start() as folder, rig.database("live") as database:
        orders.create(rig.sql, f"{database}.orders", 1)
        with (
            following(folder / "changes.jsonl") as arrivals,
            Process(command(folder, database), folder) as process,
        ):
            process.until(lambda: arrivals, "the first load")
            rig.sql(_INTO_ORDERS, 2)
            process.until(lambda: len(arrivals) >= 2, "the first live row")
            pids = process.pid, rig.server.process.pid
            before = list(map(cpu_seconds, pids))
            sent = _write(rig, range(3, rows + 1))
            cpu = [cpu_seconds(pid) - then for pid, then in zip(pids, before, strict=True)]
            process.until(lambda: len(arrivals) >= rows, "every row")

    arrived = [(orders.id_in(line), at) for line, at in arrivals]
    orders.check_arrival(name, (id for id, _ in arrived), rows)
    delays = [1000 * (at - sent[id]) for id, at in arrived if id > _WARM_UP]
    percentiles = statistics.quantiles(delays, n=100, method="inclusive")
    seconds = sent[rows] - sent[3]
    report.reading(
        name,
        f"p50 {percentiles[49]:.0f} ms, p99 {percentiles[98]:.0f} ms, "
        f"longest {max(delays):.0f} ms, at {(len(sent) - 1) / seconds:.0f} writes/s, "
        f"with {cpu[0] / seconds:.0%} of a core and {cpu[1] / seconds:.0%} in MySQL",
    )
    return percentiles[98]


def _write(rig, ids):
    sent, began = {}, time.monotonic()
    for i, id in enumerate(ids):
        time.sleep(max(0, began + i / WRITES_A_SECOND - time.monotonic()))
        sent[id] = time.monotonic()
        rig.sql(_INTO_ORDERS, id)
    return sent
