"""`reset`: forget how far captures have come, so that they load anew."""

from argparse import Namespace

from pcdc_async.service.discovery import chosen
from pcdc_async.service.holding import paused
from pcdc_async.service.node import Node
from pcdc_async.source.matching import listed
from pcdc_async.state.inventory import Inventory


async def main(node: Node, arguments: Namespace) -> bool:
    captures = await chosen(node, arguments.names)
    inventory = await Inventory.read(node.store)
    if not (names := [capture.name for capture in captures if capture.name in inventory.captures]):
        print("Nothing to reset: none of these has run.")
        return True
    async with paused(node, names) as running:
        await node.store.acknowledge(captures)
        for name in names:
            await inventory.reset(inventory.captures[name])
            await node.store.controls.set_names(name, None)
    print(f"Reset: {listed(names)}\nRunning daemons load anew at once, and others when they start.")
    if waiting := [name for name in names if name not in running]:
        print(f"These wait for `resume`: {listed(waiting)}")
    if late := [capture.name for capture in captures if capture.start != "beginning"]:
        print(f"These begin at their `start`, and `replay` sends their older rows: {listed(late)}")
    return True
