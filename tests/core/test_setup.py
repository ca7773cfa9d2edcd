"""What a person must fix: exit 78, one message with the remedy, no traceback, no password."""

import re

import pytest

from pcdc_async.sandbox import MySQLServer
from tests.support.daemon import ORDERS
from tests.support.mysql import WITH_BINLOG
from tests.support.writing import fill

pytestmark = pytest.mark.usefixtures("orders")


async def refusal(pcdc, *arguments):
    message = (await pcdc.run(*arguments, code=78)).stderr
    assert message.count("pcdc-async: ") == 1
    assert "Traceback" not in message and "s3cret" not in message
    return message


@pytest.mark.parametrize(
    "damage",
    [
        "DROP KEY idx_cdc",
        "DROP updated_at",
        "MODIFY id INT, DROP PRIMARY KEY, DROP KEY idx_cdc, ADD KEY (updated_at)",
        "ENGINE = MyISAM",
    ],
)
async def test_the_alter_that_a_refusal_names_mends_it(db, pcdc, damage):
    db(f"ALTER TABLE orders {damage}")
    pcdc.configure()
    db(re.findall(r"ALTER TABLE [^;]*", await refusal(pcdc))[-1])
    await pcdc.run("check")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"table": "odrers"}, ["odrers", "does not exist"]),
        ({"database": "nowhere"}, ["nowhere", "does not exist"]),
        ({"timestamp_column": "v"}, ["`v`", "DATETIME or TIMESTAMP"]),
        ({"handler": "jsnol"}, ["jsnol", "jsonl", "webhook"]),
        ({"options": {"pth": "x"}}, ["pth", "unknown key", "path"]),
        ({"exclude_columns": ["sercet"]}, ["exclude_columns", "sercet"]),
        ({"exclude_columns": ["id"]}, ["`id`", "primary key"]),
        ({"where": "nothing = 1"}, ["where", "nothing"]),
        (
            {"deleted_when": "1); DROP TABLE orders; SELECT (1"},
            ["deleted_when", "no SQL condition"],
        ),
        ({"batchsize": 5}, ["capture[0].batchsize", "unknown key"]),
    ],
)
async def test_a_wrong_capture(db, pcdc, keys, words):
    pcdc.configure(keys)
    message = await refusal(pcdc)
    assert all(word in message for word in words), message
    assert db("SHOW TABLES") == [("orders",)]


async def test_from_no_rights_to_running_by_following_the_messages(db, pcdc, account):
    fill(db, 1)
    login = account("PROCESS ON *.*") | {"state_database": f"{db.name}_state"}
    pcdc.configure(mysql=login | {"password": "s3cret-but-wrong"})
    assert "Access denied" in await refusal(pcdc)
    pcdc.configure(mysql=login)
    db(re.search(r"GRANT .*", await refusal(pcdc))[0])
    assert "CREATE TABLE" in await refusal(pcdc, "check")
    db((await refusal(pcdc)).partition("run this:")[2])
    await pcdc.run("--once")
    assert pcdc.ids() == [1]

    db(f"REVOKE DELETE ON {db.name}_state.zzz_pcdc_progress_orders FROM {login['user']}")
    db((await refusal(pcdc, "check")).partition("Run:")[2])
    await pcdc.run("check")


async def test_check_and_init_print_change_nothing(db, pcdc):
    db("CREATE TABLE parent (id INT PRIMARY KEY)")
    db("ALTER TABLE orders ADD FOREIGN KEY (v) REFERENCES parent (id) ON DELETE CASCADE")
    pcdc.configure()
    report = (await pcdc.run("check")).stdout
    printed = (await pcdc.run("init", "--print")).stdout
    assert "guarantee: locks" in report and "cascades" in report
    assert len(db("SHOW TABLES")) == 2 and not pcdc.output.exists()

    db(printed)
    db(re.search(r"Run: (.*INVISIBLE.*)", report)[1])
    pcdc.configure(timestamp_column="pcdc_stamp")
    report = (await pcdc.run("check")).stdout
    assert "invisible" not in report.lower()
    assert "first run" not in report
    await pcdc.run("init")
    assert len(db("SHOW TABLES")) == 9


async def test_progress_is_not_reused_for_another_table(db, pcdc):
    db(ORDERS.replace("orders", "invoices"))
    pcdc.configure(name="main")
    await pcdc.run("--once")
    pcdc.configure({"table": "invoices"}, name="main")
    assert "another name" in await refusal(pcdc)
    db("DROP TABLE zzz_pcdc_progress_main")
    await pcdc.run("--once")


async def test_a_function_beside_the_config_gets_its_options(db, pcdc):
    fill(db, 2)
    (pcdc.directory / "mine.py").write_text(
        "async def handle(batch, prefix):\n    print(prefix, [row['id'] for row in batch.rows])\n"
    )
    pcdc.configure(handler="mine:handle", options={"prefix": "got"})
    assert (await pcdc.run("--once")).stdout == "got [1, 2]\n"


async def test_a_binlog_of_statements(pcdc, own_server):
    db = own_server(MySQLServer(*WITH_BINLOG, "--binlog-format=STATEMENT"))
    pcdc.configure()
    db(re.search(r"SET GLOBAL .*;", await refusal(pcdc, "--once"))[0])
    await pcdc.run("--once")
