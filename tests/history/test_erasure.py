"""DELETE /v1/owners/{pid}."""

import asyncio
import contextlib
import itertools
from datetime import timedelta
from functools import partial

import pytest

from pcdc_plugins.history.definitions.items import Item, State, ago, now, time_of
from tests.history.rig import MATCHES, match, token

SECRET = "only-hers"


def stored_text(rig, request):
    """All that the databases of this test hold."""
    texts = [str(list(rig.mongo[name].find())) for name in rig.mongo.list_collection_names()]
    if "legacy" in rig.settings["clusters"]:
        for key in rig.redis.scan_iter():
            is_list = rig.redis.type(key) == b"list"
            texts.append(str(rig.redis.lrange(key, 0, -1) if is_list else rig.redis.get(key)))
    if "sql" in rig.settings["clusters"]:
        texts.append(str(request.getfixturevalue("db")("SELECT * FROM history_1")))
    return "".join(texts)


@contextlib.asynccontextmanager
async def held_back(shadow):
    """Writes for the follower wait in their queue until the block ends."""
    work, ended = shadow._work, asyncio.Event()

    async def late():
        await ended.wait()
        await work()

    shadow._work = late
    yield
    ended.set()
    await shadow._worker


@pytest.mark.parametrize("keyfields", [["pid"], ["mode", "pid"]])
async def test_nothing_of_the_owner_remains(rig, request, model, keyfields):
    api = await rig.define(
        model,
        keyfields=keyfields,
        pidfield="pid",
        maxlength=2,
        whitelist=[{"key": "rank", "values": [1]}],
        client_fields=["note"],
        entity=True,
    )
    await rig.define(hid=2)
    await api.add(1, 2, pid="a*")
    feed, her, late = await rig.feed(), "a*", now()
    rows = [{"id": n, "pid": her, "mode": "m", "rank": n < 4, "score": SECRET} for n in range(5)]
    rows += [{"id": pid, "pid": pid, "mode": her, "rank": 1} for pid in ("a", "ab", "a*:", "a*\n")]
    await feed(rows)
    await api.ok("PATCH", "1/records/3", {"note": SECRET, "hidden": True}, by=token(her))

    counts = await api.ok("DELETE", f"/v1/owners/{her}")
    items = 2 if rig.store.lists[1].storage.model.capped else 4
    each = {"items": items, "records": 5, "shared_records": 0}
    assert counts == each | {"lists": [{"hid": 1} | each]}
    await feed(rows, version=late)
    assert SECRET not in stored_text(rig, request)
    assert (await api("GET", "1/records/4")).status == 404
    for row in rows[5:]:
        assert await api.ids(**{name: row[name] for name in keyfields}) == [row["id"]]
    assert await api.ids(2, pid=her) == ["1"]
    assert (await api.ok("DELETE", f"/v1/owners/{her}"))["items"] == 0


async def test_a_shared_record_stays_for_the_others_without_the_owner(rig, request, model):
    api = await rig.define(model, MATCHES, valuefields=["players"], client_fields=["fav"])
    both = match(7, 2)
    both["players"][0]["name"] = SECRET
    await api.add("both", **both)
    await api.add("alone", **match(7, mode=SECRET))
    await api.ok("PATCH", "1/records/both", {"fav": True}, by=token(2))
    counts = await api.ok("DELETE", "/v1/owners/7")
    assert (counts["items"], counts["records"], counts["shared_records"]) == (2, 1, 1)
    assert SECRET not in stored_text(rig, request)
    assert await api.ids(pid=7) == []
    assert await api.values(pid=2) == [("both", {"players": both["players"][1:], "fav": True})]
    assert (await api.ok("GET", "1/records/both"))["record"]["players"] == both["players"][1:]
    assert (await api("GET", "1/records/both", by=token(7))).status == 403
    assert (await api("GET", "1/records/alone")).status == 404


async def test_a_shared_record_that_cannot_lose_the_owner_goes_and_its_items_stay(rig, request):
    api = await rig.define(each="[home, away]", pidfield="pid", valuefields=["score", "home"])
    await api.add("m", home={"pid": SECRET}, away={"pid": 2, "score": 3})
    assert (await api.ok("DELETE", f"/v1/owners/{SECRET}"))["records"] == 1
    assert (await api("GET", "1/records/m")).status == 404
    assert await api.values(pid=2) == [("m", {"score": 3})]
    rig.mongo.history_1.delete_many({"s.x": {"$exists": True}})
    assert SECRET not in stored_text(rig, request)
    await api.ok("DELETE", "1/records/m")
    assert await api.ids(pid=2) == []


async def test_every_day_s_collection_is_cleared_also_of_deleted_records(rig, request):
    api = await rig.define(pidfield="pid", entity={"daily": True, "keepday": 9})

    def record(id, pid, days):
        version, fields = now() - days * 86400 * 10**6, {"pid": pid}
        whole = fields | {"note": SECRET if pid == 7 else ""}
        return Item(id, "", version, State.LISTED, time_of(version), (str(pid),), id, fields, whole)

    for item in [("a", 7, 5), ("a", 7, 2), ("b", 7, 3), ("moved", 7, 4), ("moved", 2, 1)]:
        await rig.store.lists[1].storage.write([record(*item)])
    await api.ok("DELETE", "1/records/b")
    assert (await api.ok("DELETE", "/v1/owners/7"))["records"] == 1
    assert SECRET not in stored_text(rig, request)
    assert (await api.ok("GET", "1/records/moved"))["record"]["pid"] == 2


async def test_old_data_and_both_sides_of_a_double_run_are_cleared(rig, request, valkey, step):
    owned = {"pidfield": "pid"}
    api = await rig.define(rig.on_redis(valkey), owned, keypattern="old:{pid}")
    await rig.define(owned, hid=2, type="mongoarraymodel")
    rig.redis.lpush("old:7", f'{{"score": "{SECRET}"}}', SECRET)
    rig.mongo.history_2.insert_one({"pid": 7, "arrayData": [], "email": SECRET})
    await step("start", "2")
    await step("backfill", None)

    async with held_back(rig.store.lists[1].shadow):
        await api.add("queued", pid=7, score=SECRET)
        counts = await api.ok("DELETE", "/v1/owners/7")
    assert [(one["hid"], one["items"]) for one in counts["lists"]] == [(1, 2), (2, 1)]
    assert SECRET not in stored_text(rig, request)

    rig.mongo.history_2.update_many({}, {"$set": {"_gone.until": ago(timedelta(seconds=1))}})
    await rig.store.lists[2].storage.clean_up()
    assert rig.mongo.history_2.count_documents({}) == 0


async def test_a_list_that_this_process_cannot_reach_fails_the_erasure(rig):
    api = await rig.define(pidfield="pid")
    stored = rig.mongo.definitions.find_one()
    rig.mongo.definitions.insert_one(stored | {"_id": 2, "hid": 2, "mongoCluster": "elsewhere"})
    answer = await api("DELETE", "/v1/owners/7")
    assert answer.status == 503 and "may remain in list 2" in answer.text


@pytest.mark.parametrize("failing_write", range(1, 5))
async def test_a_second_erasure_finishes_one_that_was_cut_off(rig, request, failing_write):
    api, both = await rig.define(MATCHES, valuefields=["players"]), match(7, 2)
    both["players"][0]["name"] = SECRET
    await api.add("m", **both)
    storage, count = rig.store.lists[1].storage, itertools.count(1)

    async def write(real, *arguments):
        if next(count) == failing_write:
            raise TimeoutError
        return await real(*arguments)

    for part in storage.model, storage.entities, storage.members:
        part.write = partial(write, part.write)
    assert [(await api("DELETE", "/v1/owners/7")).status for _ in range(2)] == [503, 200]
    assert SECRET not in stored_text(rig, request)
    assert await api.values(pid=2) == [("m", {"players": both["players"][1:]})]
    await api.ok("GET", "1/records/m", by=token(2))
    await api.ok("DELETE", "1/records/m")
    assert await api.ids(pid=2) == []


async def test_a_captured_change_to_a_shared_record_that_is_under_way_wins(rig):
    api, feed = await rig.define(MATCHES), await rig.feed()
    await feed([{"id": id} | match(7, 2, mvp=SECRET) for id in (1, 2)])
    read_at = now()
    await api.ok("DELETE", "/v1/owners/7")
    await feed([{"id": 1} | match(2)], deleted=[{"id": 2}], version=read_at)
    assert await api.ids(pid=2) == ["1"]
    assert "mvp" not in (await api.ok("GET", "1/records/1"))["record"]


async def test_a_record_with_no_elements_belongs_to_the_owner_that_it_names(rig, request):
    api = await rig.define(each="heroes", keyfields=["pid", "hero"], pidfield="pid")
    for id, heroes in enumerate([[], [{"hero": "x"}]]):
        await api.add(id, pid=7, heroes=heroes, email=SECRET)
        await api.ok("GET", f"1/records/{id}", by=token(7))
    assert (await api.ok("DELETE", "/v1/owners/7"))["records"] == 2
    assert SECRET not in stored_text(rig, request)


async def test_a_document_that_another_program_added_later_is_cleared(rig, request):
    api = await rig.define(type="mongoarraymodel", pidfield="pid")
    await api.add("a", pid=7)
    rig.mongo.history_1.insert_one({"pid": "7", "arrayData": [{"_id": "z", "score": SECRET}]})
    assert (await api.ok("DELETE", "/v1/owners/7"))["items"] == 2
    assert SECRET not in stored_text(rig, request)


@pytest.mark.parametrize("sides", [["home"], ["home", "away"]])
async def test_a_queued_write_brings_no_shared_record_back(rig, request, step, sides):
    api = await rig.define(each=f"[{', '.join(sides)}]", pidfield="pid")
    await rig.define(hid=2, type="mongoarraymodel")
    await step("start", "2")
    async with held_back(rig.store.lists[1].shadow):
        await api.add("m", home={"pid": 7, "name": SECRET}, away={"pid": 2})
        await api.ok("DELETE", "/v1/owners/7")
    assert SECRET not in stored_text(rig, request)
    assert await step("compare", False) == 0


async def test_the_results_of_the_other_players_do_not_change(rig, request, model):
    transform = {
        "pid": "who.id",
        "red": "sum(players[?team == 'red'].goals)",
        "blue_mean": "floor(avg(players[?team == 'blue'].goals))",
        "result": "goals == max(players[*].goals) && 'best' || 'other'",
        "names": "join(' ', players[*].who.name)",
    }
    shape = MATCHES | {"transform": transform, "valuefields": list(transform)[1:]}
    api = await rig.define(model, shape)
    players = [
        {"who": {"id": pid, "name": name}, "team": team, "goals": goals}
        for pid, name, team, goals in [
            (1, f"{SECRET} 1", "red", 3),
            (2, "bob", "red", 1),
            (3, f"{SECRET} 3", "blue", 1),
        ]
    ]
    await api.add("m", **match(players=players))
    # The stored record does not fit this definition.
    await rig.define(model, shape, timefield="ended", whitelist=[{"key": "mode", "values": [1]}])
    for pid in 1, 3:
        assert (await api.ok("DELETE", f"/v1/owners/{pid}"))["shared_records"] == 1
    values = {"red": 4, "blue_mean": 1, "result": "other", "names": "bob"}
    assert await api.values(pid=2) == [("m", values)]
    assert (await api.ok("GET", "1/records/m"))["record"]["players"] == players[1:2]
    assert SECRET not in stored_text(rig, request)
