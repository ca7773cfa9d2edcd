"""ALTERs and swaps under a running daemon."""

import asyncio

import pytest

from tests.support.daemon import ORDERS
from tests.support.writing import OLD, converged, fill, inserting

pytestmark = pytest.mark.usefixtures("orders")


@pytest.mark.parametrize("db", ["8.4", "mariadb"], indirect=True)
@pytest.mark.usefixtures("each_driver")
async def test_added_dropped_and_retyped_columns_are_followed(db, pcdc):
    pcdc.configure(look_ahead=False)
    daemon = await pcdc.start()

    async def arrives(alter, column, value):
        db(f"ALTER TABLE orders {alter}")
        id = db.one(f"INSERT INTO orders ({column}) VALUES (%s); SELECT LAST_INSERT_ID()", value)
        return (await pcdc.until(lambda: pcdc.latest().get(id))) | {"updated_at": None, "id": None}

    others = {"id": None, "updated_at": None, "v": 0}
    with inserting(db):
        assert await arrives("ADD note TEXT", "note", "[1]") == others | {"note": "[1]"}
        assert await arrives("MODIFY note JSON", "note", "[2]") == others | {"note": [2]}
        assert await arrives("DROP note, ADD n INT INVISIBLE", "n", 3) == others | {"n": 3}
        assert await arrives("DROP n, MODIFY id INT AUTO_INCREMENT", "v", 0) == others
    await converged(pcdc)
    assert "replay" in daemon.stderr


async def test_a_swap_by_rename_loses_no_write(db, pcdc):
    """As pt-online-schema-change does it: triggers feed a copy, and one RENAME swaps them."""
    pcdc.configure(look_ahead=False)
    await pcdc.start()
    db(ORDERS.replace("orders", "ghost").replace("idx_cdc", "other_name"))
    db("ALTER TABLE ghost ADD extra INT DEFAULT 5")
    db(
        "CREATE TRIGGER copy AFTER INSERT ON orders FOR EACH ROW "
        "INSERT INTO ghost (id, v, updated_at) VALUES (NEW.id, NEW.v, NEW.updated_at)"
    )
    with inserting(db, pause=0.002):
        await pcdc.until(lambda: len(pcdc.ids()) > 100)
        db("RENAME TABLE orders TO old, ghost TO orders")
        await pcdc.until(lambda: "extra" in pcdc.changes()[-1]["row"])
    await converged(pcdc)


@pytest.mark.parametrize("new", ["DATETIME(0)", "TIMESTAMP(6)"])
async def test_the_stamp_is_retyped_under_unfinished_partitions(db, pcdc, script, new):
    fill(db, 60, stamp=f"{OLD} + INTERVAL n * 90000 MICROSECOND")
    script.set("hang")
    keys = script.keys(hang_from_id=13)
    pcdc.configure(batch_size=4, partition_rows=10, look_ahead=False, top={"workers": 1}, **keys)
    await pcdc.start()
    await pcdc.until(lambda: len(script.ids()) == 10)
    db("INSERT INTO orders (id) VALUES (61)")
    await pcdc.until(
        lambda: db.one("SELECT MAX(seq) FROM zzz_pcdc_progress_orders WHERE track = 0") == 2
    )
    now = "NOW(0)" if new == "DATETIME(0)" else "NOW(6)"
    db(
        "SET time_zone = '+09:00'; "
        f"ALTER TABLE orders MODIFY updated_at {new} NOT NULL DEFAULT {now}"
    )
    db("SET time_zone = DEFAULT; INSERT INTO orders (id) VALUES (62)")
    script.clear("hang")
    await pcdc.until(lambda: set(script.ids()) == set(range(1, 63)))


@pytest.mark.parametrize("zone", ["+08:00", "-08:00"])
@pytest.mark.parametrize(("old", "new"), [("DATETIME", "TIMESTAMP"), ("TIMESTAMP", "DATETIME")])
async def test_the_stamp_is_retyped_while_all_is_delivered(db, pcdc, old, new, zone):
    retype = "ALTER TABLE orders MODIFY updated_at {}(6) NOT NULL DEFAULT NOW(6)".format
    db(f"SET time_zone = '{zone}'; {retype(old)}; INSERT INTO orders (id) VALUES (1)")
    pcdc.configure(timezone=zone, look_ahead=False)
    await pcdc.start()
    await converged(pcdc)
    db(f"{retype(new)}; INSERT INTO orders (id) VALUES (2)")
    await converged(pcdc)


async def test_a_key_that_sorts_anew_restarts_its_partition(db, pcdc, script):
    fill(db, 30, stamp=OLD)
    script.set("hang")
    pcdc.configure(batch_size=4, **script.keys())
    await pcdc.start()
    await pcdc.until(lambda: script.events("call"))
    db("ALTER TABLE orders MODIFY id BIGINT, DROP PRIMARY KEY, ADD PRIMARY KEY (id DESC)")
    db("ALTER TABLE orders DROP KEY idx_cdc, ADD KEY (updated_at)")  # a hung handler holds no lock
    script.clear("hang")
    await pcdc.until(lambda: set(script.ids()) == set(range(1, 31)))


@pytest.mark.parametrize(
    ("damage", "message", "repair"),
    [
        (
            "ALTER TABLE orders DROP KEY idx_cdc",
            "ADD INDEX",
            "ALTER TABLE orders ADD KEY (updated_at)",
        ),
        ("RENAME TABLE orders TO away", "does not exist", "RENAME TABLE away TO orders"),
    ],
)
async def test_a_dropped_index_or_table_stops_that_capture_alone(db, pcdc, damage, message, repair):
    db(ORDERS.replace("orders", "other"))
    pcdc.configure({}, {"table": "other"})
    daemon = await pcdc.start()
    db(f"INSERT INTO orders (id) VALUES (1); {damage}")
    await daemon.logged(message)
    db("INSERT INTO other (id) VALUES (2)")
    await pcdc.until(lambda: 2 in pcdc.ids())
    await asyncio.sleep(0.5)  # for it to fail a few more times
    db(f"{repair}; INSERT INTO orders (id) VALUES (3)")
    await pcdc.until(lambda: set(pcdc.ids()) == {1, 2, 3})
    await daemon.logged("recovered")
    assert daemon.stderr.count(message) == 1


async def test_a_renamed_secret_column_is_not_delivered(db, pcdc):
    db("ALTER TABLE orders ADD card TEXT")
    pcdc.configure(exclude_columns=["card"])
    daemon = await pcdc.start()
    db("ALTER TABLE orders RENAME COLUMN card TO pan; INSERT INTO orders (pan) VALUES ('4111')")
    await daemon.logged("may have been renamed")
    assert pcdc.changes() == []
