"""Running the daemon as a read-only user would."""

import contextlib
import json
import sqlite3

STARVED = {"compare_share": 0.0001}
"""After the first load, the next range is read in 40 seconds, and then one in 100."""
UNSTAMPED = "UPDATE orders SET v = %s, updated_at = updated_at WHERE id = %s"


def reader(db, *grants):
    """The `[mysql]` keys of a new account that may read `orders`. It has no password."""
    user = f"reader_{db.name}"
    db(f"CREATE USER {user}")
    for grant in f"SELECT ON {db.name}.orders", *grants:
        db(f"GRANT {grant} TO {user}")
    return {"user": user}


def configure(pcdc, port, login=None, *captures, top=None, **keys):
    """Compare at this port, with the state in a file."""
    login = login or {"user": "root"}
    mysql = {"url": f"mysql://{login['user']}@127.0.0.1:{port}/{pcdc.db.name}", "tls": False}
    usual = {"compare_share": 1, "state": {"url": f"sqlite:///{pcdc.directory}/state.db"}}
    keys = {"compare": True, "partition_rows": 100} | keys
    pcdc.configure(*captures, top=usual | (top or {}), mysql=mysql, **keys)


async def status(pcdc):
    """The first capture and the source."""
    report = json.loads((await pcdc.run("status", "--json")).stdout)
    return report["captures"][0], report["source"]


async def status_once(pcdc, condition):
    """Wait until `condition(capture, source)` holds, and return those two."""

    async def holds():
        found = await status(pcdc)
        return condition(*found) and found

    return await pcdc.until(holds)


async def loaded(pcdc):
    await status_once(pcdc, lambda capture, _: capture["compared_seconds"] is not None)


def rows_by_stamp(pcdc):
    """How many rows the live track has delivered."""
    sql = "SELECT SUM(processed_qty) FROM zzz_pcdc_progress_orders WHERE track = 0"
    with contextlib.closing(sqlite3.connect(pcdc.directory / "state.db")) as state:
        return state.execute(sql).fetchone()[0]
