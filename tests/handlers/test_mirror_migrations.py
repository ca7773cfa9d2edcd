"""Empty tables, and migrations after which the mirror must become equal with no command."""

import asyncio
from dataclasses import replace

import pytest

from pcdc_async import Column
from pcdc_async.destination import common_type
from pcdc_async.mysql.session import finish_kills
from pcdc_async.toolkit import ROW_ID
from pcdc_plugins.mirror import Mirror
from pcdc_plugins.mirror.layout import definition
from tests.handlers.tables import columns_of, shown, snapshot
from tests.support.waiting import eventually

both = pytest.mark.parametrize("db", ["8.4", "mariadb"], indirect=True)

# Each is a table of its own. Its steps run one by one, and the mirror must be equal after each.
MIGRATIONS = {
    "added": ["ALTER TABLE {} ADD c INT DEFAULT 3 AFTER id, ADD d INT", "ALTER TABLE {} DROP a"],
    "renamed": ["ALTER TABLE {} RENAME COLUMN a TO c", "ALTER TABLE {} ADD a VARCHAR(9)"],
    "added_again": ["ALTER TABLE {} DROP b", "ALTER TABLE {} ADD b DATE DEFAULT '2020-01-02'"],
    "swapped": ["ALTER TABLE {} RENAME COLUMN a TO b, RENAME COLUMN b TO a"],
    "widened": [
        "ALTER TABLE {} MODIFY a TEXT, MODIFY b DECIMAL(20,2)",
        "UPDATE {0} SET b = 0 WHERE b IS NULL; ALTER TABLE {0} MODIFY b BIGINT NOT NULL",
    ],
    "narrowed": [
        "UPDATE {0} SET a = id, b = 1; ALTER TABLE {0} MODIFY a CHAR(1), MODIFY b TINYINT",
        "DELETE FROM {0} WHERE id = 3; ALTER TABLE {0} MODIFY a ENUM('1', '2')",
    ],
    "key_retyped": [
        "ALTER TABLE {} MODIFY id BIGINT",
        "ALTER TABLE {0} MODIFY id VARCHAR(9); INSERT INTO {0} (id) VALUES ('x')",
        "DELETE FROM {0} WHERE id = 'x'; ALTER TABLE {0} MODIFY id SMALLINT",
    ],
    "key_renamed": [
        "ALTER TABLE {} RENAME COLUMN id TO code",
        "DELETE FROM {0}; ALTER TABLE {0} RENAME COLUMN code TO number",
    ],
    "emptied": [
        "DELETE FROM {0}; ALTER TABLE {0} MODIFY id CHAR(9), MODIFY a INT",
        "ALTER TABLE {} ADD c INT FIRST, DROP PRIMARY KEY, ADD PRIMARY KEY (c)",
        "ALTER TABLE {} DROP PRIMARY KEY",
    ],
}


@pytest.mark.parametrize("once", [False, pytest.param(True, marks=pytest.mark.slow)])
@both
async def test_the_mirror_is_equal_after_each_migration(pcdc, db, new_database, once):
    copy = new_database(db.server)
    for table in MIGRATIONS:
        db(f"""CREATE TABLE {table} (id INT PRIMARY KEY, a VARCHAR(9), b INT);
            INSERT INTO {table} VALUES (1, 'one', 1000), (2, 'two', NULL), (3, 'three', 30)""")
    db("CREATE TABLE never_filled (id INT PRIMARY KEY)")
    tables = [*MIGRATIONS, "never_filled"]
    capture = {"table": None, "tables": ["*"], "handler": "mysql", "options": {"url": copy.url}}
    pcdc.configure(capture, batch_size=1, retry_delay=0.05, top={"compare_share": 1})

    def unequal():
        found = {table: (shown(db, table), shown(copy, table)) for table in tables}
        return {table: pair for table, pair in found.items() if pair[0] != pair[1]}

    daemon = None if once else await pcdc.start()
    for step in range(4):
        for table, steps in MIGRATIONS.items():
            for sql in ["DO 0", *steps][step : step + 1]:
                db(sql.format(table))
        if once:
            await pcdc.run("--once")
            if unequal():  # a conversion that outlasts the stop is done at the next start
                await pcdc.run("--once")
            assert not unequal()
        else:
            await eventually(lambda: not unequal(), explain=lambda: f"{unequal()}\n{daemon.stderr}")


@pytest.fixture
def source(db, new_database):
    source = new_database(db.server)
    source("CREATE TABLE orders (id INT PRIMARY KEY, a VARCHAR(9) NOT NULL, b INT)")
    return source


@both
async def test_an_empty_table_is_made_and_altered_but_not_by_an_old_batch(db, source, started):
    mirror = await started(Mirror, url=db.url)
    for change in "ENGINE=InnoDB", "DROP b, MODIFY a CHAR(2)", "DROP id, ADD PRIMARY KEY (a)":
        old = snapshot(source)
        source(f"ALTER TABLE orders {change}")
        await mirror.handle(snapshot(source, key_columns=["a" if "KEY" in change else "id"]))
        await mirror.handle(old)
        assert shown(db) == shown(source)
    db("DROP TABLE orders")
    await mirror.handle(snapshot(source, key_columns=["a"]))
    assert db("SELECT * FROM orders") == []


@pytest.mark.parametrize("key", ["a", "_pcdc_id"])
async def test_an_empty_batch_with_another_key_leaves_the_rows(db, source, started, key):
    source("INSERT INTO orders VALUES (1, 'one', 10)")
    mirror = await started(Mirror, url=db.url)
    await mirror.handle(first := snapshot(source))
    columns = *first.columns, *[ROW_ID] * (key == ROW_ID.name)
    await mirror.handle(replace(snapshot(source, rows=[], key_columns=[key]), columns=columns))
    await mirror.handle(replace(first, rows=[{"id": 2, "a": "two", "b": 20}]))
    assert db("SELECT id FROM orders") == [(1,), (2,)]


@pytest.mark.parametrize("stops", [False, True])
async def test_a_type_changes_after_the_last_batch(db, source, started, stops):
    source("INSERT INTO orders VALUES (1, 'one', 1), (2, 'two', 2), (3, 'three', 3)")
    mirror = await started(Mirror, url=db.url)
    await mirror.handle(snapshot(source))
    source("UPDATE orders SET a = id; ALTER TABLE orders MODIFY a INT")
    whole, tasks = snapshot(source), asyncio.all_tasks()
    for row in whole.rows:
        await mirror.handle(replace(whole, rows=[row]))
    if stops:
        await mirror.stop()
        await finish_kills()
        assert asyncio.all_tasks() == tasks
        await (await started(Mirror, url=db.url)).handle(replace(whole, rows=[]))
    await eventually(lambda: shown(db) == shown(source))


# Two types, each with a value at its edge.
PAIRS = [
    ("int", "-1", "int unsigned", "4294967295"),
    ("bigint", "-1", "bigint unsigned", "9223372036854775807"),
    ("decimal(20,0)", "-1", "bigint unsigned", "18446744073709551615"),
    ("decimal(4,3)", "1.125", "mediumint", "8388607"),
    ("float", "0.1", "int", "2147483647"),
    ("double", "1e300", "decimal(30,2)", "1234567890123456789012345678.01"),
    ("bit(8)", "255", "tinyint", "-1"),
    ("date", "'1000-01-01'", "timestamp(3)", "'2020-01-01 00:00:00.5'"),
    ("time(2)", "'-01:00:00.25'", "datetime", "'2020-01-01'"),
    ("int", "10", "date", "'2020-01-02'"),
    ("char(2) charset latin1", "'é€'", "varchar(1) charset gbk", "'订'"),
    ("tinytext charset latin1", "REPEAT('é', 255)", "tinytext", "'😀'"),
    ("enum('a','b')", "'a'", "enum('b','c')", "'c'"),
    ("json", "'[1]'", "varchar(3)", "'{'"),
    ("binary(2)", "X'ff00'", "varchar(3)", "'😀😀😀'"),
    ("point", "POINT(1, 2)", "linestring", "LINESTRING(POINT(0, 0), POINT(1, 1))"),
]


def test_values_of_two_types_come_back_unchanged_from_their_common_type(db):
    for first, a, second, b in PAIRS:
        db(f"""DROP TABLE IF EXISTS orders; CREATE TABLE orders (a {first}, b {second});
            INSERT INTO orders VALUES ({a}, {b})""")
        before, columns = db("SELECT * FROM orders"), columns_of(db)
        for one, other in columns, columns[::-1]:
            db(f"ALTER TABLE orders MODIFY {definition(common_type(one, other, key=False))}")
        db(f"ALTER TABLE orders MODIFY a {first}, MODIFY b {second}")
        assert db("SELECT * FROM orders") == before, (first, second)


def test_keys_that_either_collation_tells_apart_stay_apart():
    loose = Column("id", "varchar(9)", False, "utf8mb4", "utf8mb4_general_ci")
    other = replace(loose, collation="utf8mb4_0900_as_cs")
    assert common_type(loose, other, key=True).collation == "utf8mb4_bin"
    assert common_type(loose, other, key=False) == loose
