"""A dump that is loaded in place, of the source, of our state, or of the mirror."""

import pytest

from tests.restores.conftest import IN_A_FILE, dump
from tests.support.mysql import FLAVOURS
from tests.support.writing import converged, table_values

slow = pytest.mark.slow


@pytest.mark.parametrize(
    "keys", [{"compare": True}, pytest.param({"hard_deletes": True}, marks=slow)]
)
async def test_a_restore_while_no_daemon_runs(shop, pcdc, keys):
    shop.fill(100)
    shop.configure(**keys)
    await pcdc.run("init")
    await pcdc.run("--once")
    restore = dump(shop.db)
    shop.write()
    shop.db("DELETE FROM orders WHERE id BETWEEN 11 AND 100")
    await pcdc.run("--once")
    assert len(table_values(shop.copy)) == 12

    restore()
    assert await shop.states() == {"copied": "behind", "logged": "behind"}
    await pcdc.run("--once")
    assert shop.is_copied() and len(table_values(shop.copy)) == 100
    statuses = await shop.statuses()
    assert (statuses["copied"]["state"], statuses["copied"]["doubt"]) == ("ok", None)
    assert statuses["logged"]["state"] == "stalled"
    assert "pcdc-async acknowledge logged" in statuses["logged"]["reasons"][0]

    assert "may be wrong" in (await pcdc.run("--once")).stderr
    assert "Cleared: logged" in (await pcdc.run("acknowledge", "*")).stdout
    await pcdc.run("--once")
    assert await shop.states() == {"copied": "ok", "logged": "ok"}


@pytest.mark.parametrize("compare", [False, pytest.param(True, marks=slow)])
async def test_a_restore_under_a_running_daemon(shop, pcdc, compare):
    shop.fill()
    shop.configure(compare=compare)
    await pcdc.start()
    await shop.delivered()
    await shop.reaches(copied="ok", logged="ok")
    restore = dump(shop.db)
    shop.write()
    await shop.delivered()

    restore()
    await pcdc.until(shop.is_copied)
    statuses = await shop.reaches(copied="ok", logged="stalled")
    assert statuses["logged"]["doubt"]["needs_person"]

    shop.write()
    await shop.delivered()
    await pcdc.run("reset", "logged")
    await shop.reaches(copied="ok", logged="ok")


async def test_a_mirror_that_keeps_deleted_rows_loses_only_those_of_the_lost_past(shop, pcdc):
    shop.fill()
    shop.configure()
    await pcdc.run("--once")
    shop.db("DELETE FROM orders WHERE id = 5")
    restore = dump(shop.db)
    shop.write()
    await pcdc.run("--once")

    restore()
    await pcdc.run("--once")
    assert table_values(shop.copy) == table_values(shop.db) | {5: 0}
    assert (await shop.states())["copied"] == "ok"


@slow
async def test_a_restore_that_undoes_no_delivery_is_nothing_to_a_mirror(shop, pcdc):
    shop.fill()
    shop.configure(compare=True)
    await pcdc.run("--once")
    dump(shop.db)()
    assert "repairing" not in (await pcdc.run("--once")).stderr
    assert await shop.states() == {"copied": "ok", "logged": "stalled"}


@slow
async def test_with_state_elsewhere_comparing_mends_every_consumer(shop, pcdc):
    shop.fill()
    shop.configure(top=IN_A_FILE, compare=True)
    await pcdc.start()
    restore = dump(shop.db)
    shop.write()
    await shop.delivered()

    restore()
    await converged(pcdc)
    await pcdc.until(shop.is_copied)
    await shop.reaches(copied="ok", logged="ok")


@pytest.mark.parametrize("top", [IN_A_FILE, pytest.param({}, marks=slow)])
async def test_without_compare_the_state_tells_that_the_table_went_back(shop, pcdc, top):
    shop.fill()
    shop.configure(top=top)
    await pcdc.run("--once")
    restore = dump(shop.db, "orders")
    shop.write()
    await pcdc.run("--once")

    restore()
    await pcdc.run("--once")
    assert shop.is_copied()
    assert await shop.states() == {"copied": "ok", "logged": "stalled"}


@slow
async def test_rows_that_the_application_may_have_deleted_are_left_to_a_person(shop, pcdc):
    shop.fill()
    shop.configure()
    await pcdc.run("--once")
    shop.db("DELETE FROM orders WHERE id = 10")
    dump(shop.db, "orders")()
    await pcdc.run("--once")
    assert 10 in table_values(shop.copy)
    status = (await shop.statuses())["copied"]
    assert status["state"] == "stalled" and "1 row that we may not delete" in status["reasons"][0]

    await pcdc.run("verify", "copied", "--repair")
    assert shop.is_copied() and (await shop.states())["copied"] == "ok"


@slow
@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM orders WHERE id > 8",
        "TRUNCATE orders",
        "ALTER TABLE orders MODIFY updated_at DATETIME NOT NULL DEFAULT NOW() ON UPDATE NOW()",
        "DELETE FROM orders WHERE id < 5; OPTIMIZE TABLE orders",
    ],
)
async def test_ordinary_work_is_not_taken_for_a_restore(shop, pcdc, sql):
    shop.fill()
    shop.db("UPDATE orders SET updated_at = updated_at + INTERVAL 0.4 SECOND")
    shop.configure()
    await pcdc.run("--once")
    dump(shop.db)  # for the time that it lets pass
    shop.db(sql)
    await pcdc.run("--once")
    assert await shop.states() == {"copied": "ok", "logged": "ok"}


@pytest.mark.parametrize("fault", ["restored", pytest.param("dropped", marks=slow)])
async def test_a_mirror_that_goes_back_is_repaired(shop, pcdc, fault):
    shop.fill()
    shop.configure(compare=True)
    daemon = await pcdc.start()
    await shop.delivered()
    restore = dump(shop.copy)
    shop.write()
    shop.db("DELETE FROM orders WHERE id = 5")
    await pcdc.until(shop.is_copied)
    await pcdc.until(lambda: marks_are_stored(shop))

    restore() if fault == "restored" else shop.copy("DROP TABLE orders")
    await daemon.logged("the destination is verified")
    assert shop.is_copied()
    await shop.reaches(copied="ok", logged="ok")


def marks_are_stored(shop):
    highest = shop.copy.one("SELECT MAX(precedence) DIV 2 FROM zzz_pcdc_versions_orders")
    return shop.db.one("SELECT MAX(mark) FROM zzz_pcdc_audits") == highest


@slow
async def test_a_new_destination_is_loaded(shop, pcdc, new_database):
    shop.fill()
    shop.configure()
    await pcdc.run("--once")
    shop.copy = new_database()
    shop.configure()
    await pcdc.run("--once")
    assert shop.is_copied()
    assert "repairing" not in (await pcdc.run("--once")).stderr


@pytest.mark.parametrize("compare", [True, pytest.param(False, marks=slow)])
async def test_after_the_file_is_lost_versions_rise_and_surplus_rows_go(shop, pcdc, compare):
    shop.fill()
    shop.configure(top=IN_A_FILE, compare=compare)
    await pcdc.run("--once")
    # As if the last host's clock had been a day ahead.
    day = 86400 * 10**6
    shop.copy(f"UPDATE zzz_pcdc_versions_orders SET precedence = precedence + {2 * day}")
    shop.copy(
        "UPDATE zzz_pcdc_mirrors SET record = LPAD(CAST(record AS UNSIGNED) + %s, 20, '0') "
        "WHERE LEFT(name, 1) = x'00'",
        day,
    )
    before = pcdc.changes()
    for file in pcdc.directory.glob("state.db*"):
        if file.is_file():
            file.unlink()
    shop.write()
    shop.db("DELETE FROM orders WHERE id = 5")

    await pcdc.run("--once")
    assert shop.is_copied()
    after = pcdc.changes()[len(before) :]
    assert len(after) == 11
    assert min(c["version"] for c in after) > max(c["version"] for c in before)
    assert await shop.states() == {"copied": "ok", "logged": "ok"}


@slow
async def test_two_sources_that_write_one_mirror_do_not_alarm_each_other(shop, pcdc, own_server):
    first = shop.db
    shop.fill()
    shop.configure(hard_deletes=True)
    await pcdc.run("init")
    await pcdc.run("--once")
    second = own_server(FLAVOURS["8.4"]())
    second(f"CREATE DATABASE {first.name}; RENAME TABLE orders TO {first.name}.orders")
    second(f"USE {first.name}; INSERT INTO orders (id) VALUES (100)")
    second.name = first.name
    shop.configure(hard_deletes=True)
    await pcdc.run("init")
    await pcdc.run("--once")
    assert table_values(shop.copy) == table_values(first) | table_values(second)


async def test_the_source_is_never_its_own_mirror(shop, pcdc):
    shop.fill()
    shop.copy = shop.db
    shop.configure(top=IN_A_FILE, compare=True)
    daemon = pcdc.spawn()
    await daemon.logged("mirrored onto itself")
    assert shop.db("SHOW TABLES") == [("orders",)]


@slow
async def test_a_restore_that_is_loaded_in_parts_ends_whole(shop, pcdc):
    shop.fill(20)
    shop.configure(top=IN_A_FILE)
    daemon = await pcdc.start()
    await shop.delivered()
    shop.write()
    await shop.delivered()
    dump(shop.db)
    shop.db("CREATE TABLE part LIKE orders; INSERT INTO part SELECT * FROM orders WHERE id <= 12")
    shop.db("RENAME TABLE orders TO rest, part TO orders")
    await pcdc.until(lambda: "is verified" in daemon.stderr or "may not delete" in daemon.stderr)
    shop.db("INSERT INTO orders SELECT id, 5, updated_at FROM rest WHERE id BETWEEN 13 AND 20")
    await pcdc.until(lambda: table_values(shop.copy).items() >= table_values(shop.db).items())


@slow
async def test_a_lost_update_is_repaired_though_new_rows_have_taken_the_lost_ids(shop, pcdc):
    shop.fill()
    shop.configure(top=IN_A_FILE)
    await pcdc.run("--once")
    restore = dump(shop.db)
    shop.write()
    await pcdc.run("--once")
    restore()
    shop.db("INSERT INTO orders () VALUES (), ()")
    await pcdc.run("--once")
    assert shop.is_copied()


@slow
async def test_acknowledge_leaves_a_repair_that_is_still_to_come(shop, pcdc):
    shop.fill()
    shop.configure(compare=True)
    await pcdc.run("--once")
    shop.db("UPDATE zzz_pcdc_audits SET reason = 'x', noticed_at = UTC_TIMESTAMP()")
    assert "None of these" in (await pcdc.run("acknowledge", "*")).stdout
    assert (await shop.states())["copied"] == "behind"


@slow
async def test_a_move_raises_no_alarm_and_a_file_that_is_lost_after_it_does(
    shop, pcdc, new_database
):
    shop.fill()
    shop.configure(compare=True)
    await pcdc.run("--once")
    dump(shop.db)
    for url in new_database().url, IN_A_FILE["state"]["url"]:
        await pcdc.run("state", "move", url)
        shop.configure(top={"state": {"url": url}}, compare=True)
        assert "destination" not in (await pcdc.run("--once")).stderr
    (pcdc.directory / "state.db").unlink()
    shop.db("DELETE FROM orders WHERE id = 5")
    await pcdc.run("--once")
    assert shop.is_copied()
    assert "destination" not in (await pcdc.run("--once")).stderr


@slow
async def test_a_table_that_is_newer_than_the_dump_goes_on(shop, pcdc):
    pcdc.configure({"table": None, "tables": ["*"]}, top={"compare_share": 1})
    daemon = await pcdc.start()
    restore = dump(shop.db)
    shop.db("CREATE TABLE late (id INT PRIMARY KEY); INSERT INTO late VALUES (1)")
    await pcdc.until(lambda: pcdc.ids() == [1])
    restore()
    await daemon.logged("starts anew")
    shop.db("INSERT INTO late VALUES (2)")
    await pcdc.until(lambda: 2 in pcdc.ids())
    await shop.reaches(late="stalled")


@slow
async def test_surplus_rows_of_a_shared_copy_are_left_to_a_person(shop, pcdc):
    shop.fill()
    shop.configure(compare=True, copied={"name": "former"})
    await pcdc.run("--once")
    shop.configure(compare=True)
    await pcdc.run("--once")
    restore = dump(shop.db)
    shop.write()
    await pcdc.run("--once")
    restore()
    await pcdc.run("--once")
    assert "2 rows that we may not delete" in (await shop.statuses())["copied"]["reasons"][0]
