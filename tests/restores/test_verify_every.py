import json

import pytest

from tests.restores.conftest import IN_A_FILE
from tests.support.writing import fill, repeating, table_values

slow = pytest.mark.slow
EDITS = (
    "UPDATE orders SET v = 99 WHERE id = 2; DELETE FROM orders WHERE id = 4; "
    "INSERT INTO orders VALUES (5000, 1, NOW())"
)


@pytest.mark.parametrize(
    "keys",
    [
        {"compare": True},
        pytest.param({}, marks=slow),
        pytest.param({"compare": True, "top": IN_A_FILE, "ordered": True}, marks=slow),
        pytest.param({"where": "id <> 7", "deleted_when": "id = 8"}, marks=slow),
    ],
)
async def test_edits_on_the_copy_are_undone(shop, pcdc, keys):
    shop.fill(1200)
    shop.configure(copied={"verify_every": 0.5}, **keys)
    daemon = await pcdc.start()
    await daemon.logged("the destination is verified")
    right = table_values(shop.copy)
    assert len(right) == (1198 if "where" in keys else 1200)
    shop.copy(f"{EDITS}; INSERT IGNORE INTO orders VALUES (7, 0, NOW()), (8, 0, NOW())")
    await pcdc.until(lambda: table_values(shop.copy) == right)
    await shop.reaches(copied="ok")


@slow
async def test_with_hashed_keys(shop, pcdc):
    shop.fill()
    hashed = {"hash_columns": ["id"], "hash_key": "k" * 32}
    shop.configure(copied={"verify_every": 0.001, **hashed}, compare=True)
    await pcdc.run("--once")
    right = table_values(shop.copy)
    shop.copy("UPDATE orders SET id = 'x' ORDER BY id LIMIT 1")
    await pcdc.run("--once")
    assert table_values(shop.copy) == right


async def test_a_copy_without_checksums(shop, pcdc):
    shop.fill()
    pcdc.configure(handler="tests.verify.stores:Folder", verify_every=0.001)
    await pcdc.run("--once")
    rows = pcdc.directory / "rows"
    (rows / "2").write_text("99")
    (rows / "4").rename(rows / "5000")
    await pcdc.run("--once")
    assert {int(f.name): int(f.read_text()) for f in rows.iterdir()} == table_values(shop.db)


@slow
async def test_a_pass_keeps_to_the_share_and_another_process_goes_on_with_it(shop, pcdc):
    fill(shop.db, 20_000)
    shop.configure()
    await pcdc.run("--once")
    shop.copy("UPDATE orders SET v = 1 WHERE id = 20000")
    shop.configure(top={"compare_share": 0.0001}, copied={"verify_every": 0.001}, lease=2)
    first = await pcdc.start()
    position = "SELECT position FROM zzz_pcdc_audits WHERE capture = 'copied'"
    await pcdc.until(lambda: shop.db.one(position))
    first.kill()
    (passed,) = json.loads(json.loads(shop.db.one(position))["after"])
    assert passed < 20_000

    shop.copy("UPDATE orders SET v = 1 WHERE id = 1")
    shop.configure(copied={"verify_every": 3600}, lease=2)
    await (await pcdc.start()).logged("the destination is verified")
    assert shop.copy("SELECT id FROM orders WHERE v") == [(1,)]


@slow
async def test_rows_that_keep_changing_are_no_fault(shop, pcdc):
    shop.fill()
    shop.configure(copied={"verify_every": 0.001}, compare=True)
    with repeating(shop.db, "UPDATE orders SET v = v + 1", pause=0.002):
        daemon = await pcdc.start()
        await pcdc.until(lambda: daemon.stderr.count("the destination is verified") >= 3)
    assert "may be wrong" not in daemon.stderr


@slow
async def test_a_row_that_cannot_be_repaired_is_reported_until_it_can(shop, pcdc):
    shop.fill()
    shop.configure(copied={"verify_every": 0.001})
    await pcdc.run("--once")
    shop.copy("CREATE TRIGGER spoil BEFORE UPDATE ON orders FOR EACH ROW SET NEW.v = 99")
    shop.copy("UPDATE orders SET v = 1 WHERE id = 2")
    await pcdc.run("--once")
    status = (await shop.statuses())["copied"]
    assert status["state"] == "stalled" and "1 row could not be repaired" in status["reasons"][0]
    shop.copy("DROP TRIGGER spoil")
    await pcdc.run("--once")
    assert shop.is_copied() and (await shop.states())["copied"] == "ok"


async def test_it_needs_a_handler_that_can_be_verified(pcdc):
    pcdc.configure(verify_every=60)
    assert "verify_every needs a handler" in (await pcdc.run("check", code=78)).stderr
