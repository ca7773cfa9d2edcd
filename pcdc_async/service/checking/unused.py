"""Finding state and triggers that no capture of this config uses."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from pcdc_async.config import CaptureSettings
from pcdc_async.mysql.failures import DENIED, DatabaseError
from pcdc_async.mysql.queries import query
from pcdc_async.mysql.text import quote
from pcdc_async.service.node import Node
from pcdc_async.source.matching import Found
from pcdc_async.source.triggers import notes_table, trigger_names
from pcdc_async.state.inventory import Installed, Inventory

_DROPPED = (
    "the table was dropped or renamed, or may no longer be read. Its copy is kept. "
    "`pcdc-async remove NAME` forgets the capture"
)
_UNUSED = (
    "no capture of this config uses this state. Unless another config does, "
    "`pcdc-async remove NAME` takes it away"
)
_UNUSED_TRIGGERS = (
    "no capture of this config uses this state and these triggers, whose notes grow for ever. "
    "Unless another config does, `pcdc-async remove NAME` takes them away"
)
_SWITCHED_OFF = (
    "hard_deletes is off, but its triggers or their table are still there, and notes grow for "
    "ever. Unless another config uses them, `pcdc-async remove NAME` takes them away. It takes "
    "the progress too, so the capture then loads anew"
)
_RUN_ELSEWHERE = "this config has no such capture, but another process runs it: leave its state"
_WITHOUT_STATE = "these triggers are ours, but their capture's state is gone: drop them"
_OF_STATE_ON_SOURCE = (
    "these triggers belong to state on the source, which this config does not use, and their notes "
    "grow for ever. Unless another config uses them, run `pcdc-async remove NAME` without [state]"
)


@dataclass(frozen=True, slots=True)
class Unused:
    name: str
    words: str
    parts: Sequence[str] = ()
    """Its triggers, and the table of their notes."""


async def find_unused(node: Node, found: Found) -> list[Unused]:
    dropped = {skipped.capture for skipped in found.skipped if skipped.is_dropped}
    try:
        inventory = await Inventory.read(node.store)
    except DatabaseError as error:
        if error.code not in DENIED:  # the captures' own checks name the grant
            raise
        return [Unused(name, _DROPPED) for name in sorted(dropped)]
    configured = {settings.name: settings for settings in found.captures}
    others = {name: each for name, each in inventory.captures.items() if name not in configured}
    others = await _without_aliases(node, others, inventory, found.captures)
    running: dict[str, str] = {}
    with contextlib.suppress(DatabaseError):  # the server may have no named locks
        running = await node.presence.running(others)

    unused = []
    for name, installed in inventory.captures.items():
        parts = [*installed.triggers, *filter(None, [installed.notes])]
        if name in running:
            unused.append(Unused(name, _RUN_ELSEWHERE))
        elif name in dropped:
            unused.append(Unused(name, _DROPPED, parts))
        elif name in others:
            unused.append(Unused(name, _UNUSED_TRIGGERS if parts else _UNUSED, parts))
        elif parts and name in configured and not configured[name].hard_deletes:
            unused.append(Unused(name, _SWITCHED_OFF, parts))
    return unused + await _triggers_without_state(node, inventory, found.captures)


async def _without_aliases(
    node: Node,
    others: dict[str, Installed],
    inventory: Inventory,
    captures: Sequence[CaptureSettings],
) -> dict[str, Installed]:
    """Until a capture has run, the inventory guesses its name from those of its tables, which may
    be shortened or in lower case."""
    state, used = node.state, set()
    for settings in captures if others else ():
        if settings.name not in inventory.captures:
            progress = (await node.store.open(settings)).progress.name
            notes = notes_table(node.database.settings.state_database, settings.name)
            used |= {state.fold(progress), state.fold(notes.sql)}
    return {
        name: each
        for name, each in others.items()
        if used.isdisjoint(state.fold(table) for table in (each.progress, each.notes) if table)
    }


async def _triggers_without_state(
    node: Node, inventory: Inventory, captures: Sequence[CaptureSettings]
) -> list[Unused]:
    """Those that write to another database belong to another deployment."""
    schema = node.database.settings.state_database
    any_notes = notes_table(schema, "").sql.removesuffix("`")
    known = {trigger for each in inventory.captures.values() for trigger in each.triggers}
    wanted = {name for c in captures if c.hard_deletes for name in trigger_names(schema, c.name)}
    words = _WITHOUT_STATE if node.state.source else _OF_STATE_ON_SOURCE
    return [
        Unused(quote(database, name), words)
        for database, name, body in await node.database.rows("polls", query("our_triggers"))
        if any_notes in body and name not in wanted and quote(database, name) not in known
    ]
