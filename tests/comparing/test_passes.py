"""A table with no timestamp: what a pass finds, when it is made, and how ranges change size."""

import time

import pytest

from tests.comparing.consumer import (
    compared,
    configure,
    equal,
    fill,
    range_count,
    reads_of,
    since,
)
from tests.support.writing import repeating


async def test_once_makes_one_pass_and_delivers_only_what_differs(pcdc, items):
    fill(items, 1000)
    configure(pcdc)
    await pcdc.run("--once")
    assert since(pcdc, 0) == [("upsert", id) for id in range(1, 1001)]

    items("UPDATE items SET v = 1 WHERE id IN (1, 500); DELETE FROM items WHERE id = 700")
    items("INSERT INTO items (id) VALUES (-5), (5000)")
    await pcdc.run("--once")
    assert since(pcdc, 1000) == [("delete", 700), *(("upsert", id) for id in (-5, 1, 500, 5000))]
    await pcdc.run("--once")
    assert len(pcdc.changes()) == 1005


@pytest.mark.parametrize("db", ["8.4", "mariadb"], indirect=True)
async def test_ranges_split_and_merge_as_the_table_grows_and_shrinks(pcdc, items):
    configure(pcdc)
    await pcdc.start()
    fill(items, 2000)
    await equal(pcdc)
    await compared(pcdc)
    assert range_count(items) >= 14
    assert len(pcdc.changes()) == 2000

    items("TRUNCATE items")
    await equal(pcdc)
    await pcdc.until(lambda: range_count(items) == 1)
    fill(items, 300, first=900)
    await equal(pcdc)
    await compared(pcdc)
    assert len(pcdc.changes()) == 4300


async def test_the_last_range_stays_small_and_leaves_no_small_ranges_behind(pcdc, items):
    fill(items, 300)
    configure(pcdc, compare_every=0.3)
    await pcdc.start()
    for first in range(301, 501, 20):
        await compared(pcdc)
        fill(items, 20, first=first)
    await compared(pcdc)
    sizes = "SELECT MAX(row_count * is_end) <= 15 AND COUNT(*) <= 8 FROM zzz_pcdc_ranges"
    await pcdc.until(lambda: items.one(sizes))
    assert sorted(pcdc.ids()) == list(range(1, 501))


async def test_a_cascade_a_new_key_and_a_row_that_leaves_where(pcdc, db):
    db(
        "CREATE TABLE parents (id INT PRIMARY KEY); INSERT INTO parents VALUES (1), (2), (3);"
        "CREATE TABLE items (id INT PRIMARY KEY, v INT, a INT, b INT,"
        " FOREIGN KEY (a) REFERENCES parents (id) ON DELETE CASCADE,"
        " FOREIGN KEY (b) REFERENCES parents (id) ON DELETE SET NULL);"
        "INSERT INTO items VALUES (1, 0, 1, 3), (2, 0, 3, 2), (3, 0, 3, 3), (4, 0, 3, 3),"
        " (5, 9, 3, 3), (6, 0, 3, 3)"
    )
    configure(pcdc, where="v < 9", deleted_when="v = 8")
    await pcdc.start()
    await equal(pcdc, where="v < 8")
    db("DELETE FROM parents WHERE id < 3; UPDATE items SET id = 30 WHERE id = 3")
    db("UPDATE items SET v = ELT(id - 3, 9, 0, 8) WHERE id BETWEEN 4 AND 6")
    await equal(pcdc, columns=("id", "v", "b"), where="v < 8")
    await compared(pcdc)
    deletes, upserts = [1, 3, 4, 6], [2, 5, 30]
    assert since(pcdc, 5) == [("delete", n) for n in deletes] + [("upsert", n) for n in upserts]


@pytest.mark.parametrize("db", ["8.4", "mariadb"], indirect=True)
async def test_an_alter_arrives_with_no_replay(pcdc, items):
    fill(items, 250)
    configure(pcdc)
    await pcdc.start()
    await equal(pcdc)
    for change, columns in [
        ("ADD w INT DEFAULT 7, ALGORITHM = INSTANT", ("id", "w")),
        ("RENAME COLUMN w TO x", ("id", "x")),
        ("MODIFY v VARCHAR(9)", ("id", "v")),
    ]:
        await past_the_second(pcdc)
        items(f"ALTER TABLE items {change}")
        await equal(pcdc, columns=columns)
    items("CREATE TABLE new LIKE items; INSERT INTO new SELECT * FROM items WHERE id % 2")
    items("RENAME TABLE items TO old, new TO items")
    await equal(pcdc)


async def past_the_second(pcdc):
    """Wait until the daemon has had its second look at the table's last change."""
    sql = (
        "SELECT MIN(read_at) > MAX(GREATEST(CREATE_TIME, IFNULL(UPDATE_TIME, CREATE_TIME)))"
        " + INTERVAL 1 SECOND FROM zzz_pcdc_ranges, information_schema.TABLES"
        " WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = capture"
    )
    pcdc.db("SET time_zone = '+00:00' /*!80000 , information_schema_stats_expiry = 0 */")
    await pcdc.until(lambda: pcdc.db.one(sql))


def hints_asked(db):
    return db.one(
        "SELECT SUM(COUNT_STAR) FROM performance_schema.events_statements_summary_by_digest "
        "WHERE DIGEST_TEXT LIKE %s",
        "%TABLE_NAME , `UPDATE_TIME` , `CREATE_TIME`%",
    )


async def test_a_quiet_table_is_read_only_after_compare_every(pcdc, items):
    items("CREATE TABLE often LIKE items")
    fill(items, 250)
    fill(items, 10, "often")
    configure(pcdc, {}, {"table": "often", "compare_every": 0.3})
    await pcdc.start()
    await equal(pcdc)
    await past_the_second(pcdc)
    await compared(pcdc)
    before, asked, often = reads_of(items, "items"), hints_asked(items), reads_of(items, "often")
    await pcdc.until(lambda: hints_asked(items) > asked + 10)
    await pcdc.until(lambda: reads_of(items, "often") >= often + 20)
    assert reads_of(items, "items") == before


async def test_a_busy_table_keeps_to_the_share_and_lets_a_small_one_pass(pcdc, items):
    items("CREATE TABLE small LIKE items; INSERT INTO small VALUES (1, 0)")
    fill(items, 20_000)
    configure(pcdc, {}, {"table": "small"}, top={"compare_share": 0.01})
    await pcdc.run("--once")
    assert len(pcdc.changes()) == 20_001  # a load is exempt
    began = time.monotonic()
    with repeating(items, "UPDATE items SET v = v + 1 WHERE id = 9999", pause=0.05):
        await pcdc.start()
        items("UPDATE small SET v = 1; INSERT INTO items VALUES (30000, 0)")
        await pcdc.until(lambda: {1, 30000} <= {id for _, id in since(pcdc, 20_001)})
        read = items.one("SELECT COUNT(*) FROM zzz_pcdc_ranges WHERE worker_id = 2")
    # Each range costs at least 10 ms, a minute is saved up, and four workers may be in debt.
    assert read <= (60 + time.monotonic() - began) * 0.01 / 0.01 + 4
    assert read < range_count(items)


async def test_two_nodes_share_a_pass(pcdc, items, script):
    fill(items, 2000)
    script.set("hang")
    configure(pcdc, top={"workers": 2}, **script.keys())
    daemons = [await pcdc.start(), await pcdc.start()]
    await pcdc.until(lambda: len(script.events("call")) == 4)
    assert {call.pid for call in script.events("call")} == {d.process.pid for d in daemons}
    script.clear("hang")
    await compared(pcdc)
    assert sorted(script.ids()) == list(range(1, 2001))


async def test_state_is_small_and_a_pass_that_finds_little_rewrites_no_record(pcdc, items):
    fill(items, 25_000)
    configure(pcdc, partition_rows=8000)
    await pcdc.run("--once")
    records = items("SELECT id, LENGTH(data) FROM zzz_pcdc_entries ORDER BY id")
    assert len(records) == 4
    assert sum(size for _, size in records) < 12 * 25_000
    await pcdc.run("--once")
    assert items("SELECT id, LENGTH(data) FROM zzz_pcdc_entries ORDER BY id") == records

    items("UPDATE items SET v = 1 WHERE id = 5; DELETE FROM items WHERE id = 6")
    await pcdc.run("--once")
    await pcdc.run("--once")
    assert since(pcdc, 25_000) == [("delete", 6), ("upsert", 5)]
    *kept, (_, patch) = items("SELECT id, LENGTH(data) FROM zzz_pcdc_entries ORDER BY id")
    assert (kept, patch < 100) == (records, True)


async def test_ranges_are_bounded_in_bytes(pcdc, db, script):
    db("CREATE TABLE items (id INT PRIMARY KEY, data LONGBLOB)")
    fill(db, 90)
    configure(pcdc, **script.keys())
    await pcdc.run("--once")
    db("UPDATE items SET data = REPEAT('x', 1000000) WHERE id > 60")
    db("UPDATE items SET data = REPEAT('x', 20000000) WHERE id = 70")
    await pcdc.run("--once")
    assert sorted(script.ids()[90:]) == list(range(61, 91))
    batches = [[len(row["data"] or b"") for row in batch.rows] for batch in script.batches()]
    assert max(sum(sizes) for sizes in batches if len(sizes) > 1) <= 16 * 2**20
    db("DROP TABLE items")


async def test_a_gap_between_the_ranges_stalls_the_capture_and_is_named(pcdc, items):
    fill(items, 1000)
    configure(pcdc)
    await pcdc.run("--once")
    items("DELETE FROM zzz_pcdc_ranges WHERE is_end")
    # A split leaves the notes of its range loose, and filing them reads the bounds of all ranges.
    items("UPDATE zzz_pcdc_entries SET range_id = 0, file_at = '2020-01-01'")
    daemon = await pcdc.start()
    await pcdc.until(lambda: "leave a gap" in daemon.stderr or daemon.code is not None)
    assert daemon.code is None and "stalled" in daemon.stderr
