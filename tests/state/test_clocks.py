"""Leases and versions go by the state's clock, and stamps by the source's. They may differ."""

import time

import pytest

from tests.comparing.consumer import ITEMS, equal, fill
from tests.operations.listener import statuses
from tests.state.conftest import server_with_clock
from tests.support import writing
from tests.support.stores import OnServer

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("hours", [-5, 5])]

CAPTURES = (
    {"table": "items", "compare": True},
    {"name": "polled", "options": {"path": "polled.jsonl"}},
    {"compare": True},
)


async def test_a_source_whose_clock_is_off(pcdc, own_server, new_database, store, hours):
    db, copy = own_server(server_with_clock(hours)), new_database()
    assert round((db.one("SELECT UTC_TIMESTAMP()") - store.now()).total_seconds() / 3600) == hours
    db(ITEMS)
    fill(db, 3)
    writing.fill(db, 3, stamp="NOW(6)")
    mirror = {"name": "copy", "table": "items", "compare": True, "handler": "mysql"}
    mirror["options"] = {"url": copy.url}
    pcdc.configure(*CAPTURES, mirror, top=store.top | {"compare_share": 1})
    began = time.time()
    await pcdc.run("--once")
    db("UPDATE items SET v = 1 WHERE id = 1; UPDATE orders SET v = 1 WHERE id = 1")
    await pcdc.run("--once")
    assert len(pcdc.changes()) == 8

    daemons = [await pcdc.start(), await pcdc.start()]
    db("DELETE FROM items WHERE id = 2; DELETE FROM orders WHERE id = 2")
    db("UPDATE orders SET v = 2 WHERE id = 3")
    for table in "items", "orders":
        await equal(pcdc, table)
    assert all(began - 1 < change["version"] / 1e6 < time.time() + 1 for change in pcdc.changes())

    async def all_ok():
        found = await statuses(pcdc)
        return all(each["state"] == "ok" for each in found) and found

    for each in await pcdc.until(all_ok):
        ages = [value for key, value in each.items() if key.endswith("_seconds") and value]
        assert all(0 <= age < 600 for age in ages), each
    await pcdc.run("verify", "copy")
    copy("UPDATE items SET v = 9 WHERE id = 1")
    await pcdc.run("verify", "copy", code=1)
    await pcdc.run("verify", "copy", "--repair")
    assert copy("SELECT id, v FROM items") == db("SELECT id, v FROM items")
    assert [await daemon.stop() for daemon in daemons] == [0, 0]
    assert len(pcdc.changes()) == 11
    assert (pcdc.directory / "polled.jsonl").read_text().count("\n") == 5


async def test_a_move_to_another_clock_and_back(pcdc, own_server, file, hours):
    db = own_server(server_with_clock(hours))
    source = OnServer(db, is_source=True)
    db(ITEMS)
    fill(db, 3)
    writing.fill(db, 3, stamp="NOW(6)")
    pcdc.configure(*CAPTURES)
    await pcdc.run("--once")
    for value, store in enumerate([file, source], 1):
        if store is source:
            db(f"DROP TABLE {', '.join(source.tables())}")
        await pcdc.run("state", "move", store.url)
        for (stored,) in store("SELECT compared_at FROM zzz_pcdc_ranges"):
            assert 0 < (store.now() - store.time(stored)).total_seconds() < 600
        pcdc.configure(*CAPTURES, top=store.top)
        db(f"UPDATE items SET v = {value} WHERE id = 1; UPDATE orders SET v = {value} WHERE id = 1")
        await pcdc.run("--once")
        assert len(pcdc.changes()) == 6 + 2 * value
        for table in "items", "orders":
            await equal(pcdc, table)
    assert (pcdc.directory / "polled.jsonl").read_text().count("\n") == 5
