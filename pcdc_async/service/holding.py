"""How a command stops captures on all nodes."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Collection

from pcdc_async.api.errors import SetupError
from pcdc_async.mysql.failures import DatabaseError
from pcdc_async.service.node import Node
from pcdc_async.source.matching import listed
from pcdc_async.state.controls import Control
from pcdc_async.state.install import Installer

_TO_STOP_HANDLERS = 20.0


async def pause(node: Node, names: Collection[str]) -> None:
    """Returns once no node runs them."""
    await Installer(node.state, []).apply(with_triggers=False)
    await node.store.controls.set_mode(names, "paused")
    give_up = time.monotonic() + node.settings.drain_timeout + _TO_STOP_HANDLERS
    while running := await node.presence.running(names):
        if time.monotonic() > give_up:
            raise SetupError(
                f"a process ({min(running.values())}) still runs "
                f"{listed(running)}. It may be frozen, run with --once, or be of a release that "
                "cannot pause: stop it, and try again"
            )
        await asyncio.sleep(0.1)


@contextlib.asynccontextmanager
async def paused(node: Node, names: Collection[str]) -> AsyncIterator[list[str]]:
    """Afterwards, those that were running start again from their stored state.

    Gives their names. A name that is taken out of that list is left as the body has set it.
    """
    controls = await node.store.controls.read()
    running = [name for name in names if controls.get(name, Control()).mode == "running"]
    try:
        await pause(node, running)
        yield running
    except BaseException:
        with contextlib.suppress(DatabaseError, SetupError):  # the first error is the one to show
            await node.store.controls.set_mode(running, "running", restart=True)
        raise
    await node.store.controls.set_mode(running, "running", restart=True)
