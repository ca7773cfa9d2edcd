"""The first step of every command: reaching the source and the state."""

from pcdc_async.service.node import Node


async def connect(node: Node) -> None:
    await node.state.connect()
    await node.guard.watch()
    await node.database.connect()
