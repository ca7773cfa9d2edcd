"""A 2xx means that the write is listed and durable. A 4xx means that nothing was stored."""

import asyncio
import contextlib
import uuid
from datetime import timedelta
from types import SimpleNamespace

import pymongo
import pytest
import redis

from pcdc_plugins.history.definitions.items import Lookup, ago
from pcdc_plugins.history.ingest.recorder import Recorder
from tests.history.rig import QuickMongoServer, Rig
from tests.support.proxy import Proxy
from tests.support.valkey import ValkeyServer
from tests.support.waiting import eventually

LARGE = "x" * 10**6


@contextlib.contextmanager
def replica_set(arbiter):
    """A primary and a secondary. With an arbiter, MongoDB's default is not to wait for them."""
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(QuickMongoServer("--replSet=set")) for _ in range(2 + arbiter)
        ]
        roles = {}, {"priority": 0}, {"arbiterOnly": True}
        members = [
            {"_id": n, "host": f"127.0.0.1:{server.port}"} | roles[n]
            for n, server in enumerate(servers)
        ]
        primary, secondary = (
            stack.enter_context(pymongo.MongoClient(server.url(), directConnection=True))
            for server in servers[:2]
        )
        primary.admin.command("replSetInitiate", {"_id": "set", "members": members})
        yield SimpleNamespace(url=servers[0].url, primary=primary, secondary=secondary)


@pytest.mark.slow
@pytest.mark.parametrize("arbiter", [False, True])
async def test_a_repeated_write_is_not_acknowledged_until_a_majority_has_it(tmp_path, arbiter):
    kinds = [{}, {"entity": True}, {"type": "mongoarraymodel"}, {"each": "pid"}]
    with replica_set(arbiter) as servers:
        await eventually(lambda: servers.secondary.admin.command("hello")["secondary"], timeout=60)
        await eventually(lambda: servers.primary.is_primary, timeout=60)
        async with Rig(servers, tmp_path) as rig:
            calls = []
            for hid, kind in enumerate(kinds):
                api, record = await rig.define(kind, hid=hid), {"pid": [1] if hid == 3 else 1}
                await api.add("old", hid, **record)
                calls += [
                    ("POST", f"{hid}/records", {"id": "new", "record": record}),
                    ("DELETE", f"{hid}/records/old"),
                ]
            rig.configure(timeout=1)
            hasty = (await rig.open())[1]
            servers.secondary.admin.command("fsync", lock=True)  # It stops replicating.
            try:
                for _ in range(3):
                    answers = await asyncio.gather(*(hasty(*call) for call in calls))
                    assert {answer.status for answer in answers} == {503}
            finally:
                servers.secondary.admin.command("fsyncUnlock")
            for call in calls:
                assert (await api(*call)).status in (200, 201, 204, 404)
            for hid in range(len(kinds)):
                assert await api.ids(hid, pid=1) == ["new"]


@pytest.mark.parametrize(
    "more",
    [{"entity": True}, *(pytest.param(m, marks=pytest.mark.slow) for m in ({}, {"each": "to"}))],
)
async def test_a_full_array_refuses_a_whole_request_and_only_that(rig, more):
    api = await rig.define(more, type="mongoarraymodel")

    def new(id, pid, score):
        return {"id": id, "record": {"pid": pid, "score": score, "to": [{}]}}

    for id in range(15):
        await api.ok("POST", "1/records", new(id, 1, LARGE))
    seen = {"If-Match": str((await api.ok("POST", "1/records", new("edited", 2, 0)))["version"])}
    for _ in range(2):
        answer = await api("POST", "1/records", [new("small", 3, 0), new("large", 1, LARGE)])
        assert answer.status == 413
    for id in "small", "large":
        assert (await api("GET", f"1/records/{id}")).status == 404

    # Requests that arrive together are committed as one group.
    answers = await asyncio.gather(
        api("POST", "1/records", new("first", 1, 0)),
        api("PATCH", "1/records/edited", {"score": 1}, headers=seen),
        api("POST", "1/records", new("small", 3, 0)),
        api("POST", "1/records", new("large", 1, LARGE)),
    )
    assert [answer.status for answer in answers] == [201, 200, 201, 413]
    assert await api.ids(pid=3) == ["small"]


async def test_a_refusal_late_in_a_group_does_not_repeat_the_steps_before_it(rig):
    api = await rig.define(type="mongoarraymodel")
    for id in range(15):
        await api.add(id, pid=1, score=LARGE)
    version = (await api.add("a", pid=1))["version"]
    recorder = Recorder(rig.store.lists[1], 60, rig.store.supervisor)
    edited, refused = await asyncio.gather(
        recorder.edit(Lookup("a", ""), {"score": 1}, version.__eq__),
        recorder.edit(Lookup("a", ""), {"score": LARGE}, lambda _: True),
        return_exceptions=True,
    )
    assert refused.status == 413
    assert (await api.ok("GET", "1/records/a"))["version"] == edited.version


@pytest.mark.slow
@pytest.mark.parametrize("type", ["mongosinglemodel", "mongosinglemodel on 8.0"])
async def test_a_year_of_day_collections_takes_a_full_request(rig, place, type):
    api = await rig.define(place(type), keepday=365, entity={"daily": True})
    database = rig.store.lists[1].storage.entities.database
    for day in range(1, 130):
        await database.create_collection(f"history_1_records_{ago(timedelta(days=day)):%Y%m%d}")
    await api.add("one", pid=1)
    assert (await api.ok("GET", "1/records/one"))["record"] == {"pid": 1}
    records = [{"id": str(uuid.uuid4()) * 4, "record": {"pid": 1}} for _ in range(1000)]
    assert [(await api("POST", "1/records", records)).status for _ in range(2)] == [201, 200]


async def test_a_patch_that_would_be_dropped_is_refused(rig):
    api = await rig.define(transform={"twice": "sum([score, score])"}, valuefields=["twice"])
    await api.add(1, pid=1, score=1)
    for patch in {"colour": "red"}, {"twice": 5}:
        answer = await api("PATCH", "1/records/1", patch)
        assert answer.status == 400 and f"change to {min(patch)}" in answer.text
    record = (await api.ok("GET", "1/records/1"))["record"]
    await api.ok("PATCH", "1/records/1", record | {"score": 2, "colour": None})
    assert await api.values(pid=1) == [("1", {"twice": 4})]


async def test_an_edit_after_the_entity_has_expired_keeps_derived_fields(rig, model):
    transform = {"hero": "hero[0]", "club": "team.club"}
    api = await rig.define(model, transform=transform, valuefields=[*transform, "fav"], entity=True)
    await api.add(1, pid=1, hero=["ann", "bob"], team={"club": "reds"}, moves=[1])
    await rig.store.lists[1].storage.entities.database.history_1_records.delete_many({})
    for patch in {"fav": 1}, {"fav": 2}, {"team": {"coach": "eve"}}, {"fav": 3}:
        await api.ok("PATCH", "1/records/1", patch)
    assert await api.values(pid=1) == [("1", {"hero": "ann", "club": "reds", "fav": 3})]
    assert "expired" in (await api("PATCH", "1/records/1", {"moves": []})).json["error"]
    await api.ok("PATCH", "1/records/1", {"hero": ["eve"]})
    assert (await api.values(pid=1))[0][1]["hero"] == "eve"


async def test_what_is_written_can_be_read(rig, model):
    api = await rig.define(model, entity=True)
    odd = {"a.b": {"$gt": "$pid", "": [{"$ref": "x", "$id": 1}, {"$ref": "#/y"}]}, "$date": 1}
    made = await api.ok("POST", "1/records", {"record": {"pid": "{$ace}", "score": odd}})
    assert await api.values(pid="{$ace}") == [(made["id"], {"score": odd})]
    await api.ok("PATCH", f"1/records/{made['id']}", {"score": {"$date": None, "$set": {"c.d": 2}}})
    record = (await api.ok("GET", f"1/records/{made['id']}"))["record"]
    assert record["score"] == {"a.b": odd["a.b"], "$set": {"c.d": 2}}
    again = await api.ok("POST", "1/records", {"record": {"pid": "{$ace}"}})
    assert await api.ids(pid="{$ace}") == [again["id"], made["id"]]
    assert (await api("POST", "1/records", {"record": {"pid": '{"$ne": 1}'}})).status == 400


async def test_a_demoted_redis_is_left_for_the_new_primary(rig, valkey):
    with ValkeyServer() as old, redis.Redis.from_url(old.url) as demoted:
        on_redis, name = rig.on_redis(valkey), await rig.enter_async_context(Proxy(old.port))
        rig.configure(clusters={"legacy": f"redis://127.0.0.1:{name.port}"})
        api = await rig.define(on_redis)
        await asyncio.gather(*(api.ids(pid=1) for _ in range(8)))
        demoted.replicaof("127.0.0.1", valkey.port)
        assert (await api("POST", "1/records", {"id": 1, "record": {"pid": 1}})).status == 503
        assert (await api.ok("GET", "/healthz"))["status"] == "degraded"
        name.target = valkey.port

        async def written():
            return (await api("POST", "1/records", {"id": 1, "record": {"pid": 1}})).status == 201

        await eventually(written)
        assert await api.ok("GET", "/healthz") == {"status": "ok"}
