"""What the mirror holds, whatever the order of batches."""

import asyncio
import itertools
import random
import signal
import subprocess
import sys

import pytest

from pcdc_async import Column, Rejected, SetupError, Unavailable
from pcdc_async.api.batch import EncodedText
from pcdc_async.sandbox import free_port
from pcdc_async.testing import make_batch
from pcdc_async.toolkit import DatabaseError
from pcdc_plugins.mirror import Mirror
from tests.handlers.tables import create_every_type, quoted, rows_of, snapshot
from tests.support.waiting import eventually

COLUMNS = Column("id", "int", False), Column("v", "varchar(20)", True, "utf8mb4", "utf8mb4_bin")
NAMES = Column("id", "varchar(20)", False, "utf8mb4", "utf8mb4_general_ci"), COLUMNS[1]

both = pytest.mark.parametrize("db", ["8.4", "mariadb"], indirect=True)
crossings = pytest.mark.parametrize(
    ("origin", "db"), list(itertools.product(["8.4", "mariadb"], repeat=2)), indirect=["db"]
)


def batch(version, rows=(), deleted=(), columns=COLUMNS):
    rows = [{"id": id, "v": v} for id, v in dict(rows).items()]
    return make_batch(
        rows, deleted=[{"id": id} for id in deleted], version=version, columns=columns
    )


def held(db):
    return dict(db("SELECT id, v FROM orders"))


@pytest.fixture
async def mirror(started, db):
    return await started(Mirror, url=db.url)


@crossings
async def test_every_type_is_copied_exactly(origin, db, mirror, new_database):
    source = new_database(origin)
    create_every_type(source)
    for _ in "inserted", "updated":
        await mirror.handle(snapshot(source))
        assert rows_of(db) == rows_of(source)
    assert len(db("SELECT * FROM orders")[0]) == len(rows_of(source)[0])


KEYS = {
    "BIGINT": ["-1", "0", "1"],
    "BIGINT UNSIGNED": ["18446744073709551615", "18446744073709551614"],
    "BINARY(16)": ["X'00'", "X'ff27'"],
    "VARCHAR(200)": ["'a'", "'B'", "''", r"'\\'''", "REPEAT('😀', 200)"],
    "CHAR(3) CHARSET latin1": ["'é'", "'z'"],
    "ENUM('z','2','1')": ["'z'", "'1'", "'2'"],
    "BIT(9)": ["0", "49", "256"],
    "DECIMAL(30,10)": ["100", "0.0000001", "10000000000000000000.1", "10000000000000000000.2"],
    "FLOAT": ["0.1", "1.2345678"],
    "TIMESTAMP(3)": ["'2020-01-01'", "'2020-01-01 00:00:00.5'"],
    "DATE": ["'0000-00-00'", "'2020-01-01'"],
    "TIME": ["'-00:30:00'", "'00:30:00'"],
}


@both
async def test_any_key_is_updated_displaced_and_deleted(db, started, new_database):
    source = new_database()
    for at, (kind, values) in enumerate(KEYS.items()):
        table = f"订单 `{at}` %s {{x}}"
        name, keys = quoted(table), {"key_columns": ["select", "n"]}
        source(f"""SET sql_mode = '';
            CREATE TABLE {name} (`select` {kind}, n INT, v INT, PRIMARY KEY (`select`, n));
            INSERT INTO {name} VALUES {", ".join(f"({v}, 1, {n})" for n, v in enumerate(values))}
        """)
        mirror = await started(Mirror, url=db.url, check=False)
        await mirror.handle(first := snapshot(source, table, **keys))
        db(f"ALTER TABLE {name} ADD UNIQUE (v)")
        source(f"UPDATE {name} SET v = (v + 1) % {len(values)}")
        await mirror.handle(snapshot(source, table, **keys))
        await mirror.handle(first)
        assert rows_of(db, table) == rows_of(source, table), kind
        *deleted, kept = rows_of(source, table)
        await mirror.handle(snapshot(source, table, rows=[], deleted=deleted, **keys))
        assert rows_of(db, table) == [kept], kind


@both
async def test_a_key_on_a_prefix_and_a_name_too_long_for_ours(db, mirror, new_database):
    source, table = new_database(), "t" * 64
    source(f"""CREATE TABLE {table} (id TEXT, b VARBINARY(4000), PRIMARY KEY (id(50), b(9)));
        INSERT INTO {table} VALUES (REPEAT('a', 5000), 'x'), ('b', REPEAT('y', 4000))""")
    await mirror.handle(snapshot(source, table, key_columns=["id", "b"]))
    assert rows_of(db, table) == rows_of(source, table)


@pytest.mark.slow
async def test_keys_that_only_the_sources_collation_tells_apart(started, new_database):
    source, db = new_database(), new_database("mariadb")
    source("CREATE TABLE orders (id VARCHAR(9) PRIMARY KEY, v INT)")
    source("INSERT INTO orders VALUES ('a', 1), ('a ', 2), ('😀', 3), ('😁', 4)")
    await (await started(Mirror, url=db.url)).handle(snapshot(source))
    assert held(db) == held(source)


@both
async def test_an_old_batch_neither_overwrites_nor_revives(db, mirror):
    await mirror.handle(batch(5, {1: "new"}, deleted=[2]))
    await mirror.handle(batch(4, {1: "old", 2: "old", 3: "only"}))
    await mirror.handle(batch(5, {2: "tied"}))
    await mirror.handle(batch(3, deleted=[1, 3]))
    assert held(db) == {1: "new", 3: "only"}
    await mirror.handle(batch(6, {2: "again"}))
    await mirror.handle(make_batch(deleted=[{"id": 1, "v": "soft"}], version=6, columns=COLUMNS))
    assert held(db) == {2: "again", 3: "only"}


@both
async def test_a_late_load_keeps_the_changes_that_came_before_it(db, mirror):
    db("CREATE TABLE orders (id INT PRIMARY KEY, v VARCHAR(20), UNIQUE (v))")
    await mirror.handle(batch(5, {1: "new", 300: "v599"}, deleted=[2, 400]))
    load = {id: f"v{id}" for id in range(600)}
    for _ in "sent", "repeated":
        await mirror.handle(batch(4, load))
        kept = {id: v for id, v in load.items() if id not in (2, 400, 599)}
        assert held(db) == kept | {1: "new", 300: "v599"}


@both
async def test_doubles_keep_every_bit(db, mirror):
    chance = random.Random(7)
    values = [None, 0.0, -0.0, 0.1, 1e15, 1e16, 5e-324, sys.float_info.min, -sys.float_info.max]
    values += [chance.uniform(-1, 1) * 10.0 ** chance.randint(-30, 30) for _ in range(500)]
    columns = COLUMNS[0], Column("v", "double")
    await mirror.handle(batch(1, enumerate(values), columns=columns))
    found = [v for (v,) in db("SELECT v FROM orders ORDER BY id")]
    assert found == values
    with pytest.raises(DatabaseError):
        await mirror.handle(batch(2, {1: float("nan")}, columns=columns))


@both
async def test_a_key_that_changes_case_in_any_order(db, mirror):
    cases = itertools.product([(2, 3), (3, 2), (2, 2)], itertools.permutations(range(3)))
    expected = {}
    for n, ((deleted_at, upserted_at), order) in enumerate(cases):
        batches = [
            batch(1, {f"bob{n}": "old"}, columns=NAMES),
            batch(deleted_at, deleted=[f"bob{n}"], columns=NAMES),
            batch(upserted_at, {f"Bob{n}": "new"}, columns=NAMES),
        ]
        for at in order:
            await mirror.handle(batches[at])
        expected[f"Bob{n}"] = "new"
    assert held(db) == expected


@both
async def test_unique_values_move_between_rows_under_concurrent_disorder(db, started):
    db("CREATE TABLE orders (id INT PRIMARY KEY, v VARCHAR(20), UNIQUE (v(5)))")
    chance, state, batches = random.Random(7), {}, []
    for version in range(1, 120):
        ids = chance.sample(range(12), 4)
        state = {id: v for id, v in state.items() if id not in ids}
        free = sorted({f"v{n}" for n in range(14)} - set(state.values()))
        state |= dict(zip(ids[1:], chance.sample(free, 3), strict=True))
        batches.append(batch(version, {id: state[id] for id in ids[1:]}, deleted=ids[:1]))
    batches += chance.sample(batches, 30)
    batches.sort(key=lambda b: b.version + chance.uniform(0, 15))
    mirrors = [await started(Mirror, url=db.url, connections=2) for _ in range(3)]
    await asyncio.gather(*(chance.choice(mirrors).handle(b) for b in batches))
    assert held(db) == state


@both
async def test_a_table_of_the_users_keeps_its_own_shape(db, mirror):
    db("""CREATE TABLE parents (id INT PRIMARY KEY);
        CREATE TABLE orders (v VARCHAR(99) UNIQUE, id INT AUTO_INCREMENT PRIMARY KEY,
          note INT DEFAULT 1, twice INT AS (note * 2), FOREIGN KEY (id) REFERENCES parents (id))""")
    columns = *COLUMNS, Column("twice", "int")
    rows = [{"id": 0, "v": "a", "twice": 9}, {"id": 1, "v": "b", "twice": 9}]
    await mirror.handle(make_batch(rows, columns=columns))
    db("UPDATE orders SET note = 4")
    await mirror.handle(make_batch([rows[0] | {"v": "c"}], columns=columns))
    assert db("SELECT * FROM orders ORDER BY id") == [("c", 0, 4, 8), ("b", 1, 4, 8)]


async def test_an_index_stricter_than_the_source_is_named(db, mirror):
    db("CREATE TABLE orders (id INT PRIMARY KEY, v VARCHAR(20) UNIQUE)")
    with pytest.raises(SetupError, match="unique index"):
        await mirror.handle(batch(1, {1: "same", 2: "same"}))


async def test_fresh_versions_mend_what_was_done_by_hand(db, mirror):
    await mirror.handle(batch(1, {1: "a", 2: "b"}))
    for version, damage in enumerate(
        [
            "UPDATE orders SET v = 'edited'; INSERT INTO orders VALUES (3, 'surplus')",
            "TRUNCATE orders",
            "ALTER TABLE orders DROP v",
            "DROP TABLE orders",
            "DROP TABLE orders, zzz_pcdc_versions_orders, zzz_pcdc_mirrors",
        ],
        start=2,
    ):
        db(damage)
        await mirror.handle(batch(version, {1: "a", 2: "b"}, deleted=[3]))
        assert held(db) == {1: "a", 2: "b"}, damage


@both
async def test_rows_near_the_packet_limit(db, started):
    limit, usual = 2**20, db.one("SELECT @@max_allowed_packet")
    columns = COLUMNS[0], Column("v", "longblob"), Column("t", "mediumtext", True, "utf8mb4")
    large = [{"id": 0, "v": random.Random(1).randbytes(limit - 9), "t": "'😀" * (limit // 5)}]
    many = [{"id": id, "v": b"\xff" * 999, "t": "😀" * 999} for id in range(1, 600)]
    db(f"SET GLOBAL max_allowed_packet = {limit}")
    try:
        mirror = await started(Mirror, url=db.url)
        await mirror.handle(make_batch(many[:5] + large + many[5:], columns=columns))
        with pytest.raises(Rejected, match="max_allowed_packet"):
            await mirror.handle(make_batch([large[0] | {"v": bytes(limit + 1)}], columns=columns))
    finally:
        db(f"SET GLOBAL max_allowed_packet = {usual}")
    same = db("SELECT * FROM orders ORDER BY id") == [tuple(r.values()) for r in large + many]
    assert same  # a diff of these would be megabytes long


async def test_a_deadlock_is_retried(db, mirror):
    await mirror.handle(batch(1, dict.fromkeys(range(1, 50), "a")))
    other = db.another()
    other("BEGIN; UPDATE orders SET v = 'x' WHERE id BETWEEN 2 AND 40")  # the heavier one wins
    writing = asyncio.create_task(mirror.handle(batch(2, {1: "b", 2: "b"})))
    await eventually(lambda: db("SELECT 1 FROM performance_schema.data_lock_waits"))
    other("UPDATE orders SET v = 'x' WHERE id = 1; ROLLBACK")
    await writing
    assert [held(db)[id] for id in (1, 2, 3)] == ["b", "b", "a"]


async def test_a_process_stopped_in_a_failed_transaction_loses_its_locks(db, mirror):
    db("CREATE TABLE orders (id INT PRIMARY KEY, v VARCHAR(20) UNIQUE)")
    await mirror.handle(batch(1, {1: "a", 2: "b"}))
    other = db.another()
    other("BEGIN; SELECT * FROM orders FOR UPDATE")
    code = f"""
import asyncio
from tests.handlers.test_mirror import Mirror, batch
asyncio.run(Mirror(Mirror.Options(url={db.url!r})).handle(batch(2, {{1: "b"}})))"""
    with subprocess.Popen([sys.executable, "-c", code]) as process:
        try:
            await eventually(lambda: db("SELECT 1 FROM performance_schema.data_lock_waits"))
            process.send_signal(signal.SIGSTOP)
            other("ROLLBACK")
            await mirror.handle(batch(3, {1: "c"}))
        finally:
            process.kill()
    assert held(db) == {1: "c", 2: "b"}


@both
async def test_a_refused_value_is_not_repeated(db, mirror):
    db("CREATE TABLE orders (id INT PRIMARY KEY, v INT)")
    with pytest.raises(DatabaseError, match="refused a value in `v`") as caught:
        await mirror.handle(batch(1, {1: "private"}))
    assert "private" not in str(caught.value)


async def test_a_server_that_is_down_fails_batches_but_not_the_start(started):
    mirror = await started(Mirror, url=f"mysql://root@127.0.0.1:{free_port()}/copy")
    with pytest.raises(Unavailable, match="cannot connect"):
        await mirror.handle(batch(1, {1: "a"}))


@both
async def test_check_names_what_to_fix_and_changes_nothing(db, started, tmp_path):
    user = f"{db.name}_writer"
    db(f"CREATE USER {user}@localhost IDENTIFIED BY 'right'")
    db(f"GRANT SELECT ON {db.name}.* TO {user}@localhost")
    (tmp_path / "password").write_text("right\n")
    login = {"url": db.url, "user": user, "password_file": tmp_path / "password"}
    with pytest.raises(SetupError, match="check user and password"):
        await started(Mirror, **login, password="wrong")
    with pytest.raises(SetupError, match="CREATE DATABASE `absent`"):
        await started(Mirror, url=db.server.url("absent"))
    with pytest.raises(SetupError, match=r"GRANT .* ON \S+") as caught:
        await started(Mirror, **login)
    db(str(caught.value).partition("run ")[2] + "@localhost")
    mirror = await started(Mirror, **login, table="copy")
    assert not db("SHOW TABLES")
    await mirror.handle(batch(1, {1: "a"}))
    assert db("SELECT * FROM copy") == [(1, "a")]


@both
async def test_a_delete_by_text_covers_each_key_that_reads_so_in_any_order(db, mirror):
    columns = Column("id", "varchar(9)", False, "gbk", "gbk_chinese_ci"), COLUMNS[1]
    keys = [EncodedText("?", data, "gbk") for data in (b"\xaa\xa1", b"\xaa\xa2", b"\xaa\xa3")]
    await mirror.handle(batch(1, {keys[0]: "early"}, columns=columns))
    await mirror.handle(batch(4, {keys[1]: "later"}, columns=columns))
    await mirror.handle(batch(3, deleted=["?"], columns=columns))
    await mirror.handle(batch(2, {keys[2]: "early, and delayed"}, columns=columns))
    assert db("SELECT HEX(id), v FROM orders") == [("AAA2", "later")]


async def test_long_values_keep_their_bytes_and_digits(db, mirror):
    columns = COLUMNS[0], Column("t", "longtext", True, "gbk", "gbk_bin"), Column("j", "json")
    data, document = b"\xaa\xa1" * 600_000, f'[1.10, "{"x" * 200}"]'
    row = {"id": 1, "t": EncodedText("?" * 600_000, data, "gbk"), "j": document}
    await mirror.handle(make_batch([row], columns=columns))
    same = db("SELECT CAST(t AS BINARY), j FROM orders") == [(data, document)]
    assert same  # a diff of these would be a megabyte long
