import json
import os
from pathlib import Path

import pytest

from tests.support.daemon import Daemons


class Mirrored:
    """`orders` in `source`, its mirror in `copy`, and the real commands between them."""

    def __init__(self, pcdc, copy):
        self.pcdc, self.source, self.copy = pcdc, pcdc.db, copy
        paths = [pcdc.env.get("PYTHONPATH"), str(Path(__file__).parents[2])]
        pcdc.env["PYTHONPATH"] = os.pathsep.join(filter(None, paths))

    def configure(self, **keys):
        usual = {"handler": "mysql", "options": {"url": self.copy.url}, "look_ahead": False}
        self.pcdc.configure(**usual | keys)

    async def load(self, **keys):
        self.configure(**keys)
        if keys.get("hard_deletes"):
            await self.pcdc.run("init")
        await self.pcdc.run("--once")

    async def verify(self, *arguments, code):
        process = self.pcdc.spawn("verify", "orders", "--json", *arguments)
        assert await process.exited() == code, process.stdout + process.stderr
        assert process.stdout, process.stderr
        report = json.loads(process.stdout)
        assert report["equal"] == (code == 0)
        return report

    async def repair(self):
        """The counts that were not zero, all of which the repair must have mended."""
        report = await self.verify("--repair", code=0)
        counts = {kind: report[kind] for kind in report["examples"] if report[kind]}
        assert report["repaired"] == sum(counts.values())
        return counts

    def tables_are_equal(self, columns="*"):
        sql = f"SELECT {columns} FROM orders"
        return sorted(self.source(sql), key=repr) == sorted(self.copy(sql), key=repr)


@pytest.fixture
def mirrored(request, new_database, tmp_path):
    """Indirect parametrisation gives the flavours of the source and of the mirror."""
    source, copy = map(new_database, getattr(request, "param", ("8.4", "8.4")))
    with Daemons(source, tmp_path) as pcdc:
        yield Mirrored(pcdc, copy)
