"""`state adopt`: say that the state belongs to the configured source."""

from argparse import Namespace

from pcdc_async.api.errors import SetupError
from pcdc_async.mysql.text import quote
from pcdc_async.service.discovery import require_database
from pcdc_async.service.identity import record_source
from pcdc_async.service.node import Node


async def main(node: Node, arguments: Namespace) -> bool:
    state, source = node.state, node.settings.mysql
    if state.source:
        raise SetupError("there is nothing to adopt: without [state], the state is on the source")
    # The usual `connect` would refuse this source.
    await state.connect()
    await node.database.connect()
    if not await node.guard.stored.has_table():
        raise SetupError(f"there is no state in {state.name}, and so nothing to adopt")
    for entry in node.settings.capture:
        await require_database(node, entry)
    await record_source(node, anew=True)
    print(
        f"The state in {state.name} now belongs to database {quote(source.database)} "
        f"at {source.address}."
    )
    return True
