"""`resume`: let captures go on from where they were paused."""

from argparse import Namespace

from pcdc_async.service.connecting import connect
from pcdc_async.service.discovery import discover
from pcdc_async.service.node import Node
from pcdc_async.source.matching import choose, listed


async def main(node: Node, arguments: Namespace) -> bool:
    await connect(node)
    found, controls = await discover(node, node.settings), await node.store.controls.read()
    # A table that was dropped during the pause may come back.
    known = [*(c.name for c in found.captures), *(skipped.capture for skipped in found.skipped)]
    wanted = choose(arguments.names, dict.fromkeys(known), "the config has")
    names = [name for name in wanted if name in controls and controls[name].mode != "running"]
    await node.store.controls.set_mode(names, "running")
    print(f"Resumed: {listed(names)}" if names else "Nothing to resume: none of these is paused.")
    return True
