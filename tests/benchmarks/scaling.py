"""One backlog and more and more processes, with a handler that waits rather than computes.

Timed from when all have started their handlers until the last batch is handled. Batches are
small: at the default size one process could fill a core, and this would measure the machine.
"""

import contextlib
import json
from pathlib import Path

from tests.benchmarks import orders, report
from tests.benchmarks.processes import Process, cpu_seconds

BATCH_SIZE = 100
_ROOT = Path(__file__).parents[2]


def measure(rig):
    alone = _drain(rig, 1)
    for processes in 2, 4:
        share = alone / _drain(rig, processes) / processes
        found = f"{share:.0%} of linear"
        report.target(f"{processes} processes", found, "85% or more", share >= 0.85)


def _drain(rig, processes):
    rows = rig.options.backlog
    database = rig.orders(rows)
    capture = {
        "handler": "tests.benchmarks.sleeper:Sleeper",
        "options": {"processes": processes},
        "batch_size": BATCH_SIZE,
    }
    with rig.fresh_start() as folder, contextlib.ExitStack() as stack:
        command = ["env", f"PYTHONPATH={_ROOT}", *rig.daemon(folder, database, capture), "--once"]
        before = cpu_seconds(rig.server.process.pid)
        for daemon in [stack.enter_context(Process(command, folder)) for _ in range(processes)]:
            daemon.finish()
        server_cpu = cpu_seconds(rig.server.process.pid) - before
        notes = [file.read_text().splitlines() for file in folder.glob("*.batches")]
    starts, ends, batches = zip(*(json.loads(n) for own in notes for n in own), strict=True)
    orders.check_arrival("pcdc-async", (id for batch in batches for id in batch), rows)
    seconds = max(ends) - min(starts)
    report.reading(
        f"{processes} at once",
        f"{seconds:.2f} s, {rows / seconds:,.0f} rows/s, CPU {server_cpu:.1f} s in MySQL, "
        f"batches: {' + '.join(str(len(own)) for own in notes)}",
    )
    return seconds
