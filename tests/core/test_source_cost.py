"""Work that is slow on the server must neither be repeated without pause nor hold up the rest."""

import pytest

from tests.operations.listener import Listener
from tests.support.daemon import ORDERS
from tests.support.writing import converged, fill

pytestmark = pytest.mark.usefixtures("orders")

ROWS = 100_000


@pytest.mark.parametrize("commit_wait", ["locks", pytest.param("none", marks=pytest.mark.slow)])
async def test_polls_do_not_keep_walking_the_rows_of_an_open_transaction(
    db, pcdc, account, commit_wait
):
    fill(db, ROWS)
    db(ORDERS.replace("orders", "quiet"))
    login, http = account("ALL ON *.*"), Listener()
    keys = {"start": "now", "commit_wait": commit_wait, "look_ahead": 1}
    pcdc.configure({}, {"table": "quiet"}, mysql=login, top=http.top, **keys)
    await pcdc.start()
    writer = db.another()
    writer("BEGIN; UPDATE orders SET v = 1")
    # Each walk reads every page of the table, and the undo log for each row.
    requests = "SHOW GLOBAL STATUS LIKE 'Innodb_buffer_pool_read_requests'"
    before = int(db(requests)[0][1])
    db("SELECT id FROM orders FORCE INDEX (idx_cdc) ORDER BY updated_at DESC LIMIT 1")
    one_walk = int(db(requests)[0][1]) - before
    assert one_walk > ROWS

    for id in range(1, 101):  # each takes a poll or two
        db("INSERT INTO quiet (id) VALUES (%s)", id)
        await pcdc.until(lambda: id in pcdc.ids())  # noqa: B023
        await http.get("/metrics")
    assert int(db(requests)[0][1]) - before < 40 * one_walk
    writer("ROLLBACK; INSERT INTO orders (id) VALUES (1000000)")
    # The polls first wait out what their last walk cost. On a busy machine, that is up to 150 s.
    await pcdc.until(lambda: 1000000 in pcdc.ids(), timeout=180)


async def test_pages_shrink_until_a_slow_condition_fits_the_deadline(db, pcdc):
    fill(db, 400)
    pcdc.configure(where="SLEEP(0.005) = 0", mysql={"query_timeout": 1}, look_ahead=False)
    await pcdc.start()
    await converged(pcdc)


async def test_pruning_holds_no_live_row(db, pcdc):
    fill(db, 2)
    pcdc.configure(hard_deletes=True, prune_after=0, look_ahead=False, mysql={"query_timeout": 200})
    await pcdc.run("init")
    db("DELETE FROM orders WHERE id = 1")
    await pcdc.run("--once")
    db(
        "INSERT INTO zzz_pcdc_deletes_orders (row_key, deleted_at) VALUES ('[0]', '2025-01-01'); "
        "CREATE TRIGGER slowly BEFORE DELETE ON zzz_pcdc_deletes_orders FOR EACH ROW DO SLEEP(200)"
    )
    pruning = "SELECT ID FROM information_schema.PROCESSLIST WHERE INFO = 'DO SLEEP(200)'"
    await pcdc.start()
    ((pruner,),) = await pcdc.until(lambda: db(pruning))
    db("INSERT INTO orders () VALUES ()")
    await converged(pcdc)
    assert db(pruning) == [(pruner,)]
    db(f"KILL {pruner}")
