"""Entities, and the array documents that other programs have written."""

import random
from datetime import timedelta

import pytest
from bson import Int64, ObjectId

from pcdc_plugins.history.definitions.items import Item, State, ago, now, time_of, tombstone
from pcdc_plugins.history.storage.models.array_document import Updates


def record(id, days, **fields):
    version, fields = now() - int(days * 86400 * 10**6), {"pid": 1} | fields
    return Item(id, "", version, State.LISTED, time_of(version), ("1",), id, fields, fields)


@pytest.mark.parametrize("daily", [False, True])
async def test_records_are_compressed_and_expire_apart_from_their_items(rig, daily):
    api = await rig.define(entity={"keepday": 3, "daily": daily})
    storage = rig.store.lists[1].storage
    for item in record("a", 3.01), record("b", 1, n=2), record("b", 2.9, n=1), record("c", 2):
        await storage.write([item])
    await api.ok("DELETE", "1/records/c")
    assert await api.ids(pid=1) == ["b", "a"]
    assert [(await api("GET", f"1/records/{id}")).status for id in "abc"] == [404, 200, 404]
    assert (await api.ok("GET", "1/records/b"))["record"]["n"] == 2
    for made in rig.mongo.list_collections(filter={"name": {"$regex": "^history_1"}}):
        assert "block_compressor=zstd" in str(made["options"])


async def test_a_day_of_records_is_dropped_whole(rig):
    await rig.define(keepday=3, entity={"daily": True})
    storage = rig.store.lists[1].storage
    await storage.write([record("a", 5), record("b", 2.9)])
    await storage.clean_up()
    days = {name for name in rig.mongo.list_collection_names() if "records" in name}
    assert days == {f"history_1_records_{ago(timedelta(days=n)):%Y%m%d}" for n in (0, 2.9)}


async def test_the_servers_expiry_follows_the_definition(rig):
    for keepday, hours in (1, 26), (2, 50), (0, None):
        await rig.define(keepday=keepday, entity=True)
        for name in "history_1", "history_1_records":
            index = rig.mongo[name].index_information().get("expire_s.t", {})
            assert index.get("expireAfterSeconds") == (hours and hours * 3600)


async def test_a_retry_completes_a_write_that_was_cut_off_after_the_record(rig):
    api = await rig.define(entity=True)
    entities = rig.store.lists[1].storage.entities
    await entities.write([record("a", 0)], {})
    assert not (await api.add("a", pid=1))["created"]
    assert await api.ids(pid=1) == ["a"]
    await entities.write([tombstone("a", "", now())], {})
    assert (await api("DELETE", "1/records/a")).status == 404
    assert await api.ids(pid=1) == []


async def test_existing_array_documents_are_read_and_carried_on(rig):
    ids = [ObjectId() for _ in range(4)]
    seconds = now() // 10**6
    times = [ago(timedelta(days=9)), ago(timedelta(hours=2)), seconds - 60, seconds * 1000]
    old = [
        {"_id": id, "_ts": ts, "score": ids.index(id)} for id, ts in zip(ids, times, strict=True)
    ]
    rig.mongo.old.create_index(["pid", "mpid"], unique=True)
    rig.mongo.old.insert_one({"pid": Int64(1), "mpid": "2", "arrayData": old[:3], "note": "kept"})
    rig.mongo.old.insert_one({"pid": 1, "mpid": 2, "arrayData": old[3:]})
    api = await rig.define(
        type="mongoarraymodel", keyfields=["pid", "mpid"], keepday=7, mongoCollection="old"
    )
    assert await api.items(pid=1, mpid=2) == [
        {"id": str(ids[n]), "version": 0, "values": {"score": n}} for n in (3, 2, 1)
    ]
    await api.add("new", pid=1, mpid=2, score=4)
    await api.ok("PATCH", f"1/records/{ids[2]}", {"score": 22})
    await api.ok("DELETE", f"1/records/{ids[3]}")
    assert [values["score"] for _, values in await api.values(pid=1, mpid=2)] == [4, 22, 1]
    (document,) = rig.mongo.old.find()
    assert document["note"] == "kept" and document["arrayData"][0]["_id"] == ids[1]


async def test_a_capture_replaces_and_deletes_old_items_by_idfield(rig):
    old = [{"_id": ObjectId(), "game": game, "score": 0} for game in (1, 2)]
    rig.mongo.history_1.insert_one({"pid": 1, "arrayData": old})
    api = await rig.define(type="mongoarraymodel", idfield="game", pidfield="pid")
    feed = await rig.feed()
    await feed([{"game": 1, "pid": 1, "score": 5}], key_columns=["game"])
    await feed(deleted=[{"game": 2}], key_columns=["game"])
    assert await api.values(pid=1) == [("1", {"score": 5})]


async def test_an_array_document_sheds_its_tombstones(rig):
    api = await rig.define(type="mongoarraymodel")
    await api.add("a", pid=1)
    await api.ok("DELETE", "1/records/a")
    for until, kept in (None, True), (ago(timedelta(seconds=1)), False):
        if until:
            rig.mongo.history_1.update_one({}, {"$set": {"_gone.until": until}})
        await rig.store.lists[1].storage.clean_up()
        assert bool(rig.mongo.history_1.find_one()["_gone"]) == kept


async def test_an_append_leaves_the_document_that_a_rewrite_would(rig, monkeypatch):
    for hid in 1, 2:
        await rig.define(hid=hid, type="mongoarraymodel", maxlength=4, keepday=1)
    dice, append, appended = random.Random(1), Updates.append, []

    def only_in_list_1(self, *arguments):
        appended.append(append(self, *arguments) if self.definition.hid == 1 else None)
        return appended[-1]

    monkeypatch.setattr(Updates, "append", only_in_list_1)
    for n in range(0, 200, 2):
        ids = {f"{n + dice.choice([0, 1, 1, 0, 1, -7]):04}" for _ in range(2)}
        items = [record(id, dice.choice([0] * 9 + [2])) for id in ids]
        items += [tombstone(f"{n + dice.choice([-3, 3]):04}", "", now(), ("1",))] * (n % 7 == 0)
        for hid in 1, 2:
            await rig.store.lists[hid].storage.write(items)
        first, second = (
            rig.mongo[f"history_{hid}"].find_one({}, {"_written": 0}) for hid in (1, 2)
        )
        for document in first, second:
            document["_gone"] = sorted(document["_gone"].get("ids", []))
        assert first == second
    assert sum(update is not None for update in appended) > 20
