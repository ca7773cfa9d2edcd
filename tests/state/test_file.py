"""What can happen to a file: wrong paths, damage, locks, a full disk, kills and removal."""

import asyncio
import contextlib
import os
import resource
import shutil
import sqlite3
import time

import pytest

from pcdc_async.api.errors import SetupError
from pcdc_async.config import Settings
from pcdc_async.mysql.failures import DatabaseError
from pcdc_async.runtime.settings_files import settings_from
from pcdc_async.state.sqlite.file import OnSQLite
from tests.comparing.consumer import equal
from tests.operations.listener import Listener, status
from tests.support.daemon import BIN, Daemon
from tests.support.writing import fill, inserting


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("sqlite://x", "must be sqlite:///relative.db"),
        ("sqlite:///", "must be sqlite:///relative.db"),
        ("sqlite:///:memory:", "must be sqlite:///relative.db"),
        ("sqlite:///folder/", "must be sqlite:///relative.db"),
        ("sqlite:///~/x.db", "~ is not expanded"),
        ("sqlite:///x.db?mode=ro", "takes no parameters"),
        ("x.db", 'needs url = "sqlite:///pcdc.db"'),
        ("mysql://cdc:secret@127.0.0.1", "database: this key is required"),
    ],
)
def test_a_bad_url(url, words):
    keys = {"mysql": {"url": "mysql://cdc@127.0.0.1/shop"}, "state": {"url": url}}
    with pytest.raises(SetupError, match=f"^the config: state.*{words}") as raised:
        settings_from(Settings, keys | {"capture": [{"table": "t", "handler": "h"}]}, "the config")
    assert "secret" not in str(raised.value)


async def test_a_path_that_holds_something_else_is_left_alone(pcdc, orders, tmp_path):
    (place := tmp_path / "place").mkdir()
    (place / "folder").mkdir()
    (place / "text").write_text("This is no database.\n" * 100)
    with contextlib.closing(sqlite3.connect(place / "other.db")) as other:
        other.execute("CREATE TABLE bookmarks (url)")
    before = {path: path.is_file() and path.read_bytes() for path in place.iterdir()}
    for name, words in {
        "folder": "it is a folder",
        "missing/state.db": "its folder does not exist",
        "text": "file is not a database",
        "other.db": "another program's database",
    }.items():
        pcdc.configure(top={"state": {"url": f"sqlite:///place/{name}"}})
        refusal = (await pcdc.run("--once", code=78)).stderr
        assert words in refusal and str(place / name) in refusal
    assert {path: path.is_file() and path.read_bytes() for path in place.iterdir()} == before


async def test_a_damaged_file_is_left_alone(db, pcdc, orders, file):
    pcdc.configure(top=file.top, compare=True)
    await pcdc.run("--once")
    file("PRAGMA wal_checkpoint(TRUNCATE)")
    file.path.write_bytes(damaged := file.path.read_bytes()[:10_000])
    assert "move it away to load anew" in (await pcdc.run("--once", code=78)).stderr
    assert file.path.read_bytes() == damaged


async def test_only_a_run_and_init_make_the_file(pcdc, orders, file):
    pcdc.configure(top=file.top)
    assert f"there is no state in {file.path}" in (await pcdc.run("status")).stderr
    for command in ["verify"], ["pause", "orders"], ["state", "move", "source"]:
        assert f"there is no state in {file.path}" in (await pcdc.run(*command, code=78)).stderr
    await pcdc.run("check")
    assert not list(file.path.parent.glob("state*"))
    await pcdc.run("init")
    assert file.path.stat().st_mode & 0o777 == 0o600


@pytest.mark.slow
async def test_a_user_without_rights(pcdc, orders, file, tmp_path):
    pcdc.configure(top=file.top)
    await pcdc.run("init")
    # Root may use any file unless it gives up these capabilities.
    as_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)
    command = [*as_user, BIN / "pcdc-async", "--once"]
    for path, words in (file.path, "read and write it"), (tmp_path, "write to its folder"):
        for suffix in ".out", ".err":
            (tmp_path / f"user{suffix}").touch()
        path.chmod(0o500)
        pcdc.started.append(daemon := Daemon(command, tmp_path / "user", tmp_path, pcdc.env, False))
        code = await daemon.exited()
        path.chmod(0o700)
        assert code == 78 and f"this user may not {words}" in daemon.stderr


async def test_what_is_made_belongs_to_the_owner_of_the_folder(pcdc, orders, tmp_path):
    (folder := tmp_path / "service").mkdir()
    os.chown(folder, owner := os.geteuid() or 61234, -1)
    pcdc.configure(top={"state": {"url": "sqlite:///service/pcdc.db"}})
    await pcdc.start()
    made = [path for path in folder.rglob("*") if path.suffix != ".draft"]
    assert len(made) >= 5 and {path.stat().st_uid for path in made} == {owner}


async def test_a_locked_file_holds_up_neither_the_loop_nor_reads(tmp_path, file):
    with contextlib.closing(OnSQLite(file.path)) as state:
        await state.define("CREATE TABLE zzz_pcdc_t (n)")
        with file.locked():
            began, insert = time.monotonic(), "INSERT INTO zzz_pcdc_t VALUES (1)"
            writes = [asyncio.create_task(state.run(insert)) for _ in range(30)]
            assert await state.value("SELECT COUNT(*) FROM zzz_pcdc_t") == 0
            assert not writes[-1].done()
            errors = await asyncio.gather(*writes, return_exceptions=True)
            assert all(isinstance(error, DatabaseError) and error.transient for error in errors)
            assert time.monotonic() - began < 30  # they do not wait two seconds each
        await state.run(insert)
    assert file("SELECT COUNT(*) FROM zzz_pcdc_t") == [(1,)]


async def test_a_daemon_outlasts_a_lock_and_a_full_disk(db, pcdc, orders, file):
    http = Listener()
    pcdc.configure(top=file.top | http.top, compare=True)
    daemon = await pcdc.start()
    with file.locked():
        fill(db, 3, stamp="NOW(6)")
        await daemon.logged("database is locked")
        assert (await http.get("/healthz"))[0] == 200
        await http.readiness(503, "database is locked")
        assert (await status(pcdc))["capture"] == "orders" and not pcdc.ids()
    await equal(pcdc, "orders")

    # No file may grow beyond the size that the state's log has now. The others are smaller.
    limit, pid = file.path.with_suffix(".db-wal").stat().st_size, daemon.process.pid
    usual = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (limit, usual[1]))
    with inserting(db):
        await daemon.logged("disk I/O error")
    db("DELETE FROM orders WHERE id = 1")
    resource.prlimit(pid, resource.RLIMIT_FSIZE, usual)
    await equal(pcdc, "orders")
    assert file("PRAGMA integrity_check") == [("ok",)]


async def test_processes_that_start_together_share_one_load(db, pcdc, orders, file):
    fill(db, 2000)
    pcdc.configure(top=file.top, compare=True, partition_rows=50)
    runs = [pcdc.spawn("--once") for _ in range(4)]
    assert [await run.exited() for run in runs] == [0] * 4, [run.stderr for run in runs]
    assert sorted(pcdc.ids()) == list(range(1, 2001))


@pytest.mark.parametrize("compare", [False, True])
async def test_a_kill_loses_no_checkpoint(db, pcdc, orders, file, script, compare):
    fill(db, 200)
    keys = {"batch_size": 10, "partition_rows": 20, "lease": 1, "compare": compare}
    pcdc.configure(top=file.top | {"workers": 1}, **keys, **script.keys(hang_from_id=101))
    script.set("hang")
    daemon = await pcdc.start()
    await pcdc.until(lambda: any(e.batch.rows[-1]["id"] > 100 for e in script.events("call")))
    daemon.kill()
    before = len(script.ids())
    script.clear("hang")
    await pcdc.run("--once")
    assert before >= 20 and set(script.ids()) == set(range(1, 201))
    assert len(script.ids()) <= 200 + 30  # at most the range that was in hand comes again
    assert not list(file.path.with_suffix(".db-nodes").iterdir())


async def test_if_the_file_is_lost_the_daemon_ends_and_the_next_loads_anew(db, pcdc, orders, file):
    fill(db, 3)
    pcdc.configure(top=file.top, compare=True)
    daemon = await pcdc.start()
    await equal(pcdc, "orders")
    shutil.rmtree(file.path.with_suffix(".db-nodes"))
    file.path.unlink()  # and its log stays
    assert await daemon.exited() == 1
    assert daemon.stderr.splitlines()[-1].startswith(f"pcdc-async: the state in {file.path} was")
    assert "Traceback" not in daemon.stderr and not file.path.exists()
    await pcdc.run("--once")
    versions = [change["version"] for change in pcdc.changes()]
    assert pcdc.ids() == [1, 2, 3] * 2 and min(versions[3:]) > max(versions[:3])
