"""What we cost a server that runs `sysbench oltp_read_write` flat out, on the table we capture.

The stamp column and its index are there with and without us, so their cost is not in the figures.
We share the cores with the server and sysbench, so our own CPU shows in their throughput.
"""

import json
import re
import subprocess
from datetime import datetime
from statistics import median

from tests.benchmarks import report
from tests.benchmarks.processes import Process, cpu_seconds, program
from tests.benchmarks.rig import USER

_FIGURES = {
    "transactions/s": r"transactions:.*\(([\d.]+) per",
    "queries/s": r"queries:.*\(([\d.]+) per",
    "mean latency, ms": r"avg: +([\d.]+)",
    "longest latency, ms": r"max: +([\d.]+)",
}


def measure(rig):
    with rig.database("sbtest"), rig.keeping_cpu_time():
        rig.sql("CREATE USER IF NOT EXISTS sbtest; GRANT ALL ON sbtest.* TO sbtest")
        _sysbench(rig, "prepare")
        rig.sql(
            "ALTER TABLE sbtest.sbtest1 "
            "ADD updated_at DATETIME(6) NOT NULL DEFAULT NOW(6) ON UPDATE NOW(6), "
            "ADD INDEX idx_cdc (updated_at, id)"
        )
        _sysbench(rig, "--time=3", "run")  # to warm up
        alone, beside = [], []
        for _ in range(rig.options.rounds):
            alone.append(_load(rig))
            beside.append(_load_beside_us(rig, poll_interval=1))
        seldom = _load_beside_us(rig, poll_interval=3)

    for name in _FIGURES:
        before, after = [run[name] for run in alone], [run[name] for run in beside]
        change = median(after) / median(before) - 1
        report.reading(
            name, f"{report.spread(before)} alone, {report.spread(after)} with us: {change:+.1%}"
        )
    for name in beside[0]:
        if name not in _FIGURES and name != "share":
            report.reading(name, report.spread([run[name] for run in beside], ".3g"))
    report.reading("our share at poll_interval = 3", f"{seldom['share']:.2%}")
    shares = [run["share"] for run in beside]
    found = report.spread(shares, ".2%")
    report.target("share of the server's statement CPU", found, "under 1%", median(shares) < 0.01)


def _sysbench(rig, *arguments):
    command = [program("sysbench", "sysbench"), "oltp_read_write", "--table-size=100000"]
    server = ["--mysql-host=127.0.0.1", f"--mysql-port={rig.server.port}", "--mysql-user=sbtest"]
    run = subprocess.run([*command, *server, "--threads=4", *arguments], capture_output=True)
    if run.returncode:
        raise SystemExit(f"sysbench has failed:\n{(run.stdout + run.stderr).decode()}")
    return run.stdout.decode()


def _load(rig):
    printed = _sysbench(rig, f"--time={rig.options.seconds}", "run")
    return {name: float(re.search(pattern, printed)[1]) for name, pattern in _FIGURES.items()}


def _load_beside_us(rig, poll_interval):
    """Our cost is counted until the last change has arrived, which is after sysbench ends."""
    with rig.fresh_start() as folder:
        capture = {"table": "sbtest1", "start": "now"}
        command = rig.daemon(folder, "sbtest", capture, poll_interval=poll_interval)
        with Process(command, folder) as daemon:
            daemon.until_ready()
            # Rows from just before the start may still come. Once this one has, they are past.
            _wait_for_changes(rig, daemon, folder, since=_touch_a_row(rig))
            began = rig.sql.one("SELECT NOW(6)")
            before = _counters(rig, daemon)
            figures = _load(rig)
            _wait_for_changes(rig, daemon, folder, since=began)
            statements, ours, theirs, own_cpu = (
                now - then for now, then in zip(_counters(rig, daemon), before, strict=True)
            )
    return figures | {
        "share": ours / (ours + theirs),
        "our statements": statements,
        "CPU of our statements, s": ours,
        "CPU of sysbench's statements, s": theirs,
        "CPU of our process, s": own_cpu,
    }


def _counters(rig, daemon):
    return *rig.statements(USER), rig.statements("sbtest")[1], cpu_seconds(daemon.pid)


def _touch_a_row(rig):
    now = rig.sql.one("SELECT NOW(6)")
    rig.sql("UPDATE sbtest.sbtest1 SET k = k + 1 WHERE id = 1")
    return now


def _wait_for_changes(rig, daemon, folder, since):
    awaited = set(rig.sql("SELECT id, updated_at FROM sbtest.sbtest1 WHERE updated_at > %s", since))
    with (folder / "changes.jsonl").open("a+b") as file:
        file.seek(0)
        unfinished = b""

        def all_have_arrived():
            nonlocal unfinished
            *lines, unfinished = (unfinished + file.read()).split(b"\n")
            for line in lines:
                row = json.loads(line)["row"]
                awaited.discard((row["id"], datetime.fromisoformat(row["updated_at"])))
            return not awaited

        daemon.until(all_have_arrived, "the last state of every changed row")
