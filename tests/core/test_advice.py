"""Every statement that we print is run here, and every risk that `check` names is set up.

A file in `shapes/` makes a table `t` with a column `v`. Its last line is a write of the
application, which sets `v` to 2. A server's name before `.sql` limits the file to that server.
"""

import re
from pathlib import Path

import pytest
from structlog.testing import capture_logs

from pcdc_async.api.errors import SetupError
from pcdc_async.sealing import stamp_warnings
from tests.support.daemon import ORDERS
from tests.support.writing import fill

both_servers = pytest.mark.parametrize("db", ["8.4", "mariadb"], indirect=True)


def make_shapes(db):
    """Returns the application's write to each table."""
    flavour, writes = "mariadb" if "MariaDB" in db.one("SELECT VERSION()") else "8.4", {}
    db("SET sql_mode = 'ALLOW_INVALID_DATES,NO_AUTO_VALUE_ON_ZERO'")
    for file in sorted((Path(__file__).parent / "shapes").iterdir()):
        name, _, only = file.stem.partition(".")
        if only in ("", flavour):
            *setup, writes[name] = re.sub(r"\bt\b", f"`{name}`", file.read_text()).splitlines()
            db("\n".join(setup))
    db("SET sql_mode = DEFAULT")
    return writes


def follow(db, message):
    """Run the SQL in a message, in a new session."""
    session = db.another()
    try:
        session(re.search(r"[Rr]un: (.*;)", message)[1])
    except Exception as error:
        error.add_note(message)
        raise
    assert session.one("SELECT @@sql_mode = @@global.sql_mode")


async def refusal(capture):
    with pytest.raises(SetupError) as refused:
        await capture.source()
    return str(refused.value)


@both_servers
async def test_a_visible_stamp_can_be_added_to_any_table(db, captures):
    tables = make_shapes(db)
    for capture in await captures(*({"table": name} for name in tables)):
        contents = db(f"SELECT * FROM `{capture.name}`")
        message = await refusal(capture)
        assert "1136" in message
        follow(db, message)
        await capture.source()
        assert {row[:-1] for row in db(f"SELECT * FROM `{capture.name}`")} == set(contents)
        follow(db, "\n".join(await capture.suggestions()))


@both_servers
async def test_with_the_advised_stamp_every_write_works_and_arrives(db, pcdc, captures):
    writes, mended = make_shapes(db), []
    for capture in await captures(*({"table": name} for name in writes), timestamp_column="v"):
        follow(db, message := await refusal(capture))
        stamp = re.search(r'timestamp_column = "(\w+)"', message)[1]
        mended.append({"table": capture.name, "timestamp_column": stamp})
    pcdc.configure(*mended, hard_deletes=True)
    db.another()((await pcdc.run("init", "--print")).stdout)
    daemon = await pcdc.start()
    assert "zero" not in daemon.stderr.replace("zero_dates", "")

    def delivered():
        changes = sorted(pcdc.changes(), key=lambda change: change["version"])
        rows = {(change["table"], str(change["key"])): change["row"] for change in changes}
        return sorted((table, row["v"]) for (table, _), row in rows.items() if row)

    def stored():
        return sorted((name, v) for name in writes for (v,) in db(f"SELECT v FROM `{name}`"))

    deletes = [f"DELETE FROM `{name}` WHERE v = 1" for name in writes]
    for statements in [], writes.values(), deletes:
        for statement in statements:
            db(statement)
        expected = stored()
        await pcdc.until(lambda: delivered() == expected)  # noqa: B023
    assert {name for name, v in expected if v == 2} == set(writes)


async def test_the_alter_runs_where_every_table_needs_a_primary_key(db, captures):
    db("CREATE TABLE orders (v INT) ENGINE = MyISAM; SET sql_require_primary_key = ON")
    (capture,) = await captures()
    db(re.search(r"Run: (.*;)", await refusal(capture))[1])
    await capture.source()


@both_servers
@pytest.mark.parametrize("granted", ["v, updated_at", "id, v"])
async def test_a_column_that_the_grants_hide_is_not_added_again(db, captures, account, granted):
    db(ORDERS)
    (capture,) = await captures(mysql=account(f"SELECT ({granted}) ON orders"))
    follow(db, await refusal(capture))
    await capture.source()


async def test_a_table_that_holds_no_rows_of_its_own_is_not_converted(db, captures):
    db("CREATE TABLE part (id INT PRIMARY KEY) ENGINE = MyISAM")
    db("CREATE TABLE orders (id INT PRIMARY KEY) ENGINE = MERGE UNION = (part)")
    (capture,) = await captures()
    assert "ALTER" not in await refusal(capture)


STAMP = "updated_at DATETIME(6) NOT NULL DEFAULT NOW(6) ON UPDATE NOW(6)"
TRIGGER = "CREATE TRIGGER {0}_trigger BEFORE %s ON {0} FOR EACH ROW SET %s"
RISKS = {
    # table: (its columns, what is done to it, the words of each warning)
    "safe": (STAMP, "", []),
    "constant": (STAMP.replace("NOW(6)", "'1970-01-01'", 1), "", ["an INSERT"]),
    "no_default": (STAMP.replace("DEFAULT NOW(6)", ""), "", ["an INSERT"]),
    "utc_default": (STAMP.replace("NOW(6)", "(UTC_TIMESTAMP(6))", 1), "", ["an INSERT"]),
    "no_on_update": (STAMP.partition(" ON")[0], "", ["no ON UPDATE"]),
    "computed": ("d DATETIME, updated_at DATETIME AS (d) STORED", "", ["NULL", "generated"]),
    "zeros": (STAMP, "SET sql_mode = ''; INSERT INTO {0} VALUES (1, 0, 0)", ["NULL or zero"]),
    "parted": (STAMP, "ALTER TABLE {0} PARTITION BY HASH (id)", ["EXCHANGE PARTITION"]),
    "changed": (STAMP, TRIGGER % ("UPDATE", "NEW.v = NEW.v + 1"), ["`changed_trigger`"]),
    "dated": (STAMP, TRIGGER % ("INSERT", "NEW.updated_at = 20200101"), ["`dated_trigger`"]),
    "filled": (STAMP, TRIGGER % ("INSERT", "NEW.v = 1"), []),
    "stamped": (STAMP, TRIGGER % ("UPDATE", "NEW.updated_at = NOW(6)"), []),
    "child": (
        STAMP,
        "ALTER TABLE {0} ADD CONSTRAINT `a b` FOREIGN KEY (v) REFERENCES safe (id) "
        "ON DELETE NO ACTION ON UPDATE SET NULL",
        ["`a b` cascades"],
    ),
}


async def warnings_of(capture):
    return [risk for risk in await capture.risks() if "innodb_flush" not in risk]


@both_servers
async def test_each_risk_of_a_table_is_named(db, captures):
    for name, (columns, change, _) in RISKS.items():
        db(f"CREATE TABLE {name} (id INT PRIMARY KEY, v INT, {columns}, KEY (updated_at))")
        db(change.format(name) or "DO 0")
    expected = {name: words for name, (_, _, words) in RISKS.items()} | {"timed": ["where"]}
    timed = {"table": "safe", "name": "timed", "where": "updated_at < NOW() - INTERVAL 1 DAY"}
    for capture in await captures(*({"table": name} for name in RISKS), timed):
        found, words = await warnings_of(capture), expected[capture.name]
        assert len(found) == len(words), (capture.name, found)
        assert all(word in risk for word, risk in zip(words, found, strict=True)), found
        assert "GRANT" not in str(await capture.suggestions())


@both_servers
async def test_risks_under_the_least_grants(db, captures, account):
    db(ORDERS + "; CREATE TABLE parent (id INT PRIMARY KEY)")
    db("ALTER TABLE orders ADD FOREIGN KEY (v) REFERENCES parent (id) ON DELETE CASCADE")
    db((TRIGGER % ("UPDATE", "NEW.v = 1")).format("orders"))
    (capture,) = await captures(mysql=account("SELECT ON orders"))
    (cascade,) = await warnings_of(capture)
    assert "`orders_ibfk_1` cascades" in cascade
    follow(db, next(note for note in await capture.suggestions() if "GRANT" in note))
    assert "`orders_trigger`" in str(await warnings_of(capture))
    assert "GRANT" not in str(await capture.suggestions())


@pytest.mark.parametrize("db", ["mariadb"], indirect=True)
async def test_an_application_time_period_is_named(db, captures):
    db(ORDERS + "; ALTER TABLE orders ADD s DATE, ADD e DATE, ADD PERIOD FOR p (s, e)")
    (capture,) = await captures()
    assert "FOR PORTION OF" in str(await warnings_of(capture))


@pytest.mark.parametrize("kind", ["DATETIME", "TIMESTAMP"])
async def test_an_invisible_stamp_without_its_trigger_is_named_and_fixed(db, captures, kind):
    stamp = f"updated_at {kind}(6) NOT NULL DEFAULT NOW(6) ON UPDATE NOW(6) INVISIBLE"
    db(f"CREATE TABLE orders (id INT PRIMARY KEY, {stamp}, KEY (updated_at))")
    db("SET time_zone = '+08:00'")
    (capture,) = await captures()
    for swap in range(2):
        (warning,) = await warnings_of(capture)
        follow(db, warning)
        db("INSERT INTO orders VALUES (1); REPLACE INTO orders SELECT 2")
        assert await warnings_of(capture) == []
        assert (
            db.one("SELECT SUM(ABS(TIMESTAMPDIFF(MINUTE, updated_at, NOW())) < 9) FROM orders") == 2
        )
        db(f"CREATE TABLE new LIKE orders; RENAME TABLE orders TO old{swap}, new TO orders")


async def test_a_warning_when_rows_without_a_stamp_grow_in_number(db, captures, monkeypatch):
    monkeypatch.setattr(stamp_warnings, "_COUNT_EVERY", 0)
    monkeypatch.setattr(stamp_warnings, "_PAUSE_PER_SECOND_COUNTED", 0)
    monkeypatch.setattr(stamp_warnings, "_MOST_COUNTED", 5)
    db(ORDERS + "; SET sql_mode = ''; ALTER TABLE orders MODIFY updated_at DATETIME NULL")
    (capture,) = await captures()
    source = await capture.source()

    async def warns(write):
        warnings = stamp_warnings.StampWarnings(source, capture.settings)
        with capture_logs() as logs:
            await warnings.count_unstamped()
            write()
            await warnings.count_unstamped()
        return any("NULL or zero" in line["event"] for line in logs)

    assert await warns(lambda: fill(db, 1, stamp="0", first=10))
    assert await warns(lambda: fill(db, 9, stamp="NULL"))
    assert await warns(lambda: fill(db, 1, stamp="0", first=11))  # more than are counted
    assert not await warns(lambda: db("DELETE FROM orders WHERE id = 11"))
    assert not await warns(lambda: db("UPDATE orders SET v = 1"))
