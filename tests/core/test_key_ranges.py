"""First loads and whole replays, which are cut and read along the primary key."""

import json

import pytest

from tests.operations.listener import status
from tests.support.mysql import FLAVOURS
from tests.support.writing import OLD, fill

pytestmark = pytest.mark.usefixtures("orders")

IN_KEY_ORDER = f"{OLD} + INTERVAL n SECOND"
SHUFFLED = f"{OLD} + INTERVAL n * 37 % 1000 SECOND"
ALL = list(range(1, 1001))
STAMP = "updated_at DATETIME(6) NOT NULL DEFAULT '2025-01-01', KEY (updated_at)"


def rows_read_by(db, index):
    return db.one(
        "SELECT COUNT_FETCH FROM performance_schema.table_io_waits_summary_by_index_usage "
        "WHERE OBJECT_SCHEMA = DATABASE() AND OBJECT_NAME = 'orders' AND INDEX_NAME = %s",
        index,
    )


def partition_sizes(db, name="orders"):
    sql = f"SELECT processed_qty FROM zzz_pcdc_progress_{name} WHERE processed_qty ORDER BY id"
    return [rows for (rows,) in db(sql)]


@pytest.mark.parametrize("stamp", [IN_KEY_ORDER, SHUFFLED, OLD], ids=["rising", "shuffled", "one"])
async def test_a_load_and_a_replay_go_by_key_whatever_the_stamps(db, pcdc, stamp):
    fill(db, 1000, stamp=stamp)
    pcdc.configure(batch_size=10)
    last_line = json.loads((await pcdc.run("--once")).stderr.splitlines()[-1])
    assert sorted(pcdc.ids()) == ALL
    assert partition_sizes(db) == [100] * 10
    assert 2000 <= rows_read_by(db, "PRIMARY") <= 2100  # once to cut, and once to deliver
    assert rows_read_by(db, "idx_cdc") < 200
    assert last_line["event"].startswith("delivered 1,000 rows in ")
    assert (last_line["rows"], last_line["dead_letters"]) == ({"orders": 1000}, 0)

    await pcdc.run("replay", "orders")
    await pcdc.run("--once")
    assert sorted(pcdc.ids()[1000:]) == ALL
    assert partition_sizes(db) == [100] * 20


async def test_dense_numbers_are_cut_without_passing_them_and_sparse_ones_are_counted(db, pcdc):
    fill(db, 20_000)
    db("DELETE FROM orders WHERE id <= 8000 AND id % 4 = 0")
    db(f"INSERT INTO orders (id, updated_at) SELECT 1e6 + id * 100, {OLD} FROM orders LIMIT 9000")
    pcdc.configure(batch_size=4000, partition_rows=8000)
    before = rows_read_by(db, "PRIMARY")
    await pcdc.run("--once")
    # Cutting reads seven samples of 250 keys, the third range's keys, and the last one's twice.
    assert rows_read_by(db, "PRIMARY") - before < 27_000 + 1750 + 8000 + 10_000 + 100
    assert sorted(pcdc.ids()) == [id for (id,) in db("SELECT id FROM orders ORDER BY id")]
    assert partition_sizes(db) == [6000, 8000, 8000, 5000]


async def test_keys_that_are_dense_only_in_short_blocks_make_full_partitions(db, pcdc):
    fill(db, 9000)
    db("UPDATE orders SET id = id + id DIV 600 * 100000, updated_at = updated_at ORDER BY id DESC")
    pcdc.configure(batch_size=4000, partition_rows=8000)
    await pcdc.run("--once")
    assert partition_sizes(db) == [8000, 1000]


async def test_few_but_large_rows_are_shared_among_the_workers(db, pcdc):
    db("ALTER TABLE orders ADD body MEDIUMTEXT")
    fill(db, 1500)
    db("UPDATE orders SET body = REPEAT('x', 30000), updated_at = updated_at; ANALYZE TABLE orders")
    pcdc.configure(exclude_columns=["body"])
    await pcdc.run("--once")
    assert len(sizes := partition_sizes(db)) > 1 and sum(sizes) == len(pcdc.ids()) == 1500


async def test_ordered_loads_and_replays_keep_the_order_of_stamps(db, pcdc):
    fill(db, 1000, stamp=SHUFFLED)
    pcdc.configure(batch_size=50, partition_rows=100, ordered=True)
    await pcdc.run("--once")
    await pcdc.run("replay", "orders")
    await pcdc.run("--once")
    assert pcdc.ids() == sorted(ALL, key=lambda id: id * 37 % 1000) * 2
    assert rows_read_by(db, "PRIMARY") == 0


KEYS = {
    "composite": ("a INT, b VARCHAR(9), PRIMARY KEY (b, a)", "n % 7, CONCAT('k', n DIV 7)"),
    "falling": ("a INT, b INT, PRIMARY KEY (a DESC, b)", "n % 7, n"),
    "text": (
        "a VARCHAR(9) COLLATE utf8mb4_general_ci PRIMARY KEY, b INT",
        "CONCAT(ELT(n % 3 + 1, 'a', 'É', 'Z'), n), n",
    ),
    "latin": ("a VARCHAR(9) CHARSET latin1 PRIMARY KEY, b INT", "CONCAT('é', n), n"),
    "bytes": ("a BINARY(16) PRIMARY KEY, b INT", "UNHEX(LEFT(SHA2(n, 256), 32)), n"),
    "prefix": ("a TEXT, b INT, PRIMARY KEY (a(9))", "CONCAT(n * 37 % 101, REPEAT('x', 50)), n"),
    "shared_prefix": (
        "a VARCHAR(99), b INT, PRIMARY KEY (a(2), b)",
        "CONCAT('same', n * 37 % 11), n",
    ),
    "member": ("a ENUM('z', 'a', 'm'), b INT, PRIMARY KEY (a, b)", "n % 3 + 1, n"),
    "members": ("a SET('z', 'a', 'm'), b INT, PRIMARY KEY (a, b)", "n % 8, n"),
    "floating": ("a FLOAT PRIMARY KEY, b INT", "n / 7, n"),
    "exact": ("a DECIMAL(30, 20) PRIMARY KEY, b INT", "n / 7 - 3, n"),
    "moments": (
        "a TIMESTAMP(3), b TIME, PRIMARY KEY (a, b)",
        f"{OLD} + INTERVAL n % 5 DAY, n % 59",
    ),
    "bits": ("a BIT(64) PRIMARY KEY, b INT", "18446744073709551615 - n, n"),
    "with_stamp": ("a INT, b INT, PRIMARY KEY (updated_at, b)", "n, n"),
}


@pytest.mark.parametrize("db", FLAVOURS, indirect=True)
async def test_every_kind_of_key_is_cut_and_each_row_comes_once(db, pcdc):
    db.many("INSERT INTO orders (id) VALUES (%s)", [(id,) for id in range(1, 51)])
    for name, (columns, values) in KEYS.items():
        db(f"CREATE TABLE {name} ({columns}, {STAMP}) CHARSET utf8mb4")
        db(f"INSERT INTO {name} (a, b) SELECT {values} FROM (SELECT id AS n FROM orders) AS o")
    db("CREATE TABLE in_parts LIKE falling")
    db("ALTER TABLE in_parts PARTITION BY HASH (b) PARTITIONS 3")
    db("INSERT INTO in_parts SELECT * FROM falling")
    names = [*KEYS, "in_parts"]
    pcdc.configure(*({"table": name} for name in names), batch_size=4, partition_rows=10)
    await pcdc.run("--once")
    for name in names:
        keys = [str(change["key"]) for change in pcdc.changes() if change["table"] == name]
        assert len(keys) == len(set(keys)) == 50, name
        sizes = partition_sizes(db, name)
        assert len(sizes) > 1 if "prefix" in name else sizes == [10] * 5, name


@pytest.mark.parametrize("db", FLAVOURS, indirect=True)
async def test_keys_at_the_ends_of_their_range(db, pcdc):
    shifts = {"t0": -(2**63) - 1, "t1": -1, "t2": 2**63 - 550, "t3": 2**64 - 1001}
    for name, shift in shifts.items():
        db(f"CREATE TABLE {name} (id BIGINT {'UNSIGNED' * (shift >= -1)} PRIMARY KEY, {STAMP})")
        db.many(f"INSERT INTO {name} (id) VALUES (%s)", [(id + shift,) for id in ALL])
    pcdc.configure(*({"table": name} for name in shifts), batch_size=50, partition_rows=100)
    await pcdc.run("--once")
    for name, shift in shifts.items():
        ids = sorted(change["key"]["id"] for change in pcdc.changes() if change["table"] == name)
        assert ids == [id + shift for id in ALL]


@pytest.mark.parametrize("alter", [None, "MODIFY id INT", "MODIFY id VARCHAR(9)"])
async def test_a_failed_partition_goes_on_from_its_place(db, pcdc, script, alter):
    fill(db, 1000, stamp=IN_KEY_ORDER)
    db("UPDATE orders SET v = -1, updated_at = updated_at WHERE id = 250")
    pcdc.configure(batch_size=10, **script.keys(poison="raise"))
    await pcdc.run("--once", code=1)
    assert 250 not in script.ids() and 230 in script.ids()
    if alter:
        db(f"ALTER TABLE orders {alter}")
    script.set("cured")
    await pcdc.run("--once")
    ids = sorted(map(int, script.ids()))
    assert (sorted(set(ids)) if "VARCHAR" in str(alter) else ids) == ALL


async def test_rows_that_change_during_a_load_come_once_as_live_changes(db, pcdc, script):
    fill(db, 1000, stamp=OLD)
    script.set("hang")
    pcdc.configure(batch_size=10, top={"workers": 1}, look_ahead=False, **script.keys())
    await pcdc.start()
    await pcdc.until(lambda: script.events("call"))
    db("UPDATE orders SET v = 1 WHERE id = 900; UPDATE orders SET id = 0 WHERE id = 901")
    db("INSERT INTO orders (id) VALUES (2000); DELETE FROM orders WHERE id = 902")

    cuts = "SELECT COUNT(*) FROM zzz_pcdc_progress_orders WHERE track = 2 AND NOT is_complete"
    assert db.one(cuts) <= 4  # the rest is not cut before it is needed
    found = await status(pcdc)
    (load,) = found["loads"]
    assert load["rows_expected"] == pytest.approx(1000, rel=0.1)
    assert found["backlog_rows"] == pytest.approx(1000, rel=0.1)

    script.clear("hang")
    await pcdc.until(lambda: len(script.ids()) >= 1000)
    assert sorted(script.ids()) == [id for (id,) in db("SELECT id FROM orders ORDER BY id")]
    assert script.ids().index(2000) < script.ids().index(800)


async def test_two_nodes_share_a_load_of_rows_with_one_stamp(db, pcdc, script):
    fill(db, 1000, stamp=OLD)
    script.set("hang")
    pcdc.configure(batch_size=25, partition_rows=50, top={"workers": 2}, **script.keys())
    daemons = [await pcdc.start(), await pcdc.start()]
    await pcdc.until(lambda: len(script.events("call")) == 4)
    assert {call.pid for call in script.events("call")} == {d.process.pid for d in daemons}
    script.clear("hang")
    await pcdc.until(lambda: len(script.ids()) >= 1000)
    assert sorted(script.ids()) == ALL


async def test_cutting_keeps_to_max_rows_per_second(db, pcdc):
    fill(db, 1000, stamp=OLD)
    pcdc.configure(max_rows_per_second=25, batch_size=50)
    await pcdc.start()
    cuts = "SELECT created_at, expected_qty FROM zzz_pcdc_progress_orders WHERE expected_qty"
    (first, rows), (second, _), *_ = await pcdc.until(lambda: len(found := db(cuts)) > 1 and found)
    assert rows == 50
    assert (second - first).total_seconds() > 1


async def test_a_load_from_a_start_time_takes_only_those_stamps(db, pcdc):
    fill(db, 1000, stamp=SHUFFLED)
    pcdc.configure(batch_size=10, start="2025-01-01T00:10:00")
    await pcdc.run("--once")
    assert sorted(pcdc.ids()) == [id for id in ALL if id * 37 % 1000 >= 600]
    assert rows_read_by(db, "PRIMARY") == 0


@pytest.mark.parametrize("db", ["8.4", "mariadb"], indirect=True)
async def test_keys_that_differ_only_past_what_the_server_sorts_by(db, pcdc):
    db.many("INSERT INTO orders (id) VALUES (%s)", [(id,) for id in range(1, 61)])
    db(f"CREATE TABLE t (k TEXT, n INT, PRIMARY KEY (k(100), n), {STAMP})")
    db("INSERT INTO t (k, n) SELECT CONCAT(REPEAT('a', 20000), 999 - id), id FROM orders")
    by_stamp, by_key = {"name": "by_stamp"}, {"name": "by_key", "partition_rows": 20}
    pcdc.configure(by_stamp, by_key, table="t", batch_size=7)
    await pcdc.run("--once")
    assert sorted(change["key"]["n"] for change in pcdc.changes()) == sorted([*range(1, 61)] * 2)
