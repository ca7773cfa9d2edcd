"""The handlers of the routes that write. Their docstrings appear in the OpenAPI document."""

from aiohttp import web

from pcdc_plugins.history.definitions.definition import HIDDEN
from pcdc_plugins.history.definitions.items import Item, now, owners_of, tombstone
from pcdc_plugins.history.definitions.values import Record, check
from pcdc_plugins.history.errors import Refused
from pcdc_plugins.history.http import schemas
from pcdc_plugins.history.http.call import Call, ListCall, reply
from pcdc_plugins.history.ingest import marking
from pcdc_plugins.history.ingest.erasing import erase
from pcdc_plugins.history.ingest.recorder import Precondition, check_precondition

MAX_RECORDS = 1000
MAX_ITEMS = 20_000


async def create_records(request: Call) -> web.Response:
    """Add a record, or a list of them. A repeated id changes nothing."""
    call = await request.open_list()
    definition, several = call.definition, isinstance(request.body, list)
    named = call.key_fields().get(definition.pidfield)
    if refusal := call.refusal_to_write():
        raise refusal
    if several and len(request.body) > MAX_RECORDS:
        raise Refused(f"a request holds more than the limit of {MAX_RECORDS} records", 413)
    recorder, items, parts = request.recorder_for(call.live), [], 0
    for position, body in enumerate(request.body if several else [request.body]):
        try:
            new = _new_record(body)
            item = recorder.item(new.id, new.record)
            if named is not None and named not in owners_of(definition, item):
                call.check_owner(None)
                raise Refused(f"{definition.pidfield} differs between the query and the record")
        except Refused as error:
            raise (
                Refused(f"record {position}: {error}", error.status) if several else error
            ) from None
        items.append(item)
        if (parts := parts + len(item.parts or ())) > MAX_ITEMS:
            raise Refused(f"the records make more than the limit of {MAX_ITEMS} items", 413)
    steps = await recorder.create(items)
    results = [{"id": s.lookup.id, "version": s.version, "created": s.changed} for s in steps]
    status = 201 if any(step.changed for step in steps) else 200
    if several:
        return reply({"items": results}, status)
    return reply(results[0], status, steps[0].version)


def _new_record(body: object) -> schemas.NewRecord:
    if not isinstance(body, dict):
        raise Refused('expected an object with "id" and "record"')
    return schemas.parse(schemas.NewRecord, body)


async def edit_record(request: Call) -> web.Response:
    """Change some fields of a record. In a list with client_fields, a client changes only these."""
    call = await request.open_list()
    definition, live, patch = call.definition, call.live, _patch(request.body)
    call.key_fields()
    marked = marking.marked_fields(definition, patch)
    rest = {name: value for name, value in patch.items() if name not in marked}
    if rest and call.client is not None and definition.client_fields:
        raise Refused(f"a client may change only {', '.join(definition.client_fields)}", 403)
    edits_record = bool(rest) or not definition.client_fields
    if edits_record and (refusal := call.refusal_to_write()):
        raise refusal
    # We find the item before the recorder does, so that a slow search delays no other write.
    item, owner = await call.item(for_write=True)
    if marked and owner is None:
        raise Refused(
            f"{min(marked)} belongs to one owner: name it, as in ?{definition.pidfield}=1"
        )
    matches, version = _if_match(call.request), item.version
    if edits_record:
        mark = await marking.stored_mark(live, item, owner)
        if marked and owner is not None:
            marking.next_mark(live, item, owner, mark, marked)  # If it refuses, nothing is stored.
        recorder = request.recorder_for(live)
        step = await recorder.edit(item.lookup, rest, _with_mark(matches, mark))
        matches, version = _any_version, step.version
    if owner is not None and (marked or not edits_record):
        version = await marking.mark(live, item, owner, marked, matches)
    return reply({"id": item.id, "version": version}, version=version)


def _patch(body: object) -> Record:
    if not isinstance(body, dict):
        raise Refused("the body must be an object of the fields to change")
    if "record" in body and body.keys() <= {"id", "version", "record"}:
        body = _new_record({"record": body["record"]}).record
    check(body)
    return body


async def delete_record(request: Call) -> web.Response:
    """Delete a record. A client that may only change client_fields hides its own item instead."""
    call = await request.open_list()
    lookup, matches = call.lookups()[0], _if_match(call.request)
    if refusal := call.refusal_to_write():
        if call.client is None or not call.definition.client_fields:
            raise refusal
        item, _ = await call.item()
        await marking.mark(call.live, item, call.client, {HIDDEN: True}, matches)
        return web.Response(status=204)
    try:
        await _delete(request, call, matches)
    except Refused as error:
        if error.status == 404 and call.live.storage.model.capped and not call.definition.each:
            # The follower may still store an item that the leader has evicted, and could list it
            # again later.
            gone = tombstone(lookup.id, lookup.owner, now(), lookup.key)
            await call.live.write_to_follower(call.live.storage, [gone])
        raise
    return web.Response(status=204)


async def _delete(request: Call, call: ListCall, matches: Precondition) -> None:
    item, owner = await call.item(for_write=True)
    mark = await marking.stored_mark(call.live, item, owner)
    check_precondition(matches, marking.shown_version(item, mark))
    await marking.remove_marks(call.live, item)  # A retry could not find them after the delete.
    await request.recorder_for(call.live).delete(item.lookup, _with_mark(matches, mark))


def _if_match(request: web.Request) -> Precondition:
    given = ",".join(request.headers.getall("If-Match", ["*"])).split(",")
    tags = {tag.strip().removeprefix("W/").strip('"') for tag in given}
    return lambda version: "*" in tags or str(version) in tags


def _with_mark(matches: Precondition, mark: Item | None) -> Precondition:
    """A caller has seen the version of the item or of its mark, whichever is higher."""
    if mark is None or mark.record is None:
        return matches
    return lambda version: matches(max(version, mark.version))


def _any_version(version: int) -> bool:
    return True


async def erase_owner(request: Call) -> web.Response:
    """Remove an owner's items and records from every list that has a pidfield."""
    if request.caller.client is not None or request.caller.lists is not None:
        raise Refused("erasing an owner needs a service token for all lists", 403)
    erasures = await erase(request.store, request.request.match_info["pid"])
    names = "items", "records", "shared_records"
    lists = [
        {"hid": erasure.storage.definition.hid} | {name: getattr(erasure, name) for name in names}
        for erasure in erasures
    ]
    return reply({name: sum(one[name] for one in lists) for name in names} | {"lists": lists})
