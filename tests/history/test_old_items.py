"""Lists that another program wrote, whose items hold only what they show."""

import json
from datetime import datetime

import pytest
from bson import ObjectId

from tests.history.rig import USUAL


@pytest.mark.parametrize("entity", [False, True])
async def test_an_edit_keeps_what_it_cannot_work_out_again(rig, entity):
    api = await rig.define(
        type="mongoarraymodel",
        valuefields=["note", "total"],
        whitelist=[{"key": "rank", "values": [1]}, {"key": "mode", "values": ["duel"]}],
        transform={"total": "sum([score, bonus])", "mode": "game.mode"},
        entity=entity,
    )
    id = ObjectId()
    entry = {"_id": id, "_ts": datetime.now(), "total": 9}
    rig.mongo.history_1.insert_one({"pid": 1, "arrayData": [entry]})
    for patch, values in [
        ({"note": "a"}, [{"note": "a", "total": 9}]),
        ({"note": "b"}, [{"note": "b", "total": 9}]),
        ({"score": 1, "bonus": 2}, [{"note": "b", "total": 3}]),
        ({"rank": 2}, []),
    ]:
        await api.ok("PATCH", f"1/records/{id}", patch)
        assert [item["values"] for item in await api.items(pid=1)] == values


async def test_a_redis_key_that_is_no_list_is_named_as_the_cause(rig, valkey):
    api = await rig.define(rig.on_redis(valkey), keypattern="fav:{pid}")
    rig.redis.set("fav:1", "theirs")
    answer = await api("POST", "1/records", {"id": 1, "record": {"pid": 1}})
    assert answer.status == 503 and "keypattern" in answer.json["error"]
    assert rig.redis.get("fav:1") == b"theirs"


def entries(count, **fields):
    """Oldest first, and spelled as we would not spell them."""
    return [
        json.dumps(fields | {"at": 1_741_312_000 + n, "_id": 5}, indent=1) for n in range(count)
    ]


@pytest.mark.parametrize("newest", ["first", "last"])
async def test_no_entry_of_an_old_redis_list_is_changed_or_lost(rig, valkey, step, newest):
    shape = {"valuefields": ["at"], "maxlength": 4, "pidfield": "pid"}
    api = await rig.define(rig.on_redis(valkey), shape, keypattern="m:{pid}", newest=newest)
    push, old = rig.redis.lpush if newest == "first" else rig.redis.rpush, entries(5, id=7)
    old += [old[-1]]
    push("m:1", "no json", *old)
    rig.redis.expire("m:1", 5000)
    before = await api.items(pid=1)
    assert [item["values"]["at"] % 10 for item in before] == [4, 4, 3, 2]

    await api.add("new", pid=1)
    await api.ok("DELETE", f"1/records/{before[1]['id']}", pid=1)
    after = await api.items(pid=1)
    assert after[0]["id"] == "new" and after[1:3] == [before[0], before[2]]
    stored = [text.decode() for text in rig.redis.lrange("m:1", 0, -1)]
    assert (stored if newest == "last" else stored[::-1])[:-1] == ["no json", *old[:-1]]
    assert 4000 < rig.redis.ttl("m:1") <= 5000

    await rig.define(shape, hid=2)
    await step("start", "2")
    assert await step("backfill", None) == 0
    assert await api.items(2, pid=1) == after
    assert rig.mongo.history_2.count_documents({"s.k": "1"}) == 6


async def test_old_array_entries_that_share_an_id_are_all_kept(rig):
    api = await rig.define(type="mongoarraymodel", idfield="game")
    old = [{"_id": ObjectId(), "game": 7, "score": n} for n in range(3)]
    rig.mongo.history_1.insert_one({"pid": 1, "arrayData": old})
    assert not (await api.add(7, pid=1, game=7))["created"]
    await api.add(8, pid=1, game=8, score=3)
    assert [values["score"] for _, values in await api.values(pid=1)] == [3, 2, 1, 0]
    await api.ok("DELETE", f"1/records/{old[1]['_id']}")
    assert [values["score"] for _, values in await api.values(pid=1)] == [3, 2, 0]


async def test_check_and_define_report_on_old_data_and_change_none(rig, valkey):
    definition = USUAL | rig.on_redis(valkey) | {"keypattern": "m:{pid}", "maxlength": 4}
    file = rig.directory / "lists.json"
    file.write_text(json.dumps(definition))
    assert "no data of another program" in await rig.run_here("check", file)
    rig.redis.lpush("m:1", *(json.dumps({"at": 1_741_312_000 + n}) for n in range(3)))
    assert "3 entries" in await rig.run_here("check", file)
    assert rig.mongo.list_collection_names() == []

    rig.redis.rpush("m:2", *entries(5, id=7), "no json")
    rig.redis.lpush("m:3", *entries(1, id=7))
    rig.redis.expire("m:3", 5000)
    before = {key: rig.redis.dump(key) for key in rig.redis.scan_iter()}
    for output in await rig.run_here("check", file, code=1), await rig.run_here("define", file):
        for finding in (
            "'pid=2': entries beyond maxlength",
            'set "newest": "last"',
            "'pid=2': entries share an id",
            "also occurs under another key",
            "no JSON objects",
            "'pid=3': the Redis key expires",
        ):
            assert finding in output
    assert {key: rig.redis.dump(key) for key in rig.redis.scan_iter()} == before


async def test_a_repair_leaves_the_old_entries_that_were_never_copied(rig, valkey, step):
    api = await rig.define(rig.on_redis(valkey), keypattern="m:{pid}", maxlength=2)
    await rig.define(hid=2, maxlength=2)
    rig.redis.lpush("m:1", *(json.dumps({"id": n}) for n in range(10)))
    for name, *arguments in ("start", "2"), ("backfill", None), ("switch", False):
        await step(name, *arguments)
    for id in 9, 8, 7:
        await api.ok("DELETE", f"1/records/{id}")
    assert await step("compare", True) == 0
    assert rig.redis.llen("m:1") == 7
