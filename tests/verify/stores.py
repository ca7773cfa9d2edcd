"""Handlers that the tests of `verify` load into the real process."""

import asyncio
import json
from pathlib import Path

from pcdc_async import Rejected, Verifiable, json_changes
from pcdc_plugins.mirror import Mirror


class Folder(Verifiable):
    """A store that is not MySQL: a file for each row."""

    directory = Path("rows")

    async def start(self):
        self.directory.mkdir(exist_ok=True)

    async def handle(self, batch):
        for change in map(json.loads, json_changes(batch)):
            path = self.directory / str(change["key"]["id"])
            if change["op"] == "delete":
                path.unlink(missing_ok=True)
            else:
                path.write_text(str(change["row"]["v"]))

    async def keys(self, scope):
        yield [{"id": path.name} for path in self.directory.iterdir()]

    async def read(self, scope, keys):
        paths = [self.directory / str(key["id"]) for key in keys]
        yield [{"id": path.name, "v": int(path.read_text())} for path in paths if path.exists()]

    def matches(self, scope, row, copy):
        return row["v"] == copy["v"]


class Slow(Mirror):
    async def handle(self, batch):
        await asyncio.sleep(1)
        await super().handle(batch)


class Picky(Mirror):
    async def handle(self, batch):
        if any(row["v"] < 0 for row in batch.rows):
            raise Rejected("no negative numbers")
        await super().handle(batch)
