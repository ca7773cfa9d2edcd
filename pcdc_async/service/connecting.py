"""The first step of every command: reaching the source and the state."""

from pcdc_async.service.node import Node
from pcdc_async.state.moving import require_whole


async def connect(node: Node) -> None:
    await node.state.connect()
    await node.database.connect()
    await require_whole(node.state)
