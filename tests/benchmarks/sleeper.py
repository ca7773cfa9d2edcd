"""The handler of the scaling measure. Each process notes its batches in a file of its own."""

import asyncio
import json
import os
import time
from pathlib import Path

from pydantic import BaseModel

from pcdc_async import Handler

SLEEP = 0.05


class Sleeper(Handler):
    class Options(BaseModel):
        processes: int

    async def start(self):
        """Wait for the others, so that none has a head start."""
        self._notes = Path(f"{os.getpid()}.batches").open("w")  # noqa: SIM115
        while len(list(Path().glob("*.batches"))) < self.options.processes:
            await asyncio.sleep(0.005)
        self._began = time.monotonic()

    async def handle(self, batch):
        await asyncio.sleep(SLEEP)
        ids = [row["id"] for row in batch.rows]
        print(json.dumps([self._began, time.monotonic(), ids]), file=self._notes, flush=True)
