"""Lists that another program wrote, whose items hold only what they show."""

from datetime import datetime

import pytest
from bson import ObjectId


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
