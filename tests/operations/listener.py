"""The two ways in which an operator looks at a capture: over HTTP, and with `status`."""

import json
from pathlib import Path

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from pcdc_async.sandbox import free_port
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]


async def statuses(pcdc):
    return json.loads((await pcdc.run("status", "--json")).stdout)["captures"]


async def status(pcdc):
    (only,) = await statuses(pcdc)
    return only


class Listener:
    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.top = {"http": {"listen": f"127.0.0.1:{self.port}"}}

    async def get(self, path):
        async with aiohttp.request("GET", self.url + path) as response:
            return response.status, await response.text()

    async def readiness(self, code, text=""):
        """Wait until /readyz answers with this code and text, and return all that it says."""
        last = None

        async def matches():
            nonlocal last
            last = await self.get("/readyz")
            return last[0] == code and text in last[1]

        await eventually(matches, explain=lambda: last)
        return last[1]

    async def metrics(self, capture="orders"):
        """Values by name, added up over other labels."""
        code, text = await self.get("/metrics")
        assert code == 200
        values = {}
        for family in text_string_to_metric_families(text):
            for sample in family.samples:
                if sample.labels.get("capture") == capture:
                    values[sample.name] = values.get(sample.name, 0) + sample.value
        return values

    async def page(self, condition=lambda capture: True):
        """Wait until the page's data on its first capture meets a condition, and return that."""

        async def matching():
            capture = json.loads((await self.get("/page.json"))[1])["captures"][0]
            return condition(capture) and capture

        return await eventually(matching)
