"""A first load to a file, in each of the formats."""

from collections import defaultdict

from tests.benchmarks import orders
from tests.benchmarks.first_load import show
from tests.benchmarks.processes import cost_of


def measure(rig):
    rows, costs = rig.options.rows, defaultdict(list)
    for _ in range(rig.options.rounds):
        for name in "pcdc", "debezium":
            with rig.fresh_start() as folder:
                capture = {"options": {"path": "changes.jsonl", "format": name}}
                command = rig.daemon(folder, rig.orders(rows), capture)
                costs[name].append(cost_of([*command, "--once"], folder, rig.server))
                orders.check_arrival(name, orders.ids_in(folder / "changes.jsonl"), rows)
    for name, runs in costs.items():
        show(f'format = "{name}"', runs, rows)
