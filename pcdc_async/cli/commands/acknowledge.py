"""`acknowledge`: say that a person has seen to the destination after a restore."""

from argparse import Namespace

from pcdc_async.service.discovery import chosen
from pcdc_async.service.node import Node
from pcdc_async.source.matching import listed


async def main(node: Node, arguments: Namespace) -> bool:
    captures = await chosen(node, arguments.names)
    now, notices = await node.state.now(), await node.store.open_notices()
    cleared = []
    for settings in (capture for capture in captures if capture.name in notices):
        if await (await node.store.open(settings)).audits.clear(now):
            cleared.append(settings.name)
    print(f"Cleared: {listed(cleared)}" if cleared else "None of these waits for a person.")
    return True
