"""`init`: create or upgrade our tables and triggers, or print the SQL."""

import sys
from argparse import Namespace

from pcdc_async.api.errors import SetupError
from pcdc_async.config import CaptureSettings, StateFileSettings
from pcdc_async.service.connecting import connect
from pcdc_async.service.discovery import discover
from pcdc_async.service.node import Node
from pcdc_async.source.describing import describe
from pcdc_async.state.install import Installer, script


async def main(node: Node, arguments: Namespace) -> bool:
    await connect(node)
    found = await discover(node, node.settings)
    captures = [entry for entry in node.settings.capture if entry.is_pattern]
    for capture in found.captures:
        if not capture.is_matched or await _is_usable(node, capture):
            captures.append(capture)
    installer = Installer(node.state, captures)
    if arguments.print and isinstance(node.settings.state, StateFileSettings):
        print(f"A DBA has nothing to do: the first run makes {node.state.name}.", file=sys.stderr)
        return True
    if arguments.print:
        print(script(await installer.plan(with_triggers=True, with_existing=True)), end="")
        print(f"The service's account then needs:\n{installer.grants()}", file=sys.stderr)
        return True
    for capture in node.settings.capture:  # so that a mistyped name leaves no table behind
        if not capture.is_pattern:
            await describe(node.database, capture)
    await installer.apply(with_triggers=True)
    print(f"The tables in {node.state.name} are up to date.")
    return True


async def _is_usable(node: Node, capture: CaptureSettings) -> bool:
    try:
        await describe(node.database, capture)
    except SetupError as error:
        print(f"{capture.name} is left out: {error}", file=sys.stderr)
        return False
    return True
