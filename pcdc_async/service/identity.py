"""Keeping up to date what the state knows of its source."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

import structlog

from pcdc_async.api.errors import SetupError
from pcdc_async.mysql.failures import DatabaseError
from pcdc_async.runtime.pacing import wait_for
from pcdc_async.runtime.tasks import in_background
from pcdc_async.service.discovery import discover
from pcdc_async.service.node import Node
from pcdc_async.state.identity.guard import SourceGuard
from pcdc_async.state.server import StateServer

log = structlog.get_logger()

_FIRST_PAUSE, _LONGEST_PAUSE = 10.0, 600.0
"""The pauses grow, since a new database soon has other rows than at our start."""
_SECONDS_AT_A_STOP = 2.0


async def record_source(node: Node, state: StateServer | None = None, anew: bool = False) -> None:
    """Store that the node's state, or else `state`, belongs to the configured source.

    Our tables must exist there. It refuses state of another source, unless `anew` is set.
    """
    if not (state or node.state).source:
        guard = SourceGuard(node.database, state) if state else node.guard
        await guard.record((await discover(node, node.settings)).captures, anew)


async def claim_state(node: Node) -> None:
    """Call this before any progress is stored. Of two first starts, one then sees the other."""
    if not node.guard.has_recorded:
        await record_source(node)


@contextlib.asynccontextmanager
async def recording_source(node: Node) -> AsyncIterator[None]:
    """Record it now and then while the body runs, and once more if that ends cleanly."""
    async with in_background(_keep_recording(node)):
        yield
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_SECONDS_AT_A_STOP):
            await _try_to_record(node)


async def _keep_recording(node: Node) -> None:
    pause = _FIRST_PAUSE
    while not node.state.source:
        await wait_for(node.guard.has_news, pause)
        pause = min(4 * pause, _LONGEST_PAUSE) if await _try_to_record(node) else _FIRST_PAUSE


async def _try_to_record(node: Node) -> bool:
    node.guard.has_news.clear()
    try:
        await record_source(node)
    except (DatabaseError, SetupError) as error:
        if not (isinstance(error, DatabaseError) and error.transient):  # the captures report those
            log.warning("cannot record which source the state belongs to", reason=str(error))
        return False
    return True
