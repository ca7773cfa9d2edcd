import json
import subprocess

import pytest

from pcdc_async.sandbox import install
from tests.core.conftest import orders, own_server, pcdc  # noqa: F401
from tests.support.writing import fill, table_values

IN_A_FILE = {"state": {"url": "sqlite:///state.db"}}


class Shop:
    """`orders` with two captures: `copied` into a mirror, and `logged` into a file."""

    def __init__(self, pcdc, copy):  # noqa: F811
        self.pcdc, self.copy = pcdc, copy

    @property
    def db(self):
        return self.pcdc.db

    def configure(self, top=None, mysql=None, copied=None, **keys):
        mirror = {"name": "copied", "handler": "mysql", "options": {"url": self.copy.url}}
        top = {"compare_share": 1} | (top or {})
        captures = mirror | (copied or {}), {"name": "logged"}
        self.pcdc.configure(*captures, top=top, mysql=mysql, look_ahead=False, **keys)

    def fill(self, count=10):
        fill(self.db, count)

    def write(self):
        """What a restore is to undo."""
        self.db("UPDATE orders SET v = 7 WHERE id = 3; INSERT INTO orders () VALUES (), ()")

    def is_copied(self):
        return self.copy("SHOW TABLES LIKE 'orders'") and (
            table_values(self.copy) == table_values(self.db)
        )

    async def delivered(self):
        def is_logged():
            logged = {id: row["v"] for id, row in self.pcdc.latest().items()}
            return logged.items() >= table_values(self.db).items()

        def is_copied():
            has_table = self.copy("SHOW TABLES LIKE 'orders'")
            return has_table and table_values(self.copy).items() >= table_values(self.db).items()

        await self.pcdc.until(lambda: is_logged() and is_copied())

    async def statuses(self):
        report = json.loads((await self.pcdc.run("status", "--json")).stdout)
        return {status["capture"]: status for status in report["captures"]}

    async def states(self):
        return {name: status["state"] for name, status in (await self.statuses()).items()}

    async def reaches(self, **states):
        """Wait until `status` gives these states, and return the statuses."""

        async def has_them():
            found = await self.statuses()
            return all(found[name]["state"] == states[name] for name in states) and found

        return await self.pcdc.until(has_them)


@pytest.fixture
def shop(pcdc, orders, new_database):  # noqa: F811
    return Shop(pcdc, new_database())


def dump(db, *tables):
    """Runs mysqldump. Returns the function that loads the dump in its place."""
    programs = install("mysql-client 8.4.*")
    login = "--no-defaults", f"--socket={db.server.directory / 'mysql.sock'}", "--user=root"
    options = "--single-transaction", "--set-gtid-purged=OFF"
    command = [programs / "mysqldump", *login, *options, db.name, *tables]
    text = subprocess.run(command, check=True, capture_output=True).stdout
    # The server tells the time of a table's creation in whole seconds.
    db("DO SLEEP(1 - MICROSECOND(NOW(6)) / 1e6)")
    return lambda: subprocess.run([programs / "mysql", *login, db.name], input=text, check=True)
