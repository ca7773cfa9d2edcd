"""Writes captured rows to lists."""

import asyncio
import contextlib
import itertools
import secrets
from collections.abc import Sequence
from datetime import timedelta
from functools import cache, partial

import msgspec
import structlog

from pcdc_async import Batch, Rejected, SetupError, json_lines
from pcdc_async.toolkit import Shared, SharedCheck
from pcdc_plugins.history.definitions import items
from pcdc_plugins.history.definitions.definition import Definition
from pcdc_plugins.history.definitions.elements import shared_item
from pcdc_plugins.history.definitions.items import MAX_WRITE_AGE, Item, ago, time_of
from pcdc_plugins.history.definitions.values import (
    Record,
    check,
    order_of,
    pack,
    sort_order,
    text_of,
)
from pcdc_plugins.history.errors import DATABASE_FAILURES, Refused, Unavailable
from pcdc_plugins.history.live.live_list import LiveList
from pcdc_plugins.history.live.store import Store
from pcdc_plugins.history.settings import Settings
from pcdc_plugins.history.storage.list_storage import ListStorage
from pcdc_plugins.history.supervisor import Supervisor

_CLAIM_DURATION = timedelta(seconds=30)

log = structlog.get_logger()


class _Change(msgspec.Struct, gc=False):
    key: Record
    row: Record | None


_decode = msgspec.json.Decoder(_Change).decode_lines


class Feed:
    def __init__(self, settings: Settings, hids: Sequence[int | str]) -> None:
        self.settings, self.hids = settings, hids
        self._exits = contextlib.AsyncExitStack()
        self._has_claimed = False
        self._id = secrets.token_hex(8)
        # The JSON form hides the URLs, which are secrets.
        urls = settings.mongo_url, *settings.clusters.values()
        key = Feed, settings.model_dump_json(), urls
        self._store = Shared(key, partial(Store, settings))
        self._check = SharedCheck((key, tuple(hids)))

    async def check(self) -> None:
        await self._check.run(self._probe)

    async def _probe(self) -> None:
        store = Store(self.settings)
        try:
            for hid in self.hids:
                async with asyncio.timeout(self.settings.timeout):
                    ListStorage((await store.catalog.entry(hid)).definition, store.clusters)
        except (Unavailable, TimeoutError) as error:
            log.warning("cannot reach MongoDB yet", reason=str(error) or "it did not answer")
        finally:
            await store.clusters.close()

    async def start(self) -> None:
        self.store = await self._exits.enter_async_context(self._store.borrowed())
        self._exits.push_async_callback(self._claim, timedelta())
        await self._claim(_CLAIM_DURATION)
        supervisor = Supervisor()
        self._exits.push_async_callback(supervisor.cancel)
        delays = itertools.repeat(_CLAIM_DURATION.total_seconds() / 3)
        supervisor.repeat("renew the claim", partial(self._claim, _CLAIM_DURATION), delays)

    async def stop(self) -> None:
        await self._exits.aclose()

    async def write(self, batch: Batch) -> None:
        if time_of(batch.version) < ago(MAX_WRITE_AGE):
            raise TimeoutError(
                "the batch is over an hour old, and could undo a delete: it must be read again. "
                "If this goes on, compare the clocks of this host and of MySQL"
            )
        # A row has the same JSON form here as in every other handler.
        changes = _decode(json_lines(batch))
        refusal = None
        lists = await self._lists()
        if not self._has_claimed:  # MongoDB was down when the handler started.
            await self._claim(_CLAIM_DURATION)
        for live in lists:
            try:
                await _write(live, batch, changes)
            except Refused as error:  # The other lists may still accept the row.
                refusal = f"list {live.entry.definition.hid}: {error}"
        if refusal:
            raise Rejected(refusal)

    async def _lists(self) -> list[LiveList]:
        try:
            return [await self.store.get(hid) for hid in self.hids]
        except Refused as error:
            raise SetupError(f"{error}: see pcdc-history define and list") from None

    async def _claim(self, span: timedelta) -> None:
        """Mark the lists as being captured for `span`."""
        with contextlib.suppress(*DATABASE_FAILURES):
            async with asyncio.timeout(self.settings.timeout):
                for live in await self._lists():
                    await self.store.catalog.claim(live.entry.definition.hid, self._id, ago(-span))
                self._has_claimed = True


async def _write(live: LiveList, batch: Batch, changes: Sequence[_Change]) -> None:
    definition = live.definition
    _check_columns(definition, batch)
    new_items, refusal = [], None
    for row, change in zip(batch.rows, changes, strict=False):
        fields: Record = change.row or {}
        try:
            fields = items.record_fields(definition, fields)
            new_items.append(_item_for_row(live, batch, row, change, fields))
        except Refused as error:
            refusal = error
            # The row's previous state is out of date, so we remove its item.
            with contextlib.suppress(Refused):
                new_items.append(
                    items.tombstone(_item_id(definition, change, fields), "", batch.version)
                )
    for change in changes[len(batch.rows) :]:
        try:
            new_items.append(_tombstone_for(definition, batch, change))
        except Refused:
            # A key that cannot be an id, such as a long text, never had an item to delete.
            if definition.idfield:
                raise
    await live.write(new_items)
    if refusal:
        raise refusal


def _item_for_row(
    live: LiveList, batch: Batch, row: Record, change: _Change, fields: Record
) -> Item:
    definition, record = live.definition, change.row or {}
    if definition.entity:
        check(record)
    id, version = _item_id(definition, change, fields), batch.version
    # We sort by the row's own values if we can. In JSON, a TIME would sort as text.
    order = order_of(*[row[name] for name in batch.key_columns])
    if definition.each:
        item = shared_item(definition, record, id=id, order=order, version=version)
    else:
        if name := definition.sortfield:
            order = sort_order(row.get(definition.source_column(name), fields.get(name))) + order
        item = items.make_item(definition, record, fields, id=id, order=order, version=version)
    live.check_keys(item)
    return item


def _tombstone_for(definition: Definition, batch: Batch, change: _Change) -> Item:
    fields = change.row or change.key
    with contextlib.suppress(Refused):
        fields = items.record_fields(definition, fields)
    if definition.idfield and change.row is None and fields.get(definition.idfield) is None:
        raise SetupError(
            f"list {definition.hid}: a hard delete tells only the key "
            f"({', '.join(batch.key_columns)}), which does not give {definition.idfield}: "
            "use a list without idfield, name that column in key_columns, or delete softly"
        )
    # Given only a primary key, a transform could compute a wrong key from its default values.
    key = items.key_if_any(definition, fields) if change.row and not definition.each else None
    return items.tombstone(_item_id(definition, change, fields), "", batch.version, key)


def _item_id(definition: Definition, change: _Change, fields: Record) -> str:
    if definition.idfield:
        return items.id_text(fields.get(definition.idfield), definition.idfield)
    parts = [text_of(value) or "" for value in change.key.values()]
    return items.id_text(parts[0] if len(parts) == 1 else pack(parts), "the row's key")


def _check_columns(definition: Definition, batch: Batch) -> None:
    """Catch a misspelt field. It would make every row a dead letter, or leave the list empty."""
    if not (batch.columns and batch.rows):
        return
    known = {"", *(column.name for column in batch.columns)}
    needed, wanted = definition.structural, set(definition.kept) - set(definition.client_fields)
    if definition.each:  # Any other field may be one of the elements.
        needed, wanted = [definition.idfield, *definition.each_inputs[:1]], set()
    if absent := set(map(definition.source_column, needed)) - known:
        raise SetupError(
            f"list {definition.hid} needs the field {min(absent)}, which is not a captured column "
            f"of {batch.table}: fix the definition, or the capture's columns"
        )
    for name in set(map(definition.source_column, wanted)) - known:
        _warn_once(definition.hid, name, batch.table)


@cache
def _warn_once(hid: int, field: str, table: str) -> None:
    log.warning("items will lack a field that is no column", hid=hid, field=field, table=table)
