"""Where a capture's live tracks begin, and how they and the ledger cover for each other."""

from dataclasses import replace
from datetime import datetime, timedelta

import structlog

from pcdc_async.api.errors import SetupError
from pcdc_async.mysql.failures import DENIED, DatabaseError
from pcdc_async.service.node import Capture, Node
from pcdc_async.source.source import ChangeSource
from pcdc_async.source.stamps import BEGINNING, Span
from pcdc_async.state.partitions import LIVE, Head, Track
from pcdc_async.state.range_lease import key_signature

log = structlog.get_logger()


async def record_origins(node: Node, capture: Capture) -> None:
    """At the start of a run. Each step can be repeated, and other nodes may be making it too."""
    settings, store, table = capture.settings, capture.store, capture.source.schema.table
    await store.register(table, replacing=not settings.compare)
    heads = await store.progress.heads()
    if settings.compare and LIVE not in heads and settings.start == "beginning":
        # If there is a ledger, the progress table was dropped.
        await store.ledger.load_again(unless_started=True)
    for track in {LIVE, *capture.live_sources} - heads.keys():
        start = settings.live_start if track == LIVE else "beginning"
        origin = await _head_at(node, capture, track, start)
        await store.progress.append([origin.origin()], after=None)
    if settings.compare:
        await follow_stamp(node, capture)
        await store.ledger.register()
        await store.ledger.follow_key(key_signature(table, settings))
    elif store.has_ledger:
        await _take_over_load(node, capture)


async def follow_stamp(node: Node, capture: Capture) -> None:
    """Under `compare`, move the live track to the stamp that the table has now, if any."""
    store, table = capture.store, capture.source.schema.table
    if await store.follows_another_stamp(table):
        await store.progress.abandon_stamps()
        await _jump(node, capture, "now")
        await store.register(table)


async def _take_over_load(node: Node, capture: Capture) -> None:
    """`compare` was turned off. The live track has left the older rows to the ledger's load."""
    try:
        is_loading = await capture.store.ledger.is_loading(skips_old_rows=False)
    except DatabaseError as error:
        if error.code not in DENIED:  # the ledger is that of another account's captures
            raise
        return
    if is_loading:
        log.warning("compare is off, so the load begins again", capture=capture.settings.name)
        await _jump(node, capture, "beginning")
        await capture.store.ledger.give_up_load()


async def _jump(node: Node, capture: Capture, to: str) -> None:
    progress = capture.store.progress
    while head := (await progress.heads()).get(LIVE):
        target = await _head_at(node, capture, LIVE, to)
        if await progress.append([replace(target, seq=head.seq + 1).origin()], after=head):
            return
    raise SetupError(f"{progress.name} was emptied: restart to begin anew")


async def _head_at(node: Node, capture: Capture, track: Track, start: str | datetime) -> Head:
    settings, schema = capture.settings, capture.source_of(track).schema
    now = await node.clock.read()
    if not schema.table.has_stamp:  # whatever stamp it gets, nothing was delivered by that
        return Head(track, 0, BEGINNING, "", now.utc, timedelta(0))
    if isinstance(start, datetime):
        origin = await node.clock.convert(start, settings.zone, schema.zone)
    elif start == "now":  # a write that is still to come may be stamped this early
        origin = now.local(schema.zone) - timedelta(seconds=settings.clock_skew)
        if settings.compare and node.barrier(settings).guarantee == "none":
            origin = await _after_newest_row(capture.source_of(track), origin)
    else:
        origin = BEGINNING
    stamp_type = schema.table.stamp_type
    origin = max(stamp_type.floor(origin), BEGINNING)
    return Head(track, 0, origin, str(stamp_type), now.utc, now.offset(schema.zone))


async def _after_newest_row(source: ChangeSource, latest: datetime) -> datetime:
    """A replica may have yet to apply rows that were stamped long ago."""
    stamp_type = source.schema.table.stamp_type
    dated = Span(stamp_type.lowest_bound, stamp_type.floor(latest))
    newest = await source.stamps.stamp(dated, backwards=True)
    return stamp_type.after(newest) if newest else stamp_type.lowest_bound
