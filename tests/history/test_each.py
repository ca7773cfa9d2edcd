"""One record in the lists of several players."""

import asyncio
import random

import pytest

from pcdc_async import Column, Rejected, SetupError
from pcdc_plugins.history.definitions.definition import Definition
from pcdc_plugins.history.definitions.items import now
from pcdc_plugins.history.definitions.redaction import Redaction
from tests.history.rig import MATCHES, USUAL, match, token


async def lists_of(api, *pids):
    return [await api.ids(pid=pid) for pid in pids]


async def test_the_life_of_a_shared_record(rig, model):
    api = await rig.define(model, MATCHES)
    first = await api.add("m", **match(1, 2, 3))
    assert await api.add("m", **match(4)) == first | {"created": False}
    assert await api.values(pid=3) == [("m", {"mode": "cup", "goals": 2})]
    records = rig.store.lists[1].storage.entities.database.history_1_records
    assert await records.count_documents({}) == 1
    for caller, status in (token(2), 200), (token(4), 403):
        assert (await api("GET", "1/records/m", by=caller)).status == status
    assert (await api.ok("GET", "1/records/m"))["record"] == match(1, 2, 3)

    seen = {"If-Match": str(first["version"])}
    await api.ok("PATCH", "1/records/m", match(3, 4, mode="league"), headers=seen)
    assert (await api("PATCH", "1/records/m", match(1), headers=seen)).status == 412
    assert await lists_of(api, 1, 2, 4) == [[], [], ["m"]]
    assert await api.values(pid=3) == [("m", {"mode": "league", "goals": 0})]
    assert (await api("GET", "1/records/m", by=token(2))).status == 403

    for method, path in ("POST", ""), ("PATCH", "/m"), ("DELETE", "/m"):
        body = {"id": "m", "record": match(3)}
        assert (await api(method, f"1/records{path}", body, by=token(3))).status == 403
    for patch, cause in ({"goals": 5}, "whole array"), ({"players": None}, "no array"):
        assert cause in (await api("PATCH", "1/records/m", patch)).json["error"]
    await api.ok("DELETE", "1/records/m")
    assert await lists_of(api, 3, 4) == [[], []]
    assert (await api("GET", "1/records/m")).status == 404
    assert (await api.add("m", **match(1)))["created"]
    assert await lists_of(api, 1, 3) == [["m"], []]


async def test_lists_are_exact_under_repeats_and_any_order(rig, model):
    api = await rig.define(model, MATCHES)
    feeds, dice = [await rig.feed() for _ in range(2)], random.Random(1)
    table, changes, start = {}, [], now()
    for version in range(80):
        id = dice.randrange(8)
        row = {"id": id} | match(*dice.sample(range(5), dice.randrange(4)), mode=version)
        table[id] = row if dice.random() < 0.85 else None
        batch = {"rows": [row]} if table[id] else {"deleted": [{"id": id}]}
        changes += [batch | {"version": start + version}] * dice.choice([1, 1, 2])
    dice.shuffle(changes)
    for at in range(0, len(changes), 6):
        await asyncio.gather(*(dice.choice(feeds)(**batch) for batch in changes[at : at + 6]))
    for pid in range(5):
        assert await api.values(pid=pid) == [
            (str(id), {"mode": row["mode"], "goals": player["goals"]})
            for id, row in sorted(table.items(), reverse=True)
            for player in (row["players"] if row else ())
            if player["pid"] == pid
        ]


async def test_a_delete_finds_the_items_after_the_whole_record_has_expired(rig):
    api = await rig.define(MATCHES, timefield="played", entity={"keepday": 1})
    feed = await rig.feed()
    await feed([{"id": 1} | match(1, 2, played="2020-01-01")])
    rig.mongo.history_1_records.delete_many({})
    assert (await api("GET", "1/records/1")).status == 404
    await feed([{"id": 1} | match(2, 3, played="2020-01-01")])
    assert await lists_of(api, 1, 2, 3) == [[], ["1"], ["1"]]
    rig.mongo.history_1_records.delete_many({})
    await feed(deleted=[{"id": 1}])
    assert await lists_of(api, 2, 3) == [[], []]


async def test_a_retry_completes_a_write_that_was_cut_off(rig, monkeypatch):
    api = await rig.define(MATCHES)

    async def fail(*_):
        raise TimeoutError

    for method, path, body, status, ids in [
        ("POST", "1/records", {"id": "m", "record": match(1, 2)}, 200, ["m"]),
        ("DELETE", "1/records/m", None, 404, []),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(rig.store.lists[1].storage.model, "write", fail)
            assert (await api(method, path, body)).status == 503
        assert (await api(method, path, body)).status == status
        assert await lists_of(api, 1, 2) == [ids, ids]


async def test_transforms_and_the_whitelist_see_each_element(rig):
    api = await rig.define(
        each="all",
        transform={"all": "teams[].players[]", "pid": "id", "won": "team == winner"},
        whitelist=[{"key": "won", "values": [True]}],
        valuefields=["won"],
    )
    teams = [
        {"players": [{"id": n, "team": team} for n in ns]} for team, ns in enumerate([[1], [2]])
    ]
    await api.add("m", teams=teams, winner=1)
    assert await api.values(pid=2) == [("m", {"won": True})]
    await api.ok("PATCH", "1/records/m", {"winner": 0})
    assert await lists_of(api, 1, 2) == [["m"], []]


async def test_an_array_as_a_key_is_refused_with_advice_that_works(rig):
    api = await rig.define()
    answer = await api("POST", "1/records", {"id": 1, "record": {"pid": [1, 2]}})
    assert answer.status == 400 and '"each": "pid"' in answer.json["error"]
    await rig.define(hid=2, each="pid")
    await api.add(1, 2, pid=[1, 2])
    assert await api.ids(2, pid=2) == ["1"]


async def test_a_record_with_one_bad_element_stores_nothing(rig):
    api = await rig.define(MATCHES)
    for record, cause in [
        (match(1, None), "element 1 of each: the key field pid is missing"),
        (match(1, 2, "1"), "element 2 of each: an earlier element has the same key"),
        (match(*range(1001)), "1000 elements"),
        (match(*range(20), mode="x" * 500_000), "items pass the limit"),
        (match(players="1,2"), "must give an array"),
        (match(players=None), "finds no array"),
    ]:
        answer = await api("POST", "1/records", {"id": 1, "record": record})
        assert answer.status in (400, 413) and cause in answer.json["error"]
    assert not any(rig.mongo[f"history_1{end}"].find_one() for end in ("", "_records", "_members"))


async def test_a_captured_row_that_turns_bad_leaves_all_its_lists(rig):
    api, feed = await rig.define(MATCHES), await rig.feed()
    await feed([{"id": 1} | match(1, 2), {"id": 2} | match(players=None)])
    with pytest.raises(Rejected, match="element 1"):
        await feed([{"id": 1} | match(1, None)])
    assert await lists_of(api, 1, 2) == [[], []]
    with pytest.raises(SetupError, match="needs the field players"):
        await feed([{"id": 1}], columns=[Column("id", "int")])


@pytest.mark.parametrize("old", ["mongoarraymodel", "redismodel"])
async def test_a_double_run_moves_shared_records_and_marks(rig, place, step, old):
    api = await rig.define(place(old), MATCHES, client_fields=["fav"])
    await rig.define(hid=2, valuefields=MATCHES["valuefields"])
    for id in "abc":
        await api.add(id, **match(1, 2))
    await api.ok("PATCH", "1/records/a", {"fav": True}, by=token(1))
    await step("start", "2")
    await api.ok("DELETE", "1/records/b", by=token(1))
    assert await step("backfill", None) == 0
    before = [await api.items(pid=pid) for pid in (1, 2)]
    await step("switch", False)
    await step("finish")
    assert rig.store.lists[1].definition.type == "mongosinglemodel"
    assert [await api.items(pid=pid) for pid in (1, 2)] == before
    await api.ok("PATCH", "1/records/c", match(1))
    assert await lists_of(api, 1, 2) == [["c", "a"], ["b", "a"]]


@pytest.mark.parametrize(
    ("each", "record", "rest"),
    [
        ("pid", {"pid": [7, 17], "score": [7, 3]}, {"pid": [17], "score": [7, 3]}),
        ("a[*].{pid: @}", {"score": [7], "a": [1, "7"]}, {"score": [7], "a": [1]}),
        ("t[].p[]", {"t": [{"p": [{"pid": 7}], "n": 1}]}, {"t": [{"p": [], "n": 1}]}),
        ("t.*.p[]", {"t": {"red": {"p": [{"pid": 7}]}}}, {"t": {"red": {"p": []}}}),
        ("[home, away]", {"home": {"pid": 7}, "away": {"pid": 1}}, None),
    ],
)
def test_an_owner_is_taken_out_of_a_record_where_that_is_possible(each, record, rest):
    assert Redaction(Definition(**USUAL, each=each, pidfield="pid"), record, "7").record == rest
