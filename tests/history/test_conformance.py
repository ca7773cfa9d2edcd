"""What every model does, and where they differ. docs/history-reference.md has the results."""

import asyncio
import itertools
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pcdc_plugins.history.definitions.items import Item, Lookup, State, now, time_of, tombstone
from pcdc_plugins.history.storage.models.base import Query
from tests.support.waiting import eventually

CAPPED = {"mongoarraymodel", "redismodel"}
WINS = {"whitelist": [{"key": "rank", "values": [1]}], "sortfield": "at"}
GROWING = ["insert", "insert", "edit", "rise"]
SHRINKING = ["soft delete", "hard delete", "rank", "fall"]
HOUR = 3600 * 10**6


@st.composite
def histories(draw, kinds):
    """The final table, and its changes as (version, kind, row): shuffled, and some repeated."""
    table, changes = {}, []
    small = st.integers(0, 9)
    for version in range(draw(st.integers(5, 40))):
        kind, id = draw(st.sampled_from(kinds)), draw(st.integers(0, 13))
        row = table.get(id)
        if row is None:
            # An id that comes back keeps its key, unless keys may move.
            pid = draw(st.integers(0, 1)) if "move" in kinds else id % 2
            kind, row = "insert", {"id": id, "pid": pid, "rank": 1, "at": draw(small)}
        row = table[id] = row | {"score": version}
        if kind in ("rise", "fall"):
            row["at"] += draw(small) * (1 if kind == "rise" else -1)
        elif kind == "rank":
            row["rank"] = 3 - row["rank"]
        elif kind == "move":
            row["pid"] = 1 - row["pid"]
        elif kind.endswith("delete"):
            del table[id]
        changes.append((version, kind, row))
    repeats = draw(st.lists(st.sampled_from(changes), max_size=len(changes) // 2))
    return table, draw(st.permutations(changes + repeats))


@pytest.fixture(params=[8, pytest.param(25, marks=pytest.mark.slow)])
def examples(request):
    """How many random histories a test plays."""
    return request.param


async def for_random_histories(rig, examples, kinds, check):
    """Calls `check(got, true)` with the list of each key, and all the rows that belong in it."""
    feed, loop, offsets = await rig.feed(), asyncio.get_running_loop(), itertools.count(100, 100)

    async def deliver(change, offset, start):
        version, kind, row = change
        row = row | {"id": row["id"] + offset, "pid": row["pid"] + offset}
        gone = {"soft delete": [row], "hard delete": [{"id": row["id"]}]}.get(kind, [])
        await feed([] if gone else [row], deleted=gone, version=start + version)

    async def play(table, changes):
        offset, start = next(offsets), now()
        for at in range(0, len(changes), 4):  # calls overlap, as the daemon's do
            await asyncio.gather(*(deliver(c, offset, start) for c in changes[at : at + 4]))
        for pid in 0, 1:
            rows = [row for row in table.values() if row["pid"] == pid and row["rank"] == 1]
            rows.sort(key=lambda row: (row["at"], row["id"]), reverse=True)
            true = [(str(row["id"] + offset), {"score": row["score"]}) for row in rows]
            check(await rig.api.values(pid=pid + offset), true)

    @settings(max_examples=examples, database=None)
    @given(histories(kinds))
    def run(history):
        asyncio.run_coroutine_threadsafe(play(*history), loop).result()

    await asyncio.to_thread(run)


def every_kind(model):
    return GROWING + SHRINKING + ([] if model["type"] == "mongoarraymodel" else ["move"])


async def test_exact_under_repeats_any_order_and_edits(rig, model, examples):
    def check(got, true):
        assert got == true[:3]

    await rig.define(model, WINS, maxlength=3)
    await for_random_histories(rig, examples, GROWING, check)


async def test_exact_under_every_change_while_no_list_overflows(rig, model, examples):
    def check(got, true):
        assert got == true

    await rig.define(model, WINS, maxlength=14)
    await for_random_histories(rig, examples, every_kind(model), check)


async def test_a_full_list_is_exact_or_if_capped_only_short(rig, model, examples):
    def check(got, true):
        if model["type"] in CAPPED:
            assert got == [item for item in true if item in got][:3]
        else:
            assert got == true[:3]

    await rig.define(model, WINS, maxlength=3)
    await for_random_histories(rig, examples, every_kind(model), check)


async def test_only_an_uncapped_model_uncovers_an_older_item(rig, model):
    api, feed = await rig.define(model, maxlength=2), await rig.feed()
    await feed([{"id": id, "pid": 1} for id in (9, 10, 11)])
    await feed(deleted=[{"id": 11}])
    assert await api.ids(pid=1) == (["10"] if model["type"] in CAPPED else ["10", "9"])


async def test_every_column_type_comes_back_in_its_json_form(rig, model):
    row, shown = {"id": 1, "pid": 2**64 - 1}, {}
    for name, value, as_json in [
        ("decimal", Decimal("0.00000010"), "0.00000010"),
        ("wide", 2**64 - 1, 2**64 - 1),
        ("long", -(2**40), -(2**40)),
        ("double", 0.1, 0.1),
        ("date", date(2026, 1, 2), "2026-01-02"),
        ("datetime", datetime(2026, 1, 2, 3, 4, 5, 678901), "2026-01-02T03:04:05.678901"),
        ("timestamp", datetime(2026, 1, 2, tzinfo=UTC), "2026-01-02T00:00:00Z"),
        ("time", timedelta(minutes=-30), "-00:30:00"),
        ("blob", b"\xff\0", "/wA="),
        ("text", "$5 champion's \\ {table} \0 😀", "$5 champion's \\ {table} \0 😀"),
        ("json", {"b": [2**63, None], "a": "$x"}, {"b": [2**63, None], "a": "$x"}),
        ("null", None, None),
    ]:
        row[name], shown[name] = value, as_json
    api = await rig.define(model, valuefields=list(shown), entity=True)
    await (await rig.feed())([row])
    assert await api.values(pid=str(row["pid"])) == [("1", shown)]
    assert (await api.ok("GET", "1/records/1"))["record"] == row | shown


async def test_keys_and_ids_are_plain_text_that_matches_by_meaning(rig, model):
    api = await rig.define(model)
    keys = ["bob", "Bob", "bob ", "007", "$pid", "a:b%3A", "' OR 1 --", "*", "é", "", "{pid}"]
    for pid in keys:
        await api.add(f"id {pid}", pid=pid)
    for id, pid in enumerate([7, "7", 7.0]):
        await api.add(id, pid=pid)
    for pid in keys:
        assert await api.ids(pid=pid) == [f"id {pid}"]
        assert await api.ok("GET", "1/records/id " + pid.replace("%", "%25").replace(" ", "%20"))
    assert await api.ids(pid=7) == ["2", "1", "0"]


@pytest.mark.parametrize("maxlength", [0, 7])
async def test_paging_in_both_orders_stays_within_the_list(rig, model, maxlength):
    api = await rig.define(model, maxlength=maxlength, sortfield="score")
    records = [{"id": id, "record": {"pid": 1, "score": id // 3}} for id in range(12)]
    await api.ok("POST", "1/records", records)
    newest = [str(id) for id in range(11, -1, -1)][: maxlength or None]
    for limit in 1, 3, 7, 1000:
        assert await api.ids(pid=1, limit=limit) == newest
        assert await api.ids(pid=1, limit=limit, order="asc") == newest[::-1]
    assert (await api.ok("GET", "1", pid=1, limit=len(newest)))["next"] is None
    assert (await api.ok("GET", "1/summary", pid=1, field="score"))["count"] == len(newest)


@pytest.mark.parametrize("entity", [False, True])
async def test_the_life_of_a_record(rig, model, entity):
    api = await rig.define(model, entity=entity)
    first = await api.add("a", pid=1, score=1, note="x")
    await api.add("b", pid=1, score=2)
    assert await api.add("a", pid=2, score=9) == first | {"created": False}
    assert await api.ids(pid=2) == []

    seen = {"If-Match": f'"{first["version"]}"'}
    edited = await api.ok("PATCH", "1/records/a", {"record": {"score": 3}}, headers=seen)
    assert edited["version"] > first["version"]
    assert (await api("PATCH", "1/records/a", {"score": 4}, headers=seen)).status == 412
    assert (await api("DELETE", "1/records/a", headers=seen)).status == 412
    assert await api.values(pid=1) == [("b", {"score": 2}), ("a", {"score": 3})]
    record = {"pid": 1, "score": 3} | ({"note": "x"} if entity else {})
    assert await api.ok("GET", "1/records/a") == edited | {"record": record}

    assert (await api("DELETE", "1/records/a")).status == 204
    for method in "GET", "PATCH", "DELETE":
        assert (await api(method, "1/records/a", {})).status == 404
    assert (await api.add("a", pid=1, score=5))["created"]
    assert await api.values(pid=1) == [("a", {"score": 5}), ("b", {"score": 2})]

    moved = await api("PATCH", "1/records/a", {"pid": 2})
    lists = moved.status, await api.ids(pid=1), await api.ids(pid=2)
    fixed = model["type"] == "mongoarraymodel"
    assert lists == ((409, ["a", "b"], []) if fixed else (200, ["b"], ["a"]))


async def test_repeating_a_request_does_not_bring_back_what_it_pushed_off(rig, model):
    api = await rig.define(model, maxlength=2)
    records = [{"id": id, "record": {"pid": 1}} for id in (1, 2, 3, 4, 4)]
    for created in [True] * 4 + [False], [False] * 5:
        answer = await api.ok("POST", "1/records", records)
        assert [item["created"] for item in answer["items"]] == created
        assert await api.ids(pid=1) == ["4", "3"]


@pytest.mark.parametrize("entity", [False, True])
async def test_racing_recorders_lose_nothing_and_have_one_winner(rig, model, entity):
    apis = [await rig.define(model, valuefields=["tags"], entity=entity)]
    apis += [(await rig.open())[1] for _ in range(2)]

    def race(call):
        return asyncio.gather(*(call(apis[n % 3], n) for n in range(18)))

    await race(lambda api, n: api.add(n, pid=1))
    assert len(await apis[0].ids(pid=1)) == 18
    answers = await race(lambda api, n: api.add("x", pid=2))
    assert sum(answer["created"] for answer in answers) == 1
    seen = {"If-Match": str(answers[0]["version"])}
    answers = await race(lambda api, n: api("PATCH", "1/records/x", {"tags": {}}, headers=seen))
    assert sorted(answer.status for answer in answers) == [200] + [412] * 17
    await race(lambda api, n: api.ok("PATCH", "1/records/x", {"tags": {str(n): n}}))
    assert await apis[0].values(pid=2) == [("x", {"tags": {str(n): n for n in range(18)}})]


async def test_ids_belong_to_their_owner(rig, model):
    api = await rig.define(model, pidfield="pid", keyfields=["pid", "kind"])
    for pid in 1, 2:
        assert (await api.add(7, pid=pid, kind="game", score=pid))["created"]
    unnamed = await api("DELETE", "1/records/7")
    assert unnamed.status == 400 and "?pid=" in unnamed.text
    await api.ok("DELETE", "1/records/7", pid=1)
    assert await api.ids(pid=1, kind="game") == []
    assert (await api.ok("GET", "1/records/7", pid=2))["record"]["score"] == 2


def aged(id, hours, pid="1"):
    version = now() - int(hours * HOUR)
    return Item(str(id), "", version, State.LISTED, time_of(version), (pid,), f"{id:04}", {"n": 1})


async def test_items_expire_one_by_one_and_are_never_returned(rig, model):
    api = await rig.define(model, keepday=1, maxlength=2)
    await rig.store.lists[1].storage.write([aged(1, hours=23), aged(2, hours=25), aged(3, hours=0)])
    assert await api.ids(pid=1) == ["3", "1"]
    assert (await api("GET", "1/records/2")).status == 404
    await rig.define(model, keepday=0.5, maxlength=2)
    assert await api.ids(pid=1) == await api.ids(pid=1, order="asc") == ["3"]
    assert (await api("GET", "1/records/1")).status == 404
    assert (await api.add(1, pid=1))["created"]


async def test_clean_up_bounds_a_list_and_keeps_what_late_writes_need(rig, model):
    api = await rig.define(model, maxlength=2)
    storage = rig.store.lists[1].storage
    await storage.write([aged(id, hours=3) for id in range(60)])
    await storage.write([aged(id, hours=0.5, pid="2") for id in range(100, 110)])
    await storage.write([tombstone("109", "", now(), ("2",))])
    await storage.clean_up()
    await storage.write([aged(109, hours=0.5, pid="2")])
    stored = [len(await storage.model.read(Query((pid,), limit=99))) for pid in "12"]
    assert stored == ([2, 1] if model["type"] in CAPPED else [4, 9])
    assert await api.ids(pid=1) == ["59", "58"]


@pytest.mark.parametrize("type", ["mongosinglemodel", "mysqlmodel"])
async def test_old_tombstones_and_expired_items_are_removed(rig, place, type):
    await rig.define(place(type), keepday=1)
    storage = rig.store.lists[1].storage
    items = [aged(0, hours=27), aged(1, hours=3), aged(2, hours=3), aged(3, hours=1)]
    items[2].state = items[3].state = State.DELETED
    await storage.write(items)
    await storage.clean_up()

    async def removed():
        return (await storage.model.find([Lookup(id, "") for id in "0123"])).keys() == {"1", "3"}

    await eventually(removed)


async def test_all_keys_can_be_scanned(rig, model):
    await rig.define(model)
    storage = rig.store.lists[1].storage
    await storage.write([aged(id, hours=0, pid=str(id // 2)) for id in range(2200)])
    found, cursor = await storage.model.keys(None)
    while cursor is not None:
        keys, cursor = await storage.model.keys(cursor)
        found += keys
    assert set(found) == {(str(pid),) for pid in range(1100)}
