"""Which changes the daemon marks as those of a load."""

import pytest

from tests.support.daemon import ORDERS

OLD_ROWS = "INSERT INTO orders VALUES (1, 10, '2020-01-01'), (2, 20, '2020-01-02')"
METHODS = {
    "stamp": {},
    "long": {"partition_rows": 1},
    "long and ordered": {"partition_rows": 1, "ordered": True},
    "from a time": {"start": "2019-01-01T00:00:00"},
    "compare": {"compare": True, "timestamp_column": False},
    "both": {"compare": True},
    "ordered": {"compare": True, "ordered": True},
}


async def ops_of_a_run(pcdc):
    pcdc.output.unlink(missing_ok=True)
    await pcdc.run("--once")
    return {((c["after"] or c["before"])["id"], c["op"]) for c in pcdc.changes()}


def configure(pcdc, **keys):
    pcdc.configure(options={"path": pcdc.output, "format": "debezium"}, **keys)


@pytest.mark.parametrize(
    "method", ["stamp", *(pytest.param(m, marks=pytest.mark.slow) for m in list(METHODS)[1:])]
)
async def test_a_first_load_and_a_replay_are_reads(pcdc, db, method):
    db(f"{ORDERS}; {OLD_ROWS}")
    configure(pcdc, **METHODS[method])
    assert await ops_of_a_run(pcdc) == {(1, "r"), (2, "r")}
    db("UPDATE orders SET v = 11 WHERE id = 1; INSERT INTO orders (id) VALUES (3)")
    assert await ops_of_a_run(pcdc) == {(1, "c"), (3, "c")}
    await pcdc.run("replay", "orders")
    assert await ops_of_a_run(pcdc) == {(1, "r"), (2, "r"), (3, "r")}


@pytest.mark.slow
async def test_a_start_from_now_has_no_reads(pcdc, db):
    db(f"{ORDERS}; {OLD_ROWS}")
    configure(pcdc, compare=True, start="now")
    assert await ops_of_a_run(pcdc) == set()
    db("UPDATE orders SET v = 11 WHERE id = 1; DELETE FROM orders WHERE id = 2")
    assert await ops_of_a_run(pcdc) == {(1, "c"), (2, "d")}


@pytest.mark.slow
@pytest.mark.parametrize("keys", [{}, {"start": "now", "partition_rows": 1}])
async def test_the_first_writes_to_an_empty_table_are_no_reads(pcdc, db, keys):
    db(ORDERS)
    configure(pcdc, **keys)
    assert await ops_of_a_run(pcdc) == set()
    db("INSERT INTO orders (id) VALUES (1), (2)")
    assert await ops_of_a_run(pcdc) == {(1, "c"), (2, "c")}


@pytest.mark.slow
async def test_a_soft_delete_has_the_whole_row(pcdc, db):
    db(f"{ORDERS}; {OLD_ROWS}")
    configure(pcdc, deleted_when="v = 20")
    assert await ops_of_a_run(pcdc) == {(1, "r"), (2, "d")}
    (delete,) = (change for change in pcdc.changes() if change["op"] == "d")
    assert delete["before"] == {"id": 2, "v": 20, "updated_at": 1577923200000000}
    assert delete["after"] is None


@pytest.mark.slow
@pytest.mark.parametrize("method", ["stamp", "compare"])
async def test_the_rest_of_a_rejected_batch_is_still_of_a_load(pcdc, db, tmp_path, method):
    (tmp_path / "picky.py").write_text(
        "from pcdc_async import Rejected\n"
        "async def handle(batch):\n"
        "    if any(row['id'] == 1 for row in batch.rows):\n"
        "        raise Rejected('no')\n"
        "    print(batch.rows[0]['id'], batch.is_load)\n"
    )
    db(f"{ORDERS}; {OLD_ROWS}")
    pcdc.configure(handler="picky:handle", **METHODS[method])
    assert (await pcdc.run("--once", code=1)).stdout == "2 True\n"
