"""With the state elsewhere, SELECT is the only grant, and every command works."""

import json
import signal

import pytest

import pcdc_async
from tests.comparing.consumer import ITEMS, equal, fill
from tests.operations.listener import Listener, status, statuses
from tests.support import writing
from tests.support.daemon import ORDERS
from tests.support.stores import contents
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("orders")


@pytest.fixture
def only_reads(db, reader):
    """It fails the test if the account sends the source anything but reads, even in vain."""
    db("SET GLOBAL log_output = 'TABLE'; TRUNCATE mysql.general_log; SET GLOBAL general_log = ON")
    yield reader
    db("SET GLOBAL general_log = OFF")
    texts = db(
        "SELECT DISTINCT CONVERT(argument USING utf8mb4) FROM mysql.general_log "
        "WHERE command_type = 'Query' AND user_host LIKE %s",
        f"{reader['user']}[%",
    )
    sent = [statement.strip() for (text,) in texts for statement in text.split(";\n")]
    assert any("FROM `" in statement for statement in sent)
    reads = "SELECT", "(SELECT", "/*M! SET STATEMENT", "SHOW", "XA RECOVER", "EXPLAIN"
    of_session = "SET", "START TRANSACTION WITH CONSISTENT SNAPSHOT", "COMMIT", "KILL"
    assert [s for s in sent if not s.startswith(reads + of_session)] == []
    locks = "_LOCK(", "FOR UPDATE", "FOR SHARE", "SET GLOBAL"
    assert [s for s in sent if any(words in s for words in locks)] == []
    assert [name for (name,) in db("SHOW TABLES") if "pcdc" in name] == []


async def test_two_processes_keep_a_copy_of_every_table(db, pcdc, store, only_reads, new_database):
    db(ITEMS)
    fill(db, 300)
    writing.fill(db, 300)
    copy, http = new_database(), Listener()
    keys = {"table": None, "tables": ["*"], "handler": "mysql", "options": {"url": copy.url}}
    keys |= {"mysql": only_reads, "partition_rows": 100}
    top = store.top | {"compare_share": 1}
    pcdc.configure(top=top | http.top, **keys)

    def is_equal():
        tables = [name for (name,) in db("SHOW TABLES")]
        return {(t,) for t in tables} <= set(copy("SHOW TABLES")) and all(
            db(sql) == copy(sql) for sql in (f"SELECT id, v FROM {t} ORDER BY id" for t in tables)
        )

    assert "the state is kept in" in (await pcdc.run("check")).stdout
    await pcdc.run("init", "--print")
    assert not store.tables()
    first = await pcdc.start()
    pcdc.configure(top=top, **keys)
    second = await pcdc.start()
    db("UPDATE orders SET v = 1 WHERE id < 9; DELETE FROM items WHERE id % 7 = 0")
    db("CREATE TABLE later LIKE items; INSERT INTO later VALUES (1, 1)")
    await pcdc.until(is_equal)
    await http.readiness(200)
    await http.page(lambda capture: capture["status"]["state"] == "ok")
    assert (await http.metrics("items"))["pcdc_dead_letters"] == 0
    assert [(each["capture"], each["error"]) for each in await statuses(pcdc)] == [
        (name, None) for name in ("items", "later", "orders")
    ]

    copy("UPDATE items SET v = 9 WHERE id = 1")
    await pcdc.run("verify", "items", code=1)
    await pcdc.run("verify", "--repair")
    assert is_equal()

    await pcdc.run("pause", "items")
    db("UPDATE items SET v = 2")
    assert (await statuses(pcdc))[0]["state"] == "paused" and not is_equal()
    await pcdc.run("resume", "*")
    await pcdc.until(is_equal)
    for command in "replay", "reset":
        copy("UPDATE items SET v = 9")
        await pcdc.run(command, "items")
        await pcdc.until(is_equal)

    pcdc.configure(top=top, exclude_tables=["later"], **keys)
    second.process.send_signal(signal.SIGHUP)
    await second.logged('"restarts_all_captures": false')
    assert [await first.stop(), await second.stop()] == [0, 0]
    await pcdc.run("remove", "*", "--yes")
    assert not store.tables()


async def test_without_compare(db, pcdc, store, only_reads, script):
    writing.fill(db, 50)
    db("UPDATE orders SET v = -1, updated_at = updated_at WHERE id = 7")
    keys = script.keys(poison="reject") | {"mysql": only_reads, "top": store.top}
    pcdc.configure(**keys)
    assert "commit_wait" in (await pcdc.run("--once", code=78)).stderr  # it may see no writer

    pcdc.configure(commit_wait="none", partition_rows=20, **keys)
    await pcdc.run("init")
    await pcdc.run("--once", code=1)
    assert json.loads((await pcdc.run("dead-letters", "list", "orders")).stdout)["key"] == {"id": 7}
    script.set("cured")
    await pcdc.run("dead-letters", "retry", "orders")
    await pcdc.run("replay", "orders")
    assert "Cancelled" in (await pcdc.run("replay", "orders", "--cancel")).stdout
    await pcdc.run("replay", "orders", "--since", "2025-01-01T00:00:50")
    db("INSERT INTO orders (id) VALUES (51)")
    await pcdc.start()
    await pcdc.until(lambda: sorted(script.ids()) == sorted([*range(1, 52), 50]))
    assert (await status(pcdc))["dead_letters"] == 0


async def test_serve_goes_on_from_its_state(db, store, reader):
    ids = []

    async def handle(batch):
        ids.extend(row["id"] for row in batch.rows)

    config = {"mysql": {"url": db.url} | reader, "poll_interval": 0.05} | store.top
    config["capture"] = [{"tables": ["*"], "handler": handle, "clock_skew": 0}]
    for id in 1, 2:
        db(f"INSERT INTO orders (id, updated_at) VALUES ({id}, '2025-01-01')")
        async with pcdc_async.serve(config):
            await eventually(lambda id=id: id in ids)
    assert ids == [1, 2]


async def test_the_remedy_for_a_renamed_column_can_be_run(db, pcdc, store):
    writing.fill(db, 2)
    pcdc.configure(top=store.top)
    await pcdc.run("--once")
    db("ALTER TABLE orders RENAME COLUMN updated_at TO `it's`")
    pcdc.configure(top=store.top, timestamp_column="it's")
    refusal = (await pcdc.run("--once", code=78)).stderr
    assert "run this in" in refusal and "orders`.`it" in refusal.partition("UPDATE")[2]
    store(refusal[refusal.index("UPDATE") :])
    await pcdc.run("--once")
    assert pcdc.ids() == [1, 2]


async def test_hard_deletes_is_refused_and_its_triggers_are_still_reported(pcdc, file):
    pcdc.configure(hard_deletes=True)
    await pcdc.run("init")
    pcdc.configure(hard_deletes=True, top=file.top)
    assert "`compare` does its job" in (await pcdc.run("check", code=78)).stderr
    pcdc.configure(compare=True, top=file.top)
    assert "belong to state on the source" in " ".join((await pcdc.run("check")).stdout.split())


async def test_tables_whose_names_differ_in_case_have_their_own_progress(db, pcdc, file):
    db(ORDERS.replace("orders", "Orders"))
    writing.fill(db, 2)
    writing.fill(db, 3, "Orders", stamp="'2020-01-01'")
    pcdc.configure(top=file.top, table=None, tables=["*"], compare=False)
    await pcdc.run("--once")
    assert len(pcdc.changes()) == 5
    await pcdc.run("remove", "Orders", "--yes")
    await pcdc.run("--once")
    assert [change["table"] for change in pcdc.changes()[5:]] == ["Orders"] * 3


async def test_a_state_server_that_is_the_source_is_named(db, pcdc, new_database):
    writing.fill(db, 2)
    pcdc.configure(top={"state": {"url": new_database().url}})
    assert "the source server itself" in (await pcdc.run("check")).stdout
    assert "the source server itself" in (await pcdc.run("--once")).stderr
    assert pcdc.ids() == [1, 2]


@pytest.mark.slow
async def test_a_state_server_that_refuses_writes(db, pcdc, new_store, account):
    store = new_store("server")
    login = account(f"SELECT ON {store.db.name}.*", client=store.db)
    pcdc.configure(top={"state": {"url": store.url} | login})
    for command in "check", "--once":
        refused = await pcdc.run(command, code=78)
        assert f"at 127.0.0.1:{store.db.server.port}" in refused.stderr
        assert "CREATE TABLE" not in refused.stdout  # which is a script for the source
    printed = await pcdc.run("init", "--print")
    store(printed.stdout + printed.stderr.partition("needs:")[2])
    await pcdc.run("--once")

    store = new_store("server")
    pcdc.configure(top=store.top, compare=True)
    try:
        store("SET GLOBAL super_read_only = ON")
        for command in "check", "--once":
            refused = await pcdc.run(command, code=78)
            assert "cannot write our tables in" in refused.stderr + refused.stdout
        store("SET GLOBAL read_only = OFF")
        daemon = await pcdc.start()
        store("SET GLOBAL super_read_only = ON")
        before = contents(store)
        db("INSERT INTO orders (id) VALUES (1)")
        await daemon.logged("the state's server says")
        assert contents(store) == before and not pcdc.ids()
    finally:
        store("SET GLOBAL read_only = OFF")
    await equal(pcdc, "orders")
