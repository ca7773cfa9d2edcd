"""Many lists at once, filters, ranges, groups, and the order of pages."""

import base64
import json

import pytest

from tests.history.rig import token

GAMES = {"pidfield": "pid", "valuefields": ["mode", "won", "at"], "sortfield": "at"}


async def add_games(api, pid, count):
    records = [
        {"id": n, "record": {"pid": pid, "at": n, "mode": "ab"[n % 2], "won": n % 3 == 0}}
        for n in range(count)
    ]
    await api.ok("POST", "1/records", records)


async def ask(api, pids, **more):
    body = {"keys": [{"pid": pid} for pid in pids], "limit": 2}
    return await api("POST", "1/query", body, **more)


def ids_in(answer):
    return [[item["id"] for item in one["items"]] for one in answer.json["lists"]]


async def test_many_lists_come_in_the_order_of_their_keys(rig, model):
    api = await rig.define(model, GAMES, maxlength=3)
    for pid in range(1, 5):
        await add_games(api, pid, pid)
    answer = await ask(api, [4, 99, "1", 4, *range(100, 295), 2])
    assert ids_in(answer)[-1] == ["1", "0"]
    assert ids_in(answer)[:5] == [["3", "2"], [], ["0"], ["3", "2"], []]
    assert [one["key"] for one in answer.json["lists"][1:3]] == [{"pid": 99}, {"pid": "1"}]
    whole = await api.ok("POST", "1/query", {"keys": [{"pid": 4}], "limit": 1000})
    assert whole["lists"][0]["items"] == await api.items(pid=4)


@pytest.mark.parametrize("type", ["mongosinglemodel", "mongoarraymodel"])
async def test_many_lists_take_two_calls_and_skip_hidden_items(rig, type):
    api = await rig.define(GAMES, type=type, client_fields=["fav"])
    for pid in range(50):
        await add_games(api, pid, 20)
    await api.ok("DELETE", "1/records/19", by=token(0))
    await rig.store._periodic.cancel()
    rig.mongo.command("profile", 2)
    assert ids_in(await ask(api, range(200)))[:2] == [["18", "17"], ["19", "18"]]
    rig.mongo.command("profile", 0)
    assert rig.mongo.system.profile.count_documents({"ns": {"$regex": "history_1"}}) == 2
    for id in range(2, 19):
        await api.ok("DELETE", f"1/records/{id}", by=token(0))
    assert ids_in(await ask(api, [0])) == [["1", "0"]]


async def test_only_a_list_that_is_readable_by_clients_shows_friends(rig):
    api, ann = await rig.define(GAMES), token(1)
    await add_games(api, 2, 1)
    assert (await ask(api, [1], by=ann)).status == 200
    assert (await ask(api, [1, 2], by=ann)).status == 403
    await rig.define(GAMES, readable_by="clients")
    assert ids_in(await ask(api, [1, 2], by=ann)) == [[], ["0"]]
    assert (await api.ids(by=ann), await api.ids(by=ann, pid=2)) == ([], ["0"])
    assert (await api.ok("GET", "1/summary", by=ann, pid=2, field="at"))["count"] == 1
    await rig.define(GAMES, readable_by="clients", client_fields=["fav"])
    assert (await api("GET", "1", by=ann, pid=2, hidden="true")).status == 403
    for method in "GET", "PATCH", "DELETE":
        assert (await api(method, "1/records/0", {}, by=ann, pid=2)).status == 403
    await rig.define(hid=10002, readable_by="clients")
    assert await api.ids(10002, by=ann, pid=2) == []
    assert (await api("POST", "10002/records", {"record": {"pid": 1}}, by=ann)).status == 403


async def test_a_bad_query_is_refused_with_its_cause(rig):
    api = await rig.define(GAMES)
    for body, cause in [
        ([], "must be an object"),
        ({"keys": [{"pid": 1}] * 201}, "200"),
        ({"keys": [{"pid": 1}] * 200, "limit": 101}, "20000 items"),
        ({"keys": [{"pid": 1}], "limit": 0}, "limit"),
        ({"keys": [{"pid": 1}, {}]}, "key 1: the key field pid is missing"),
        ({"keys": [{"pid": {"$gt": ""}}]}, "a number or some text"),
        ({"keys": [{"pid": 1, "mode": "a"}]}, "mode is not a key field"),
    ]:
        answer = await api("POST", "1/query", body)
        assert answer.status == 400 and cause in answer.json["error"], answer.text
    assert await api.ok("POST", "1/query", {"keys": []}) == {"lists": []}


async def test_filters_ranges_and_groups_narrow_the_list(rig, model):
    api = await rig.define(model, GAMES, maxlength=40)
    await add_games(api, 1, 50)
    for query, wanted in [
        ({"mode": "a"}, range(48, 9, -2)),
        ({"mode": "b", "won": "true"}, range(45, 9, -6)),
        ({"won": "True", "at": "12.0"}, [12]),
        ({"from": 20, "to": "23"}, range(23, 19, -1)),
        ({"to": 12.5, "values.mode": "a"}, [12, 10]),
        ({"mode": '{"$ne": 1}'}, []),
    ]:
        wanted = [str(n) for n in wanted]
        assert await api.ids(pid=1, limit=3, **query) == wanted
        assert await api.ids(pid=1, limit=3, order="asc", **query) == wanted[::-1]
        assert (await api.ok("GET", "1/summary", pid=1, field="at", **query))["count"] == len(
            wanted
        )
    rates = await api.ok("GET", "1/summary", pid=1, field="won", group_by="mode", **{"from": 42})
    assert (rates["count"], rates["sum"]) == (8, 3)
    assert [(g["value"], g["count"], g["mean"]) for g in rates["groups"]] == [
        ("a", 4, 0.5),
        ("b", 4, 0.25),
    ]


async def test_a_bad_filter_is_refused_with_its_cause(rig):
    api = await rig.define(GAMES)
    await rig.define(hid=2)
    for path, cause in [
        ("1?pid=1&colour=red", "colour is not a key field or a value field"),
        ("1?pid=1&from=2026-01-01T00:00:00+02:00", "%2B"),
        ("2?pid=1&from=1", "sortfield"),
        ("1/summary?pid=1&field=won&group_by=colour", "group_by must be one of"),
    ]:
        answer = await api("GET", path)
        assert answer.status == 400 and cause in answer.json["error"], answer.text


async def test_a_key_field_keeps_a_name_that_is_now_an_option(rig):
    api = await rig.define(keyfields=["from", "to"])
    await api.add(1, **{"from": "a", "to": "b"})
    assert await api.ids(**{"from": "a", "to": "b"}) == ["1"]


async def test_whole_numbers_in_text_sort_by_value(rig, model):
    api = await rig.define(model, sortfield="at")
    values = [-5, "-4", 9, "10", 1741312000, "1741319999", 1741320000.5]
    for id, at in reversed(list(enumerate(values))):
        await api.add(id, pid=1, at=at)
    assert await api.ids(pid=1, order="asc") == [str(id) for id in range(len(values))]


@pytest.mark.parametrize("maxlength", [0, 13])
async def test_pages_lose_no_item_whose_order_equals_another(rig, model, maxlength):
    api = await rig.define(model, sortfield="at", maxlength=maxlength)
    ids = [f"88.{n}" for n in range(1, 11)] + [f"{'x' * 200}{n}" for n in range(4)]
    await api.ok("POST", "1/records", [{"id": id, "record": {"pid": 1, "at": 1}} for id in ids])
    whole = await api.ids(pid=1, limit=100)
    assert len(whole) == (maxlength or 14)
    for limit in 1, 2, 3:
        assert await api.ids(pid=1, limit=limit) == whole
        assert await api.ids(pid=1, limit=limit, order="asc") == whole[::-1]


async def test_the_cursor_of_an_older_release_still_works(rig):
    api = await rig.define(GAMES)
    await add_games(api, 1, 3)
    cursor = (await api.ok("GET", "1", pid=1, limit=2))["next"]
    order, _ = json.loads(base64.urlsafe_b64decode(cursor + "=="))
    old = base64.urlsafe_b64encode(json.dumps(order).encode()).decode().rstrip("=")
    assert await api.ids(pid=1, after=old) == ["0"]
    assert await api.ids(pid=1, after=old, order="asc") == ["2"]


async def test_a_primary_key_of_digits_in_text_still_sorts_as_text(rig, model):
    api, feed = await rig.define(model, maxlength=2), await rig.feed()
    for id in "1001", "1002", "1003", "99":
        await feed([{"id": id, "pid": 1}])
    assert await api.ids(pid=1) == ["99", "1003"]


async def test_an_open_end_of_a_range_takes_in_no_other_type(rig):
    api = await rig.define(sortfield="at")
    for id, at in enumerate([None, "text", 5, "2026-01-01"]):
        await api.add(id, pid=1, at=at)
    assert await api.ids(pid=1, to=10) == await api.ids(pid=1, **{"from": 1}) == ["2"]
