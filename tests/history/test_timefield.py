"""Expiry by the time of the event."""

from datetime import UTC, datetime, timedelta, timezone

import pytest

from pcdc_plugins.history.definitions.items import now
from pcdc_plugins.history.definitions.values import time_from

WEEK = {"timefield": "played", "keepday": 7}


def days_ago(days):
    return datetime.now(UTC).replace(tzinfo=None) - timedelta(days=days)


@pytest.mark.parametrize("entity", [False, {"daily": True}])
async def test_a_load_or_a_late_write_revives_nothing(rig, model, entity):
    api, feed = await rig.define(model, WEEK, entity=entity), await rig.feed()
    ages = {1: 7.01, 2: 6.99, 3: 400, 4: -30}
    rows = [{"id": id, "pid": 1, "played": days_ago(days)} for id, days in ages.items()]
    earlier = now()
    for _ in range(2):
        await feed(rows)
        await rig.store.lists[1].storage.clean_up()
    await feed([rows[2] | {"played": days_ago(0)}], version=earlier)
    assert await api.ids(pid=1) == ["4", "2"]
    assert [(await api("GET", f"1/records/{id}")).status for id in ages] == [404, 200, 404, 200]


async def test_an_edit_does_not_renew_an_item(rig, model):
    api = await rig.define(model, WEEK)
    await api.add(1, pid=1, played=days_ago(5).isoformat())
    await api.ok("PATCH", "1/records/1", {"score": 1})
    assert await api.values(pid=1) == [("1", {"score": 1})]
    await rig.define(model, WEEK, keepday=4)
    assert await api.ids(pid=1) == []


async def test_a_capped_list_lasts_until_an_event_in_the_future_has_expired(rig, valkey):
    api = await rig.define(WEEK, rig.on_redis(valkey), hid=2, keypattern="m:{pid}")
    await rig.define(WEEK, type="mongoarraymodel")
    for hid in 1, 2:
        await api.add(1, hid, pid=1, played=days_ago(-30).isoformat())
    assert rig.mongo.history_1.find_one()["_written"] > days_ago(-30)
    assert rig.redis.ttl("m:1") > 37 * 86400


async def test_a_record_with_no_time_is_refused(rig):
    api = await rig.define(WEEK)
    for played in None, "yesterday", "0000-00-00 00:00:00", True, 1e300:
        answer = await api("POST", "1/records", {"id": 1, "record": {"pid": 1, "played": played}})
        assert answer.status == 400 and "timefield played" in answer.text


def test_the_forms_of_a_time():
    moment = datetime(2026, 5, 1, 18)
    seconds = int(moment.replace(tzinfo=UTC).timestamp())
    east = moment.replace(hour=20, tzinfo=timezone(timedelta(hours=2))).isoformat()
    for form in "2026-05-01 18:00:00", "2026-05-01T18:00Z", east, seconds, f"{seconds}000":
        assert time_from(form) == moment
    assert time_from(20260501) == time_from("2026-05-01") == moment.replace(hour=0)


async def test_a_list_can_gain_a_timefield_and_keep_its_order(rig):
    api, seconds = await rig.define(sortfield="played"), now() // 10**6
    await api.add("newer", pid=1, played=seconds)
    await rig.define(WEEK, sortfield="played")
    await api.add("older", pid=1, played=seconds - 60)
    assert await api.ids(pid=1, to=seconds) == ["newer", "older"]
    assert (await api("GET", "1", pid=1, to="yesterday")).status == 400


async def test_an_expired_record_is_remembered_until_late_writes_have_come(rig):
    await rig.define(WEEK, each="players")
    await (await rig.feed())([{"id": 1, "played": days_ago(90), "players": [{"pid": 1}]}])
    for name in "history_1_records", "history_1_members":  # MongoDB removes it two hours later.
        assert days_ago(7.01) < rig.mongo[name].find_one()["s"]["t"] < days_ago(7)
