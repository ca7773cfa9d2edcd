"""The one order in which commands check and set up a capture before they read a row."""

import asyncio
from collections.abc import Mapping, Sequence
from enum import Enum, auto

from pcdc_async.api.errors import SetupError
from pcdc_async.config import CaptureSettings
from pcdc_async.delivery.calls import Delivery, about
from pcdc_async.delivery.loading import load_deliveries
from pcdc_async.service.discovery import base_tables, require_database
from pcdc_async.service.identity import claim_state
from pcdc_async.service.node import Capture, Node
from pcdc_async.service.origins import record_origins
from pcdc_async.service.secret_columns import follow_secret_columns, refuse_unknown_secrets
from pcdc_async.source.checks import check_source
from pcdc_async.source.deletes import DeleteLog
from pcdc_async.source.matching import Found
from pcdc_async.source.source import Source
from pcdc_async.state.install import Installer


class Mode(Enum):
    RUN = auto()
    """Make or upgrade our tables, and record where each new capture starts."""
    CHECK = auto()
    """The same checks, with nothing changed."""
    ATTACH = auto()
    """Work on what a run has set up. This needs no commit barrier."""


async def start_patterns(
    node: Node, mode: Mode, entries: Sequence[CaptureSettings], found: Found
) -> None:
    """What all tables of a pattern share. A fault in it refuses the config, and not one table."""
    for entry in (entry for entry in entries if entry.is_pattern):
        await require_database(node, entry)
        await refuse_unknown_secrets(node, entry, found, may_store=False)
        example = entry.for_table("table").model_copy(update={"name": f"{entry.prefix}*"})
        if "existing_rows" in example.options:  # each real table makes that check for itself
            options = example.options | {"existing_rows": "use"}
            example = example.model_copy(update={"options": options})
        for delivery in load_deliveries([example]).values():
            await delivery.check()
    await set_up_patterns(node, mode, entries, found)


async def set_up_patterns(
    node: Node, mode: Mode, entries: Sequence[CaptureSettings], found: Found
) -> None:
    if patterns := [entry for entry in entries if entry.is_pattern]:
        await _check_server(node, patterns)
        await _install(node, Installer(node.state, patterns), mode)
    for entry in patterns if mode is Mode.RUN else ():
        await refuse_unknown_secrets(node, entry, found, may_store=True)
        if entry.start == "now":
            await node.store.controls.begin_pattern(entry, await base_tables(node, entry.database))


async def start(
    node: Node, mode: Mode, chosen: Sequence[CaptureSettings], deliveries: Mapping[str, Delivery]
) -> list[Capture]:
    """The database must be connected. For a matched table, `start_patterns` comes first.

    `deliveries` has the handlers by capture, or is empty for a command that calls none.
    """
    with_shared = mode is Mode.ATTACH or not all(settings.is_matched for settings in chosen)
    installer = Installer(node.state, chosen, with_shared)
    if mode is Mode.ATTACH and not await installer.is_installed():
        raise SetupError(
            "our tables are not set up yet: start the service, or run `pcdc-async init`"
        )

    opened = []
    for settings in chosen:
        delivery = deliveries.get(settings.name)
        settings = delivery.settings if delivery else settings
        with about(settings.name):
            json_as_text = bool(delivery and delivery.handler.json_as_text)
            source = await Source.open(node.database, settings, json_as_text)
            await check_source(source, settings)
            await follow_secret_columns(
                node.store.controls, settings, source.schema, mode is Mode.RUN
            )
        opened.append((settings, source))
    if not opened:
        return []
    if mode is not Mode.ATTACH:
        polled = [s for s, source in opened if source.schema.table.has_stamp or s.hard_deletes]
        await _check_server(node, [settings for settings in polled if not settings.is_matched])
    await asyncio.gather(*(deliveries[s.name].check() for s in chosen if s.name in deliveries))
    await _install(node, installer, mode)

    captures = []
    for settings, source in opened:
        store = await node.store.open(settings)
        delete_log = None if mode is Mode.CHECK else await DeleteLog.open(source, settings)
        captures.append(capture := Capture(settings, source, delete_log, store))
        await store.require_same_source(source.schema.table)
        if mode is Mode.RUN:
            await record_origins(node, capture)
        elif mode is Mode.ATTACH:
            await store.register(source.schema.table, replacing=not settings.compare)
    return captures


async def _install(node: Node, installer: Installer, mode: Mode) -> None:
    if mode is Mode.RUN:
        await installer.apply(with_triggers=False)
        await claim_state(node)
    elif mode is Mode.CHECK:
        await installer.validate()


async def _check_server(node: Node, polled: Sequence[CaptureSettings]) -> None:
    failovers = node.database.failovers if node.has_started else 0
    for barrier in dict.fromkeys(map(node.barrier, polled)):
        await barrier.prove()
    if node.replica_guard:
        await node.replica_guard.require_no_replica()
    # No failover is this quick, so connections are being spread.
    if node.database.failovers > failovers and not node.database.may_be_many:
        raise node.database.split_error()
