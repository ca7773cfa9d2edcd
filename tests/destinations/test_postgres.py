"""What a reader of PostgreSQL sees, and what an operator is told."""

import asyncio
import contextlib
import json
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import asyncpg
import pytest
from structlog.testing import capture_logs

from pcdc_async import Column, Rejected, SetupError, Unavailable
from pcdc_async.conformance.batches import ID, V, batch, scope, started, until_taken, values
from tests.destinations.postgres_rig import PostgresRig
from tests.support.certificates import plain_certificates
from tests.support.postgres import PostgresServer
from tests.support.proxy import Proxy
from tests.support.waiting import eventually

pytestmark = pytest.mark.server


@pytest.fixture(scope="module")
def postgres():
    with PostgresServer("fsync=off", "DateStyle=German", "IntervalStyle=iso_8601") as server:
        yield server


@pytest.fixture
def rig(postgres):
    return PostgresRig(postgres)


def text(name, type="varchar(40)"):
    return Column(name, type, True, "utf8mb4", "utf8mb4_bin")


def pairs(version, found, **keys):
    return batch(version, [{"id": id, "v": v} for id, v in found.items()], **keys)


def types(rig, table="orders"):
    found = rig.sql(
        "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute WHERE attnum > 0 "
        f"AND attrelid = '\"{table}\"'::regclass AND NOT attisdropped ORDER BY attnum"
    )
    return dict(row.values() for row in found)


async def assert_verifies(handler, sent):
    """The handler gives back the source's keys, and rows that match."""
    about = replace(scope(), table=sent.table, columns=sent.columns, key_columns=sent.key_columns)

    def key_of(row):
        return tuple(row[name] for name in sent.key_columns)

    keys = [key async for page in handler.keys(about) for key in page]
    assert len(keys) == len(sent.rows)
    copies = {key_of(row): row async for page in handler.read(about, keys) for row in page}
    assert copies.keys() == set(map(key_of, sent.rows))
    for row in sent.rows:
        assert handler.matches(about, row, copies[key_of(row)]), row


@contextlib.asynccontextmanager
async def transaction(rig, sql):
    connection = await asyncpg.connect(rig.server.url(rig.name))
    try:
        await connection.execute(f"BEGIN; {sql}")
        yield connection
    finally:
        await connection.close()


WIDEST = Decimal(f"{'9' * 35}.{'9' * 30}")
NATIVE = [
    ("tinyint(1)", "smallint", 2),
    ("smallint unsigned", "integer", 65535),
    ("int unsigned", "bigint", 2**32 - 1),
    ("bigint unsigned", "numeric(20,0)", 2**64 - 1),
    ("decimal(65,30)", "numeric(65,30)", WIDEST),
    ("float", "real", 0.10000000149011612),
    ("double", "double precision", 5e-324),
    ("date", "date", date(1, 1, 2)),
    ("datetime(6)", "timestamp without time zone", datetime(9999, 12, 31, 23, 59, 59, 999998)),
    ("timestamp", "timestamp with time zone", datetime(2025, 1, 31, 9, 30, tzinfo=UTC)),
    ("time(6)", "interval", -timedelta(hours=838, microseconds=1)),
    ("varchar(40)", "text", "\\N\t\r\n\\. \"é😀' null,"),
    ("blob", "bytea", b"\0\\\n\xff"),
    ("json", "jsonb", '{"a": [18446744073709551615, "\\\\\\n"]}'),
]


@pytest.mark.parametrize("count", [2, 200], ids=["merged", "copied"])
async def test_values_arrive_in_native_types(rig, count):
    columns = [ID, *(Column(f"C{n}", source) for n, (source, _, _) in enumerate(NATIVE))]
    full = {f"C{n}": value for n, (_, _, value) in enumerate(NATIVE)}
    rows = [{"id": id} | (full if id % 2 else dict.fromkeys(full)) for id in range(count)]
    async with started(rig, "Orders") as handler:
        await handler.handle(sent := batch(1, rows, columns=columns, table="Orders"))
        await assert_verifies(handler, sent)
    assert list(types(rig, "Orders").values())[1:] == [here for _, here, _ in NATIVE]
    assert sorted(rig.rows("Orders"), key=lambda row: row["id"]) == rows


async def test_values_that_postgresql_cannot_hold(rig):
    documents = {
        '{"a\\u0000": "\\\\u0000 \\u0000"}': {"a␀": "\\u0000 ␀"},
        "{broken\0": "{broken␀",
        '"\\ud800"': '"\\ud800"',
        '"\\udc00"': '"\\udc00"',
        "1e999999": "1e999999",
        "NaN": "NaN",
        "": "",
        "null": None,
    }
    columns = ID, text("t"), Column("d", "date"), Column("s", "timestamp"), Column("j", "json")
    odd = {"t": "a\0secret", "d": "2022-02-30", "s": "0000-00-00 00:00:00"}
    rows = [{"id": id, "j": document} | odd for id, document in enumerate(documents)]
    async with started(rig) as handler:
        with capture_logs() as logs:
            await handler.handle(batch(1, rows, columns=columns))
            await handler.handle(sent := batch(2, rows, columns=columns))
        await assert_verifies(handler, sent)
    found = rig.sql("SELECT * FROM orders ORDER BY id")
    assert [json.loads(row["j"]) for row in found] == list(documents.values())
    assert {(row["t"], row["d"], row["s"]) for row in found} == {("a␀secret", None, None)}
    assert [line["column"] for line in logs if "column" in line] == ["t", "d", "s", "j"]
    assert "secret" not in str(logs)


@pytest.mark.parametrize(
    ("column", "keys"),
    [
        (text("k"), ["\0", "␀", "\uffff␀", "\uffff\0", "\uffff", "\uffff\uffff", "\\0"]),
        (Column("k", "date"), ["0000-00-00", "2022-11-00", "9999-02-31", date(2022, 11, 1)]),
        (Column("k", "datetime(3)"), ["0000-00-00 00:00:00.000", "2022-02-30 01:02:03.450"]),
        (Column("k", "timestamp"), ["0000-00-00 00:00:00", datetime(2025, 1, 1, tzinfo=UTC)]),
        (Column("k", "time"), [timedelta(hours=24), timedelta(hours=-24), timedelta(0)]),
        (Column("k", "float"), [0.10000000149011612, 1.0]),
        (text("k", "text"), ["".join(map(chr, range(256, 9000))) + end for end in "a\\b"]),
        (Column("k", "varbinary(3072)"), [bytes(range(256)) * 12, b""]),
    ],
    ids=lambda value: getattr(value, "type", ""),
)
async def test_odd_keys_stay_apart_and_can_be_deleted(rig, column, keys):
    shape = {"columns": (column, V), "key": ["k"]}
    rows = [{"k": key, "v": v} for v, key in enumerate(keys)]
    async with started(rig) as handler:
        await handler.handle(batch(1, [row | {"v": -1} for row in rows], **shape))
        await handler.handle(sent := batch(2, rows, **shape))
        await assert_verifies(handler, sent)
        await handler.handle(batch(3, deleted=[{"k": keys[0]}], **shape))
    assert rig.sql("SELECT v FROM orders ORDER BY v") == [{"v": v} for v in range(1, len(keys))]


async def test_a_key_that_outgrows_the_index(rig):
    long = "".join(map(chr, range(0x10000, 0x10000 + 768 * 97, 97)))
    rows = [{"k": str(v), "v": v} for v in range(5001)]
    async with started(rig) as handler:
        await handler.handle(batch(1, rows, columns=(text("k"), V), key="k"))
        wide = {"columns": (text("k", "varchar(768)"), V), "key": "k"}
        await handler.handle(batch(2, [new := {"k": long, "v": 0}, rows[0]], **wide))
        await assert_verifies(handler, batch(2, [new, *rows], **wide))


async def test_names_that_postgresql_cannot_use(rig):
    table, names = "é" * 64, ["ü" * 40 + "a", "ü" * 40 + "b", "ctid", "xmin", "XMAX", 'a"$1{x}%']
    columns = [Column(name, "int") for name in names]
    rows = [dict(zip(names, range(at, at + 6), strict=True)) for at in range(100)]
    shape = {"columns": columns, "key": names[1:3], "table": table}
    rig.sql(f"GRANT CREATE ON DATABASE {rig.name} TO {rig.name}")
    async with started(rig, "t", rig.options() | {"schema": "My Shop"}) as handler:
        with capture_logs() as logs:
            await handler.handle(batch(1, rows, **shape))
        await handler.handle(sent := batch(2, rows, **shape))
        await assert_verifies(handler, sent)
    stored_table, *stored = [line["stored_as"] for line in logs if "stored_as" in line]
    (found,) = rig.sql(f'SELECT * FROM {stored_table} WHERE "XMAX" = 4')
    assert found == dict(zip([*stored, *names[4:]], range(6), strict=True))
    assert stored[2:] == ["ctid_a6768917", "xmin_eafb2f50"]


async def test_columns_are_dropped_renamed_and_converted(rig):
    async with started(rig) as handler:
        old = ID, text("v"), Column("gone", "int")
        await handler.handle(batch(1, [{"id": 1, "v": "x", "gone": 1}], columns=old))
        new = ID, Column("V", "int")
        await handler.handle(batch(3, [{"id": 2, "V": 2}], columns=new))
        await handler.handle(batch(2, [{"id": 3, "v": "3", "gone": 1}], columns=old))
        assert types(rig) == {"id": "bigint", "V": "text"}
        await handler.handle(batch(5, [{"id": 1, "V": 1}], columns=new))
        await eventually(lambda: types(rig)["V"] == "integer")
        with pytest.raises(Unavailable, match="read again"):
            await handler.handle(batch(2, [{"id": 4, "v": "x", "gone": 1}], columns=old))
    assert rig.sql("SELECT * FROM orders ORDER BY id") == [{"id": n, "V": n} for n in (1, 2, 3)]


async def test_a_view_keeps_a_dropped_column_and_a_wider_type(rig):
    async with started(rig) as handler:
        old = ID, Column("v", "bigint"), Column("w", "int")
        await handler.handle(batch(1, [{"id": 1, "v": 1, "w": 1}], columns=old))
        rig.sql("CREATE VIEW report AS SELECT * FROM orders")
        with capture_logs() as logs:
            await handler.handle(pairs(2, {2: 2}))
        assert {line["column"] for line in logs if "report" in line.get("reason", "")} == {"v", "w"}
        assert values(rig, "report") == {1: 1, 2: 2}
        rig.sql("DROP VIEW report")
        await handler.handle(pairs(3, {3: 3}))
        await eventually(lambda: types(rig) == {"id": "bigint", "v": "integer"})


async def test_a_view_that_blocks_a_wider_type_is_named_with_the_remedy(rig):
    wider = pairs(2, {2: 2**40}, columns=(ID, Column("v", "bigint")))
    view = "CREATE VIEW report AS SELECT * FROM orders"
    async with started(rig) as handler:
        await handler.handle(pairs(1, {1: 1}))
        rig.sql(view)
        with pytest.raises(SetupError, match="view report depends on") as caught:
            await handler.handle(wider)
        alter = str(caught.value).partition(", run ")[2].partition(", and create")[0]
        rig.sql("BEGIN", "DROP VIEW report", alter, view, "COMMIT")
        await handler.handle(wider)
    assert values(rig, "report") == {1: 1, 2: 2**40}


@pytest.mark.parametrize("index", ["(v)", "(abs(v)) WHERE v <> 0"])
async def test_a_unique_index_of_the_user(rig, index):
    async with started(rig) as handler:
        await handler.handle(pairs(1, {1: 1, 2: 2, 3: 3, 4: 4}))
        rig.sql(f"CREATE UNIQUE INDEX mine ON orders {index}")
        await handler.handle(pairs(2, {1: 2, 2: 1}))
        assert values(rig) == {1: 2, 2: 1, 3: 3, 4: 4}
        await handler.handle(pairs(5, {5: 3}))  # row 3 has given up its value, and comes later
        await handler.handle(pairs(4, {4: 3}))  # row 4 had that value in between
        await handler.handle(pairs(6, {3: 6, 4: 7}))
        with pytest.raises(SetupError, match=r'"mine" refuses two rows'):
            await handler.handle(pairs(7, {8: 8, 9: 8}))
    assert values(rig) == {1: 2, 2: 1, 3: 6, 4: 7, 5: 3}


async def test_a_row_that_a_check_refuses_is_rejected_without_its_values(rig):
    async with started(rig) as handler:
        await handler.handle(batch(1))
        rig.sql("ALTER TABLE orders ADD CONSTRAINT small CHECK (v < 10)")
        with pytest.raises(Rejected, match="small") as caught:
            await handler.handle(pairs(3, {1: 1, 2: 987654}))
        await handler.handle(pairs(2, {1: 2}))
    assert "987654" not in str(caught.value)
    assert values(rig) == {1: 2}


async def test_a_load_meets_rows_that_were_there_and_other_writers(rig):
    rig.make_foreign("orders")
    ids = range(900, 1100)
    async with started(rig) as first, started(rig) as second:
        await asyncio.gather(
            until_taken(first, pairs(2, dict.fromkeys(ids, 2))),
            until_taken(second, pairs(1, dict.fromkeys(reversed(ids), 1))),
        )
        await second.handle(replace(pairs(1, {900: 1}), capture="other"))
        assert await first.other_writers(scope()) == {'other of "shop"."orders"'}
    assert values(rig) == dict.fromkeys(ids, 2)


async def test_shards_with_other_types_share_a_table(rig):
    options = rig.shared_options("orders") | {"source_column": "Shard"}
    first = batch(1, [{"id": 1, "v": 1, "w": 2}], columns=(ID, V, Column("w", "int")), table="a")
    second = batch(1, [{"id": 1, "v": "x"}], columns=(ID, text("v")), table="b")
    async with started(rig, "a", options) as a, started(rig, "b", options) as b:
        for handler, sent in (a, first), (b, second), (a, first):
            await handler.handle(sent)
        await assert_verifies(a, first)
        await assert_verifies(b, second)
    assert rig.sql('SELECT * FROM orders ORDER BY "Shard"') == [
        {"Shard": "shop.a", "id": 1, "v": "1", "w": 2},
        {"Shard": "shop.b", "id": 1, "v": "x", "w": None},
    ]


async def test_another_key_waits_until_the_table_is_empty(rig):
    rekeyed = pairs(2, {1: 5, 2: 6}, key=["v"])
    async with started(rig) as handler:
        await handler.handle(pairs(1, {1: 1}))
        with pytest.raises(SetupError, match="run TRUNCATE TABLE"):
            await handler.handle(rekeyed)
        assert values(rig) == {1: 1}
        rig.sql("TRUNCATE orders")
        await handler.handle(rekeyed)
        await handler.handle(batch(3, deleted=[{"id": 2}]))  # by the former key
        await assert_verifies(handler, rekeyed)


def test_a_missing_extra_gives_the_install_command():
    script = "import sys; sys.modules['asyncpg'] = None; import pcdc_plugins.postgres"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "SetupError" in done.stderr and "pip install '.[postgres]'" in done.stderr


async def test_a_newer_format_is_refused(rig):
    async with started(rig) as handler:
        await handler.handle(pairs(1, {1: 1}))
        rig.sql("UPDATE zzz_pcdc_tables SET format = 2")
        with pytest.raises(SetupError, match="upgrade pcdc-async"):
            await handler.handle(pairs(2, {1: 2}))


async def test_a_wrong_set_up_is_named_at_the_start(rig, tmp_path):
    url = rig.options()["url"]
    for options, message in [
        ({"url": url.replace("sesame", "sesame2")}, "check the user, the password"),
        ({"url": url.replace(":sesame", "")}, "check the user, the password"),
        ({"url": url.replace("sesame", "ses@me/sesame")}, "percent-encoded"),
        ({"url": url.replace("postgresql", "mysql")}, "must be like postgresql://"),
        ({"url": f"{url}_absent"}, "CREATE DATABASE"),
        ({"url": f"{url}?sslmode=perhaps"}, "sslmode"),
        ({"url": f"{url}?colour=red"}, "remove a parameter.*colour"),
        ({"url": f"{url}?sslrootcert={tmp_path}/absent"}, "sslrootcert must name a file"),
        ({"url": url, "schema": "absent"}, 'CREATE SCHEMA "absent"'),
        ({"url": url, "schema": "information_schema"}, "GRANT USAGE, CREATE"),
    ]:
        with pytest.raises(SetupError, match=message) as caught:
            async with started(rig, options=options):
                pass
        assert "sesame" not in str(caught.value)
    (file := tmp_path / "password").write_text("sesame\n")
    short = url.replace(":sesame", "").replace("postgresql:", "postgres:")
    async with started(rig, options={"url": short, "password_file": file}) as handler:
        await handler.handle(pairs(1, {1: 1}))
    assert values(rig) == {1: 1}


@pytest.mark.slow
async def test_tls_by_the_url():
    with PostgresServer() as server:
        files = plain_certificates(server.directory)
        server.give(files.key)
        server.kill()
        server.settings = (
            "ssl=on",
            f"ssl_cert_file={files.certificate}",
            f"ssl_key_file={files.key}",
        )
        server.start()
        (elsewhere := server.directory / "other").mkdir()
        rig = PostgresRig(server)
        url = rig.options()["url"] + "?sslmode=verify-full&sslrootcert="
        with pytest.raises(SetupError, match="certificate is not trusted"):
            async with started(rig, options={"url": f"{url}{plain_certificates(elsewhere).ca}"}):
                pass
        async with started(rig, options={"url": f"{url}{files.ca}"}) as handler:
            await handler.handle(pairs(1, {1: 1}))
            assert rig.sql("SELECT FROM pg_stat_ssl WHERE ssl")


@pytest.mark.slow
@pytest.mark.parametrize("freeze_on", [b"COMMIT\0", b"\t777777\n"], ids=["idle", "in a COPY"])
async def test_a_frozen_writer_loses_its_locks(rig, freeze_on):
    options = rig.options() | {"timeout": 5}
    async with Proxy(rig.server.port) as proxy:
        url = options["url"].replace(f":{rig.server.port}/", f":{proxy.port}/")
        async with (
            started(rig, options=options | {"url": url}) as frozen,
            started(rig, options=options) as other,
        ):
            await until_taken(frozen, pairs(1, {0: 1}))
            proxy.freeze_on = freeze_on
            # The proxy reads 64 KiB at a time, so the COPY has begun when this value comes.
            rows = dict.fromkeys(range(1, 12000), 2) | dict.fromkeys(range(12000, 12009), 777777)
            with pytest.raises(Unavailable):  # the proxy keeps its session open
                await frozen.handle(pairs(2, rows))
            assert proxy.frozen
            with capture_logs() as logs:
                await until_taken(other, pairs(3, {1: 3}))
    if b"COMMIT" not in freeze_on:
        assert any("frozen" in line["event"] for line in logs)
    assert values(rig) == {0: 1, 1: 3}


@pytest.mark.slow
async def test_a_locked_table_says_so_and_leaves_the_others_alone(rig):
    async with started(rig) as locked, started(rig, "free") as free:
        await locked.handle(pairs(1, {1: 1}))
        async with transaction(rig, "LOCK TABLE orders"):
            waiting = [asyncio.create_task(locked.handle(pairs(2, {1: 2}))) for _ in range(4)]
            await free.handle(pairs(1, {1: 1}, table="free"))
            assert not any(task.done() for task in waiting)
            done, waiting = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
            with pytest.raises(Unavailable, match="locked by another session"):
                await done.pop()
        await asyncio.gather(*done, *waiting, return_exceptions=True)
        await locked.handle(pairs(2, {1: 2}))
    assert values(rig) == {1: 2}


@pytest.mark.slow
async def test_a_long_alter_outlasts_both_timeouts(rig):
    wider = pairs(2, {2: 2**40}, columns=(ID, Column("v", "bigint")))
    async with started(rig, options=rig.options() | {"timeout": 4}) as handler:
        await until_taken(handler, pairs(1, {1: 1}))
        rig.sql(
            "CREATE SEQUENCE rewrites",
            "GRANT ALL ON rewrites TO PUBLIC",
            "CREATE FUNCTION slow() RETURNS event_trigger LANGUAGE plpgsql "
            "AS 'BEGIN PERFORM nextval(''rewrites''), pg_sleep(6); END'",
            "CREATE EVENT TRIGGER slow ON table_rewrite EXECUTE FUNCTION slow()",
        )
        call = asyncio.create_task(handler.handle(wider))
        await eventually(lambda: rig.sql("SELECT FROM rewrites WHERE is_called"))
        call.cancel()
        await until_taken(handler, wider)
    assert values(rig) == {1: 1, 2: 2**40}
    assert rig.sql("SELECT last_value FROM rewrites") == [{"last_value": 1}]
