"""`acknowledge`: say that a person has seen to the destination after a restore."""

from argparse import Namespace

from pcdc_async.service.discovery import chosen
from pcdc_async.service.node import Node
from pcdc_async.source.matching import listed


async def main(node: Node, arguments: Namespace) -> bool:
    cleared = await node.store.acknowledge(await chosen(node, arguments.names))
    print(f"Cleared: {listed(cleared)}" if cleared else "None of these waits for a person.")
    return True
