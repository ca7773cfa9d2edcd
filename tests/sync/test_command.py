"""The real command, to a mirror and to a file."""

import shlex
import signal
import urllib.request

import pytest

from pcdc_async.sandbox import free_port
from tests.support.daemon import read_lines
from tests.support.waiting import eventually
from tests.sync.conftest import PASSWORD, sent


def tables(client):
    return {name for (name,) in client("SHOW TABLES")}


async def test_it_loads_and_then_goes_on_from_its_state(db, copy, user, tmp_path):
    (tmp_path / "pcdc.toml").write_text("this is not TOML")
    first = await user.once(copy.url, "--exclude", "ord*")
    assert sent(first) == {"customers": 2}
    (said,) = [event for event in first.events() if event["event"] == "syncing"]
    assert [said["state"]] == [str(file) for file in user.states.glob("*.db")]

    db("DELETE FROM customers WHERE id = 1")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    login = {"PCDC_SOURCE_PASSWORD": PASSWORD}
    bare = db.url.replace("root", f"reader_{db.name}")
    second = await user.run("sync", bare, copy.url, "--once", env=login, cwd=elsewhere)
    assert sent(second) == {"customers": 1, "orders": 1}
    assert copy("SELECT * FROM customers") == [(2, "Bram")]
    assert tables(db) == {"customers", "orders"}

    status = await user.run(*shlex.split(said["status"])[1:], env=login)
    assert "orders" in status.stdout
    verify = await user.run(*shlex.split(said["verify"])[1:], env=login)
    assert "2 of 2 copies" in verify.stdout
    files = [file for file in user.states.rglob("*") if file.is_file()]
    assert not any(b"s3cret" in file.read_bytes() for file in files)


async def test_rows_of_others_are_refused_before_any_write(db, copy, user):
    db("CREATE TABLE notes (id INT PRIMARY KEY); INSERT INTO notes VALUES (1)")
    for table in "customers", "orders", "`table`":
        copy(f"CREATE TABLE {table} (id INT PRIMARY KEY); INSERT INTO {table} VALUES (99)")
    refusal = (await user.once(copy.url, code=78)).stderr
    assert all(words in refusal for words in ["`customers`", "`orders`", "--use-existing"])
    assert tables(copy) == {"customers", "orders", "table"}
    assert not list(user.states.iterdir())

    assert sent(await user.once(copy.url, "--tables", "notes")) == {"notes": 1}
    await user.once(copy.url, "--use-existing")
    assert (2, "Bram") in copy("SELECT * FROM customers")
    await user.once(copy.url)  # they are ours now


async def test_a_file_of_others_is_refused_and_our_own_is_not(db, user, tmp_path):
    (file := tmp_path / "out.jsonl").write_text('{"theirs": 1}\n')
    assert str(file) in (await user.once("out.jsonl", code=78)).stderr
    assert read_lines(file) == [{"theirs": 1}]
    await user.once("out.jsonl", "--use-existing", "--tables", "orders")
    await user.once("out.jsonl", "--tables", "customers")
    assert len(read_lines(file)) == 1 + 3 + 2

    file.unlink()
    assert "gets only the changes" in (await user.once("out.jsonl")).stderr


async def test_what_a_person_must_fix_is_said_at_once(db, copy, user):
    itself = db.url.replace("127.0.0.1", "localhost")
    for arguments, words in [
        ([itself, "--use-existing"], "the destination is the source itself"),
        ([db.server.url("absent")], "CREATE DATABASE `absent`"),
        ([copy.url.replace("root", "root:s3cret")], "Access denied"),
        ([copy.url, "--tables", "Orders"], "Its tables are: customers, orders"),
        (["/dev/null/out.jsonl"], "cannot write to"),
    ]:
        assert words in (await user.once(*arguments, code=78)).stderr
    assert not list(user.states.iterdir())
    assert (tables(db), tables(copy)) == ({"customers", "orders"}, set())


async def test_the_printed_config_runs_and_shares_the_state(db, user, tmp_path):
    printed = await user.run("sync", user.source, "out/{table}.jsonl", "--print-config")
    (tmp_path / "pcdc.toml").write_text(printed.stdout)
    first = await user.run("--once", env={"PCDC_SOURCE_PASSWORD": PASSWORD})
    assert sent(first) == {"customers": 2, "orders": 3}
    db("INSERT INTO orders VALUES (13, 2)")
    assert sent(await user.once("out/{table}.jsonl")) == {"orders": 1}
    assert len(read_lines(tmp_path / "out/orders.jsonl")) == 4


async def test_on_a_terminal_it_shows_each_table_and_then_follows(db, copy, user):
    with user.on_a_terminal("sync", user.source, copy.url) as (process, shown):
        output = await shown("Following changes.")
        assert "Loaded 2 tables in" in output
        assert "3 rows, 3 sent" in output
        assert f"The state is in {user.states}" in output
        db("DELETE FROM customers WHERE id = 1")
        await shown("3 changes sent")
        assert copy("SELECT id FROM orders") == [(12,)]
        process.send_signal(signal.SIGINT)
        assert "s3cret" not in await shown("Stopped after sending 8 rows.")
        assert process.wait(60) == 0


@pytest.mark.slow
async def test_a_destination_that_is_down_fails_once_and_loses_nothing(copy, user):
    down = f"mysql://root@127.0.0.1:{free_port()}/copy"
    with user.on_a_terminal("sync", user.source, down, "--once", "--state=s.db") as (
        process,
        shown,
    ):
        output = await shown("Not synced: customers, orders")
        assert "Synced 0 of 2 tables" in output
        assert "giving up, since the destination is unavailable" in output
        assert "Traceback" not in output
        assert "RuntimeWarning" not in output
        assert process.wait(60) == 1
    assert sent(await user.once(copy.url, "--state", "sqlite:///s.db")) == {
        "customers": 2,
        "orders": 3,
    }


@pytest.mark.slow
async def test_once_fails_if_it_is_stopped_and_the_next_run_goes_on(db, copy, user):
    await user.once(copy.url)
    db("INSERT INTO orders VALUES (13, 2)")
    copy("LOCK TABLES orders WRITE")
    process = user.spawn("sync", user.source, copy.url, "--once", env={"PCDC_DRAIN_TIMEOUT": "0"})
    await eventually(lambda: any("metadata lock" in str(row) for row in db("SHOW PROCESSLIST")))
    process.process.send_signal(signal.SIGINT)
    assert await process.exited() == 1
    assert "Traceback" not in process.stderr
    copy("UNLOCK TABLES")
    assert sent(await user.once(copy.url)) == {"orders": 1}


@pytest.mark.slow
async def test_two_syncs_of_one_pair_share_the_work(db, copy, user):
    port = free_port()
    first = user.spawn("sync", user.source, copy.url, "--listen", f"127.0.0.1:{port}")
    second = user.spawn("sync", user.source, copy.url)
    for process in first, second:
        await process.logged("following changes")
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as reply:
        assert b'capture="orders"' in reply.read()
    assert "we share its work" in (await user.once(copy.url)).stderr

    assert await first.stop() == 0
    db("CREATE TABLE later (id INT PRIMARY KEY); INSERT INTO later VALUES (1)")
    await eventually(lambda: "later" in tables(copy) and copy("SELECT * FROM later"))
    assert await second.stop() == 0
    assert "3 of 3 copies" in await user.verify()


@pytest.mark.slow
async def test_the_state_can_be_on_a_server(copy, user, new_database):
    state = new_database()
    assert sent(await user.once(copy.url, "--state", state.url)) == {"customers": 2, "orders": 3}
    assert sent(await user.once(copy.url, "--state", state.url)) == {}
    assert tables(state)
    assert not list(user.states.glob("*.db"))
    assert "2 of 2 copies" in await user.verify()


@pytest.mark.slow
async def test_a_copy_that_was_dropped_is_loaded_again(copy, user):
    await user.once(copy.url)
    copy(f"DROP DATABASE {copy.name}; CREATE DATABASE {copy.name}; USE {copy.name}")
    await user.once(copy.url)
    assert copy("SELECT id FROM orders ORDER BY id") == [(10,), (11,), (12,)]


async def test_the_copy_of_another_database_is_refused(db, copy, user, new_database):
    await user.once(copy.url, "--tables", "customers")
    user.source = (other := new_database()).url
    other("CREATE TABLE customers (id INT PRIMARY KEY, login TEXT) SELECT 1 AS id")
    refusal = (await user.once(copy.url, code=78)).stderr
    assert f"written by customers of `{db.name}`" in refusal
    assert (2, "Bram") in copy("SELECT * FROM customers")
    await user.once(copy.url, "--use-existing")
    await user.once(copy.url)
