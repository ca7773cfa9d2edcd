import asyncio
import contextlib
from decimal import Decimal

import pytest
from structlog.testing import capture_logs

from pcdc_async import Column, Rejected, SetupError, Unavailable
from pcdc_async.testing import make_batch
from pcdc_plugins.history.definitions.items import now
from pcdc_plugins.history.handler import HistoryHandler
from tests.history.rig import token
from tests.support.proxy import Proxy
from tests.support.waiting import eventually


async def test_one_row_feeds_several_lists(rig):
    await rig.define(name="wins", whitelist=[{"key": "won", "values": [True]}], entity=True)
    api = await rig.define(hid=2, keyfields=["room"], type="mongoarraymodel")
    feed = await rig.feed("wins", 2)
    await feed([{"id": id, "pid": 1, "room": "r", "won": id % 2} for id in (9, 10, 11)])
    assert await api.ids(1, pid=1) == ["11", "9"]
    assert await api.ids(2, room="r") == ["11", "10", "9"]
    assert (await api.ok("GET", "wins/records/10"))["record"]["won"] == 0


async def test_a_composite_key_and_a_decimal_sort_as_in_sql(rig):
    api = await rig.define(sortfield="cost", transform={"cost": "price"})
    feed, key = await rig.feed(), {"key_columns": ["shop", "n"]}
    rows = [("a:b", 9, "100"), ("a:b", 10, "100"), ("a", 1, "99"), ("a", 2, "-5")]
    await feed([{"shop": s, "n": n, "pid": 1, "price": Decimal(p)} for s, n, p in rows], **key)
    assert await api.ids(pid=1) == ["a%3Ab:10", "a%3Ab:9", "a:1", "a:2"]
    await feed(deleted=[{"shop": "a", "n": 1}], **key)
    assert (await api("GET", "1/records/a:1")).status == 404
    assert (await api("GET", "1/records/a:2")).status == 200


async def test_a_row_that_cannot_be_stored_is_rejected_and_leaves_its_list(rig):
    api, feed = await rig.define(), await rig.feed()
    for bad, cause in [
        ({"pid": None}, "pid is missing"),
        ({"score": "secret" * 200_000}, "larger"),
        ({"score": {"secret\0": 1}}, "field name"),
    ]:
        await feed([{"id": 1, "pid": 1, "unused": {"$fine": "x" * 2**21}}])
        with pytest.raises(Rejected, match=cause) as raised:
            await feed([{"id": 1, "pid": 1} | bad, {"id": 2, "pid": 1}])
        assert "secret" not in str(raised.value)
        assert await api.ids(pid=1) == ["2"]


async def test_a_list_that_outgrows_its_document_rejects_the_row(rig):
    api, feed = await rig.define(type="mongoarraymodel"), await rig.feed()
    await feed([{"id": id, "pid": 1, "score": "x" * 10**6} for id in range(15)])
    with pytest.raises(Rejected, match="outgrow"):
        await feed([{"id": 15, "pid": 1, "score": "x" * 10**6}])
    assert await api.ids(pid=1, limit=15) == [str(id) for id in range(14, -1, -1)]


async def test_what_a_person_must_fix_makes_no_dead_letters(rig):
    await rig.define(idfield="game")
    with pytest.raises(SetupError, match="no list 2"):
        await rig.feed(2)
    feed = await rig.feed()
    with pytest.raises(SetupError, match="needs the field pid"):
        await feed([{"id": 1, "game": 1}], columns=[Column("id", "int"), Column("game", "int")])
    with pytest.raises(SetupError, match="hard delete"):
        await feed(deleted=[{"id": 1}])


async def test_a_misspelt_column_stalls_a_renamed_key_and_warns_of_a_value(rig):
    await rig.define(transform={"pid": "playr"})
    feed, rows = await rig.feed(), [{"id": 1, "player": 1}]
    columns = [Column("id", "int"), Column("player", "int")]
    with pytest.raises(SetupError, match="needs the field playr"):
        await feed(rows, columns=columns)
    api = await rig.define(transform={"pid": "player"}, valuefields=["scor"])
    await feed.handler.feed.store.refresh()
    with capture_logs() as logs:
        await feed(rows, columns=columns)
        await feed(rows, columns=columns)
    assert [entry["field"] for entry in logs if "field" in entry] == ["scor"]
    assert await api.ids(pid=1) == ["1"]


async def test_a_batch_over_an_hour_old_is_refused(rig):
    api, feed = await rig.define(), await rig.feed()
    with pytest.raises(TimeoutError, match="over an hour old"):
        await feed([{"id": 1, "pid": 1}], version=now() - 3601 * 10**6)
    assert await api.ids(pid=1) == []


async def test_a_captured_list_takes_no_http_writes_and_keeps_owners_apart(rig):
    api, feed = await rig.define(pidfield="pid", entity=True), await rig.feed()
    await feed([{"id": 5, "pid": 1}])
    await rig.store.refresh()
    asks = [{}, {"pid": 1}, {"by": token(1)}, {"pid": 2}, {"by": token(2)}]
    statuses = [(await api("GET", "1/records/5", **ask)).status for ask in asks]
    assert statuses == [200, 200, 200, 404, 403]
    assert (await api("GET", "1/records/6")).status == 404
    assert (await api("DELETE", "1/records/5")).status == 409
    await feed.handler.stop()

    async def deleted():
        return (await api("DELETE", "1/records/5")).status == 204

    await eventually(deleted)


async def test_a_captured_list_stays_closed_when_a_daemon_stops(rig, step):
    api = await rig.define(pidfield="pid", client_writable=True)
    await rig.define(hid=10002)
    feeds = [await rig.feed(), await rig.feed()]
    await feeds[0]([{"id": 5, "pid": 1}])
    await step("start", "10002")

    async def statuses(**caller):
        await rig.store.refresh()
        calls = [("POST", "10002/records"), ("PATCH", "1/records/5"), ("DELETE", "1/records/5")]
        return [(await api(*call, {"record": {"pid": 1}}, **caller)).status for call in calls]

    await feeds[1].handler.stop()
    assert await statuses() == await statuses(by=token(1)) == [409] * 3
    await feeds[0].handler.stop()
    assert await statuses(by=token(1)) == [409] * 3
    assert await statuses() == [201, 200, 204]


class SwitchableProxy(Proxy):
    """Closes each new connection until `is_open`."""

    is_open = False

    async def _forward(self, *arguments):
        if self.is_open:
            await super()._forward(*arguments)


async def test_a_mongodb_that_is_down_fails_batches_but_not_the_start(rig, mongo):
    api, rows = await rig.define(), [{"id": 1, "pid": 1}]
    gate = await rig.enter_async_context(SwitchableProxy(mongo.port))
    rig.configure(mongo_url=f"mongodb://127.0.0.1:{gate.port}/{rig.name}", timeout=0.5)
    feed = await rig.feed()
    with pytest.raises(Unavailable):
        await feed(rows)
    gate.is_open = True

    async def delivered():
        with contextlib.suppress(Unavailable):
            await feed(rows)
            return True

    await eventually(delivered)
    assert rig.mongo.definitions.find_one()["captured_until"]
    assert await api.ids(pid=1) == ["1"]


async def test_redis_lists_share_few_connections(rig, valkey):
    on_redis = rig.on_redis(valkey)
    rig.configure(clusters={"legacy": valkey.url + "?max_connections=2&timeout=5"})
    for hid in 1, 2, 3:
        api = await rig.define(on_redis, hid=hid)
    await asyncio.gather(*(api.add(7, hid, pid=1) for hid in (1, 2, 3)))
    assert await asyncio.gather(*(api.ids(1 + n % 3, pid=1) for n in range(120))) == [["7"]] * 120


async def test_a_redis_user_who_may_not_select_is_told_so(rig, valkey):
    on_redis = rig.on_redis(valkey)
    rig.redis.execute_command("ACL", "SETUSER", rig.name, "on", ">p", "~*", "+@all", "-select")
    rig.configure(clusters={"legacy": f"redis://{rig.name}:p@127.0.0.1:{valkey.port}/1"})
    with pytest.raises(SetupError, match=r"\+select"):
        await rig.define(on_redis)


async def test_captures_share_one_store_until_the_last_stops(rig):
    api, options = await rig.define(), HistoryHandler.Options(config=rig.config, hids=[1])
    first, second = HistoryHandler(options), HistoryHandler(options)
    await asyncio.gather(first.start(), second.start())
    try:
        assert first.feed.store is second.feed.store
        await first.stop()
        await second.handle(make_batch([{"id": 1, "pid": 1}]))
        assert await api.ids(pid=1) == ["1"]
    finally:
        await second.stop()
