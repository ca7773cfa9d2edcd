"""`state move`."""

import contextlib
import tomllib

import pytest

from pcdc_async.api.errors import SetupError
from pcdc_async.state import copying, moving
from pcdc_async.state.sqlite.file import OnSQLite
from tests.comparing.consumer import ITEMS, fill
from tests.support import writing
from tests.support.stores import contents

pytestmark = pytest.mark.usefixtures("orders")

SLOW = pytest.mark.slow


def without_identity(store):
    return {name: rows for name, rows in contents(store).items() if name != "zzz_pcdc_source"}


def counts(store):
    return {name: len(rows) for name, rows in without_identity(store).items()}


@pytest.mark.parametrize(
    "way",
    [
        ("source", "sqlite"),
        ("sqlite", "source"),
        pytest.param(("source", "server"), marks=SLOW),
        pytest.param(("server", "source"), marks=SLOW),
        pytest.param(("sqlite", "server"), marks=SLOW),
        pytest.param(("server", "sqlite"), marks=SLOW),
    ],
    ids=" to ".join,
)
async def test_nothing_is_delivered_again(db, pcdc, new_store, script, way):
    old, new = map(new_store, way)
    db(ITEMS)
    fill(db, 500)
    db("UPDATE items SET v = -1 WHERE id > 290")  # more dead letters than one page holds
    writing.fill(db, 30)
    captures = {}, {"table": "items", "compare": True}, {"name": "paused"}
    keys = script.keys(poison="reject") | {"partition_rows": 50}
    pcdc.configure(*captures, top=old.top, **keys)
    await pcdc.run("--once", code=1)
    await pcdc.run("pause", "paused")
    before, delivered = contents(old), script.batches()
    ((last_number,),) = old("SELECT MAX(sequence) FROM zzz_pcdc_sequence")

    said = (await pcdc.run("state", "move", new.url)).stdout
    assert contents(old) == before and counts(new) == counts(old)
    if new.top:
        assert tomllib.loads(said.split("\n\n")[1]) == new.top
    pcdc.configure(*captures, top=new.top, **keys)
    db("INSERT INTO orders (id) VALUES (31); DELETE FROM items WHERE id = 5")
    await pcdc.run("--once")
    batches = script.batches()[len(delivered) :]
    changes = [(b.table, [r["id"] for r in b.rows], list(b.deleted)) for b in batches]
    assert sorted(changes) == [("items", [], [{"id": 5}]), ("orders", [31], [])]
    assert min(b.version for b in batches) > max(b.version for b in delivered)
    assert new("SELECT MAX(sequence) FROM zzz_pcdc_sequence")[0][0] > last_number
    assert "210 dead letters" in (await pcdc.run("dead-letters", "list", "items")).stderr
    assert contents(old) == before


async def test_what_is_refused(db, pcdc, file, new_store):
    async def refusal(url):
        return (await pcdc.run("state", "move", url, code=78)).stderr

    pcdc.configure()
    assert "nothing to move" in await refusal(file.url)
    assert "or the word `source`" in await refusal("state.db")
    assert "must be sqlite:///" in await refusal("sqlite://state.db")
    daemon = await pcdc.start()
    assert "Stop every daemon" in await refusal(file.url)
    await daemon.stop()
    pcdc.configure(hard_deletes=True)
    assert "hard_deletes needs our tables on the source" in await refusal(file.url)
    assert not file.path.exists()

    pcdc.configure()
    await pcdc.run("state", "move", file.url)
    stores = new_store("source"), file
    db("UPDATE zzz_pcdc_audits SET birth = NULL")  # it is about the place, and does not move
    before = list(map(contents, stores))
    for store in stores:
        assert "holds state already" in await refusal(store.url)
    assert list(map(contents, stores)) == before

    await pcdc.run("remove", "*", "--yes")
    pcdc.configure(top=file.top)
    await pcdc.run("state", "move", "source")
    assert contents(stores[0]) == before[0]


async def test_a_mirror_in_the_same_database_and_a_password_stay_behind(
    db, pcdc, new_database, account
):
    target = new_database()
    login = account(f"CREATE, SELECT, INSERT, UPDATE, DELETE ON {target.name}.*", password="p@ss")
    pcdc.configure(handler="mysql", options={"url": db.url, "table": "copy"})
    writing.fill(db, 1)
    await pcdc.run("--once")
    url = target.url.replace("root", f"{login['user']}:p@ss")
    said = (await pcdc.run("state", "move", url)).stdout
    assert url.replace("p@ss", "${STATE_PASSWORD}") in said and "p@ss" not in said
    assert ("zzz_pcdc_mirrors",) in set(db("SHOW TABLES")) - set(target("SHOW TABLES"))


async def test_a_killed_move_is_never_used_and_can_be_run_again(db, pcdc, file, new_store):
    new = new_store("source")
    writing.fill(db, 30)
    pcdc.configure(compare=True)
    await pcdc.run("init")
    pcdc.configure(compare=True, top=file.top)
    await pcdc.run("--once")

    # The move gets as far as this table, where a write waits and a read does not.
    (blocker := db.another())("BEGIN; SELECT * FROM zzz_pcdc_ranges FOR UPDATE")
    waits = "SELECT 1 FROM information_schema.PROCESSLIST WHERE INFO LIKE 'INSERT%zzz_pcdc_ranges%'"

    def is_held_up():
        nonlocal move
        if move.code is not None:  # it has given up waiting before we looked
            move = pcdc.spawn("state", "move", "source")
        return db(waits)

    move = pcdc.spawn("state", "move", "source")
    await pcdc.until(is_held_up)
    move.kill()
    blocker("ROLLBACK")
    await pcdc.until(
        lambda: (
            not db(
                "SELECT 1 FROM performance_schema.metadata_locks "
                "WHERE OBJECT_TYPE = 'USER LEVEL LOCK'"
            )
            and not db(waits)
        )
    )
    assert new("SELECT 1 FROM zzz_pcdc_sequence")

    pcdc.configure(compare=True)
    for command in "--once", "status":
        assert "has not finished" in (await pcdc.run(command, code=78)).stderr
    pcdc.configure(compare=True, top=file.top)
    await pcdc.run("state", "move", "source")
    assert counts(new) == counts(file)
    pcdc.configure(compare=True)
    await pcdc.run("--once")
    assert len(pcdc.ids()) == 30


async def test_a_run_during_the_move_leaves_it_unfinished(pcdc, file, new_store, monkeypatch):
    pcdc.configure(top=file.top)
    await pcdc.run("--once")
    measure = moving.clock_difference

    async def after_a_run(*states):
        await pcdc.run("--once")
        return await measure(*states)

    monkeypatch.setattr(moving, "clock_difference", after_a_run)
    with (
        contextlib.closing(OnSQLite(file.path)) as origin,
        contextlib.closing(OnSQLite(new_store("sqlite").path)) as target,
    ):
        with pytest.raises(SetupError, match="was used during the move"):
            await moving.move(origin, target)
        with pytest.raises(SetupError, match="has not finished"):
            await moving.require_whole(target)


@SLOW
async def test_large_rows_are_copied_a_few_at_a_time(pcdc, file, new_store):
    pcdc.configure(top=file.top, compare=True)
    await pcdc.run("--once")
    for size in [400_000] * 10 + [3_000_000] + [10] * 300:
        columns = "capture, range_id, kind, version, entry_count, file_at, created_at, data"
        file(
            f"INSERT INTO zzz_pcdc_entries ({columns}) VALUES ('x', 1, 2, 1, 1, 1, 1, %s)",
            bytes([size % 251]) * size,
        )
    new, sizes = new_store("sqlite"), []
    with (
        contextlib.closing(OnSQLite(file.path)) as origin,
        contextlib.closing(OnSQLite(new.path)) as target,
    ):
        async for page in copying._pages(origin, "zzz_pcdc_entries", ["id", "data"]):
            sizes.append((len(page), sum(len(data) for _, data in page)))
        await moving.move(origin, target)
    assert all(rows == 1 or (rows <= 200 and size <= 2**20) for rows, size in sizes)
    assert sum(rows for rows, _ in sizes) == 311 and contents(new) == contents(file)
