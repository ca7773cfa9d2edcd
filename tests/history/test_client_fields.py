"""What a client may set on its own item, also in a captured list."""

import asyncio
from datetime import timedelta

from pcdc_plugins.history.definitions.items import ago
from tests.history.rig import MATCHES, match, token

ANN, BOB = token(1), token(2)
OWNED = {"pidfield": "pid", "client_fields": ["fav", "note"]}


async def test_a_favourite_and_a_hidden_item_survive_captures(rig, model):
    api, feed = await rig.define(model, MATCHES, client_fields=["fav"]), await rig.feed()
    rows = [{"id": id} | match(1, 2) for id in (1, 2)]
    await feed(rows)
    await rig.store.refresh()
    marked = await api.ok("PATCH", "1/records/1", {"fav": True}, by=ANN)
    assert (await api("DELETE", "1/records/2", by=ANN)).status == 204
    assert [item["version"] for item in await api.items(by=ANN)] == [marked["version"]]

    await feed([row | {"mode": "league", "fav": False} for row in rows])
    assert await api.values(by=ANN) == [("1", {"mode": "league", "goals": 0, "fav": True})]
    assert await api.ids(by=BOB) == ["2", "1"]
    assert [await api.ids(by=caller, fav="true") for caller in (ANN, BOB)] == [["1"], []]
    assert (await api.ok("GET", "1/summary", by=ANN, field="goals"))["count"] == 1
    assert await api.ids(by=ANN, hidden="true") == ["2"]
    assert await api.ids(by=BOB, fav="false") == ["2", "1"]
    records = [await api("GET", f"1/records/{id}", by=ANN) for id in (1, 2)]
    assert records[0].json["record"]["fav"] is True and records[1].status == 404

    await api.ok("PATCH", "1/records/2", {"hidden": False}, by=ANN)
    await api.ok("PATCH", "1/records/1", {"record": {"fav": None}}, by=ANN)
    assert [values.get("fav") for _, values in await api.values(by=ANN)] == [False, None]


async def test_a_client_changes_nothing_else(rig):
    api, feed = await rig.define(OWNED, hid=10001), await rig.feed(10001)
    await feed([{"id": 1, "pid": 1, "score": 5}])
    await rig.store.refresh()
    for patch, caller, status in [
        ({"score": 9}, ANN, 403),
        ({"fav": True, "score": 9}, ANN, 403),
        ({"fav": True}, BOB, 403),
        ({"hidden": "yes"}, ANN, 400),
        ({"note": "x" * 20_000}, ANN, 413),
    ]:
        assert (await api("PATCH", "10001/records/1", patch, by=caller)).status == status
    assert (await api("DELETE", "10001/records/1", by=BOB)).status == 403
    assert (await api("PATCH", "10001/records/2", {"fav": True}, by=ANN)).status == 404
    assert await api.values(10001, pid=1) == [("1", {"score": 5})]
    await api.ok("DELETE", "10001/records/1", by=ANN)
    assert (await api.ok("GET", "10001/records/1"))["record"]["hidden"] is True


async def test_racing_marks_lose_nothing_and_if_match_has_one_winner(rig):
    apis = [await rig.define(OWNED), (await rig.open())[1]]
    version = (await apis[0].add(1, pid=1))["version"]

    def race(patch, **more):
        calls = (apis[n % 2]("PATCH", "1/records/1", patch(n), by=ANN, **more) for n in range(8))
        return asyncio.gather(*calls)

    answers = await race(lambda n: {"fav": n}, headers={"If-Match": str(version)})
    assert sorted(answer.status for answer in answers) == [200] + [412] * 7
    await race(lambda n: {"note": {str(n): n}})
    (item,) = await apis[0].items(pid=1)
    assert item["values"]["note"] == {str(n): n for n in range(8)}

    # The service edits the record and the mark in one call, by the version that it saw.
    seen = {"If-Match": str(item["version"])}
    await apis[0].ok("PATCH", "1/records/1", {"score": 1, "note": None}, headers=seen, pid=1)
    assert (await apis[0].values(pid=1))[0][1].keys() == {"score", "fav"}
    await apis[0].ok("DELETE", "1/records/1", pid=1)
    await apis[0].add(1, pid=1)
    assert await apis[0].values(pid=1) == [("1", {})]


async def test_a_mark_is_removed_only_long_after_its_item(rig):
    api, feed = await rig.define(OWNED), await rig.feed()
    storage, marks = rig.store.lists[1].storage, rig.mongo.history_1_marks
    await feed([{"id": id, "pid": 1} for id in (1, 2, 3)])
    for id in 1, 2, 3:
        await api.ok("PATCH", f"1/records/{id}", {"fav": True}, by=ANN)
    await feed(deleted=[{"id": 2}, {"id": 3}])
    await storage.clean_up()
    await feed([{"id": 2, "pid": 1}])
    assert (
        marks.update_many(
            {"orphaned": {"$exists": True}}, {"$set": {"orphaned": ago(timedelta(days=8))}}
        ).matched_count
        == 2
    )
    await storage.clean_up()
    assert marks.count_documents({}) == 2
    assert await api.ids(pid=1, fav="true") == ["2", "1"]
