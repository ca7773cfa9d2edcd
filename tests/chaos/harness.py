"""One chaos run: write, inflict faults, let the daemons finish, and compare with the table.

The seed fixes the writers' statements, the order of faults and the handlers' dice. How they
interleave is up to the machine.
"""

import asyncio
import contextlib
import json
import os
import time
from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from pymysql.cursors import DictCursor

from tests.chaos import faults, handlers, writers
from tests.chaos.faults import Fleet
from tests.chaos.methods import STAMPS_ARE_DELIVERED, ByComparing, ByTimestamp
from tests.support.daemon import Daemons
from tests.support.mysql import FLAVOURS, Client
from tests.support.stores import InFile, OnServer

HANDLERS = {"jsonl": "FlakyJsonLines", "mysql": "FlakyMirror"}

_ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Plan:
    seed: int = 1
    writes: int = 10_000
    faults: int = len(faults.KINDS)
    rate: int = 1500
    handler: str = "jsonl"
    commit_wait: str = "auto"
    look_ahead: bool = False
    """Off unless asked for: it delivers many of the rows that a broken seal would lose."""
    compare: bool = False
    stamp: bool = True
    """Whether the table has a timestamp column. Only `compare` can do without one."""
    notes: bool = True
    """False is the control of `compare`: live rows are then delivered without a note."""
    state: str = "source"
    """Or "server" or "sqlite", which need `compare`: triggers cannot note deletes there."""


@dataclass(frozen=True)
class Outcome:
    written: Counter
    faults: Counter
    seen: Counter
    """What the daemons were seen to do."""
    expected: list
    """The kinds that these three must have."""
    rows: int
    missing: list
    stale: list
    surplus: list
    seconds: float

    @property
    def wrong(self):
        return len(self.missing) + len(self.stale) + len(self.surplus)

    @property
    def never_happened(self):
        happened = self.written + self.faults + self.seen
        return [kind for kind in self.expected if not happened[kind]]


async def run(plan, server, directory, on_fault=lambda kind, writes: None):
    """The server is crashed, so it must be nobody else's."""
    began = time.monotonic()
    method = ByComparing(plan) if plan.compare else ByTimestamp()
    with contextlib.closing(Client(server)) as root:
        for name in "shop", "copy":
            root(f"DROP DATABASE IF EXISTS {name}; CREATE DATABASE {name}")
    with Daemons(Client(server, "shop"), directory) as pcdc, _store(plan, pcdc) as store:
        pcdc.fork = False
        pcdc.db(method.tables)
        _configure(pcdc, plan, method, store)
        await pcdc.run("init", env={"CHAOS_SEED": ""})
        fleet = Fleet(pcdc, store, plan.seed, method.lease_tables, method.watch)
        await fleet.start()
        with writers.Writers(server, "shop", plan.seed, plan.rate, method.writers) as writing:
            for number, kind in enumerate(fleet.schedule(plan.faults), 1):
                await _written(fleet, writing, plan.writes * number // (plan.faults + 1))
                method.before_fault(fleet.db, number)
                await fleet.inflict(kind)
                on_fault(kind, writing.counts()["writes"])
            await _written(fleet, writing, plan.writes)
            await _each_kind_happened(fleet, writing, method)
        if not plan.compare:
            await _commit_late(fleet, plan)
        last_write = store.now()
        await fleet.until(lambda: method.nothing_is_left(fleet.db, store, last_write))
        await fleet.stop()

    with contextlib.closing(fleet.db) as db:
        table = _rows(db, "shop")
        copy = _rows(db, "copy") if plan.handler == "mysql" else _consume(pcdc.output)
    failures = directory / handlers.FAILURES
    failed = failures.stat().st_size if failures.exists() else 0
    return Outcome(
        written=writing.counts() + method.written,
        faults=fleet.faults + Counter({"handler failures": failed}),
        seen=method.seen,
        expected=[*method.expected, "late commits", *faults.KINDS, "handler failures"],
        rows=len(table),
        missing=sorted(table.keys() - copy.keys()),
        stale=sorted(id for id, row in table.items() if copy.get(id, row) != row),
        surplus=sorted(copy.keys() - table.keys()),
        seconds=time.monotonic() - began,
    )


@contextlib.contextmanager
def _store(plan, pcdc):
    if plan.state == "sqlite":
        yield InFile(pcdc.directory / "state.db")
        return
    with contextlib.ExitStack() as stack:
        is_source = plan.state == "source"
        server = pcdc.db.server if is_source else stack.enter_context(FLAVOURS["8.4"]())
        with contextlib.closing(Client(server)) as root:
            root("CREATE DATABASE IF NOT EXISTS shop")
        store = OnServer(Client(server, "shop"), is_source)
        stack.callback(lambda: store.db.close())
        yield store


def _configure(pcdc, plan, method, store):
    paths = [pcdc.env.get("PYTHONPATH"), str(_ROOT)]
    pcdc.env["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    pcdc.env[handlers.WITHOUT_NOTES] = "" if plan.notes else "1"
    is_mirror = plan.handler == "mysql"
    pcdc.configure(
        top={"workers": 2, "poll_interval": 0.1} | method.top_settings | store.top,
        handler=f"{handlers.__name__}:{HANDLERS[plan.handler]}",
        options={"url": pcdc.db.server.url("copy")} if is_mirror else {"path": pcdc.output},
        commit_wait=plan.commit_wait,
        clock_skew=0,
        look_ahead=plan.look_ahead and 1,
        lease=1,
        retry_delay=0.2,
        batch_size=max(50, plan.rate // 20),  # most partitions then take several checkpoints
        **method.settings,
    )


async def _written(fleet, writing, count):
    """Wait for that many writes, and in any case for some since the last fault."""
    count = max(count, writing.counts()["writes"] + 200)
    await fleet.until(lambda: writing.counts()["writes"] >= count)


async def _each_kind_happened(fleet, writing, method):
    """Write on until then, since the machine's speed decides when ranges split and merge."""

    def is_done():
        happened = writing.counts() + method.written + method.seen
        return all(happened[kind] for kind in method.expected)

    await fleet.until(is_done)


async def _commit_late(fleet, plan):
    """One more late commit, since faults can hide all the others by delaying the daemons.

    With no barrier, it stays open until the daemons have delivered past its stamp. A barrier
    never lets them, so there it stays open as long as the longest of the others.
    """
    with contextlib.closing(Client(fleet.db.server, "shop")) as late:
        late("BEGIN; INSERT INTO orders (id, v) VALUES (-100, 0)")
        fleet.db("INSERT INTO orders (id, v) VALUES (-101, 0)")
        if plan.commit_wait == "none":
            await fleet.until(lambda: fleet.db.one(f"SELECT {STAMPS_ARE_DELIVERED}"))
        else:
            await asyncio.sleep(writers.LONGEST_PAUSE)
        late("COMMIT")


def _rows(db, database):
    with db.connection.cursor(DictCursor) as cursor:
        cursor.execute(f"SELECT * FROM {database}.orders")
        return {row["id"]: row for row in cursor}


def _consume(path):
    """What a consumer holds that keeps the highest version of each key."""
    newest = {}
    with path.open("rb") as lines:
        for line in lines:
            if not line.endswith(b"\n"):  # torn by a kill, and so never acknowledged
                break
            change = json.loads(line)
            id, version, row = change["key"]["id"], change["version"], change["row"]
            if version > newest.get(id, (0,))[0]:
                if row and "updated_at" in row:
                    row["updated_at"] = datetime.fromisoformat(row["updated_at"])
                newest[id] = version, row
    return {id: row for id, (_, row) in newest.items() if row}
