"""`demo`: a throwaway MySQL, a small shop that writes to it, and `sync` keeping a copy."""

import asyncio
import contextlib
import itertools
import secrets
import signal
import time
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from pcdc_async.cli.arguments import parse
from pcdc_async.cli.commands import verify
from pcdc_async.cli.sync.plan import Plan
from pcdc_async.cli.sync.running import Sync
from pcdc_async.cli.sync.screens import Screen
from pcdc_async.mysql.pool import Pool
from pcdc_async.mysql.queries import query
from pcdc_async.mysql.settings import MySQLSettings
from pcdc_async.mysql.text import Sql, quote
from pcdc_async.runtime.logs import configure_logging
from pcdc_async.runtime.pacing import wait_for
from pcdc_async.sandbox import MySQLServer, free_port
from pcdc_async.service.node import Node
from pcdc_async.status.verdict import counted

_TABLES = "customers", "orders", "order_items"
_NAMES = "Ada", "Bram", "Chen", "Dara", "Emil", "Farah"
_LONGEST_WAIT = 60

_INTRODUCTION = """
The database `shop` has customers, their orders, and the items of each order.
No table has a timestamp, and deleting a customer cascades to the other two.
The account `reader` may only SELECT. This keeps a copy in the database `copy`:

  pcdc-async sync {source} {destination}

To write to it yourself: mysql -h 127.0.0.1 -P {port} -u root shop
The live page is at http://{listen}/
"""

Rows = dict[str, dict[int, tuple[Any, ...]]]
"""By table and id."""


async def main(arguments: Namespace) -> bool:
    configure_logging("error")
    enough = asyncio.Event()
    for number in signal.SIGINT, signal.SIGTERM:
        asyncio.get_running_loop().add_signal_handler(number, enough.set)
    _say("Starting a throwaway MySQL. The first time, it is downloaded.")
    with MySQLServer() as server:
        root = MySQLSettings.model_validate({"url": server.url("mysql")})
        with contextlib.closing(Pool(root, 1)) as pool:
            sync = await _set_up(server, pool)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(sync.run())
                await sync.is_following.wait()
                await _show_arrival(pool, {table: {} for table in _TABLES}, "The first load")
                _say(f"\nWriting for {arguments.seconds:g} s, or until Ctrl-C.\n")
                await _run_the_shop(pool, arguments.seconds, enough)
                sync.stop()
        _say("\n`pcdc-async verify` compares each row of the copy with its source:\n")
        with contextlib.closing(Node(sync.settings)) as node:
            return await verify.main(node, parse(["verify"]))


async def _set_up(server: MySQLServer, pool: Pool) -> Sync:
    password, address = secrets.token_hex(8), f"127.0.0.1:{server.port}"
    await pool.query(query("demo_shop", password=password))
    source, destination = f"mysql://reader@{address}/shop", f"mysql://writer@{address}/copy"
    listen = f"127.0.0.1:{free_port()}"
    _say(
        _INTRODUCTION.format(
            source=source, destination=destination, port=server.port, listen=listen
        )
    )
    urls = [url.replace("@", f":{password}@") for url in (source, destination)]
    flags = ["--state", str(server.directory / "state.db"), "--listen", listen]
    return Sync(Plan.of(parse(["sync", *urls, *flags])), Screen())


async def _run_the_shop(pool: Pool, seconds: float, enough: asyncio.Event) -> None:
    """However short the time is, the first round is played to its end, which is the cascade."""
    until = time.monotonic() + seconds
    for customer in itertools.count(3):
        for words, sql in _round(customer):
            if enough.is_set() or (customer > 3 and time.monotonic() > until):
                return
            before = await _rows(pool, "copy")
            _say(words)
            await pool.query(sql)
            await _show_arrival(pool, before, "  It")
            await wait_for(enough, 0.5)  # time to read


def _round(id: int) -> Iterator[tuple[str, Sql]]:
    """A customer comes, and the oldest one goes. Each has one order, with the customer's id."""
    name, oldest = (_NAMES[(number - 1) % len(_NAMES)] for number in (id, id - 2))
    yield f"{name} signs up and orders a teapot and a mug.", query("demo_order", id=id, name=name)
    yield f"{name} pays.", query("demo_pay", id=id)
    yield (
        f"{oldest}'s account is deleted. The cascade takes the order and its items.",
        query("demo_leave", id=id - 2),
    )


async def _show_arrival(pool: Pool, before: Rows, subject: str) -> None:
    """It reads the copy itself, so it shows only what is really there."""
    began = time.monotonic()
    while (copy := await _rows(pool, "copy")) != await _rows(pool, "shop"):
        if time.monotonic() > began + _LONGEST_WAIT:
            return _say(f"{subject} has not reached the copy after {_LONGEST_WAIT} s.")
        await asyncio.sleep(0.05)
    changes = []
    for table in _TABLES:
        old, new = before[table], copy[table]
        counts = {
            "added to": len(new.keys() - old.keys()),
            "changed in": sum(old[id] != new[id] for id in old.keys() & new.keys()),
            "deleted from": len(old.keys() - new.keys()),
        }
        changes += [f"{counted(n, 'row')} {verb} {table}" for verb, n in counts.items() if n]
    after = f" after {time.monotonic() - began:.1f} s" * any(before.values())
    _say(f"{subject} is in the copy{after}: {', '.join(changes) or 'no change'}.")


async def _rows(pool: Pool, database: str) -> Rows:
    rows: Rows = {}
    for table in _TABLES:
        found = await pool.query(query("demo_rows", table=Sql(quote(database, table))))
        rows[table] = {row[0]: row for row in found}
    return rows


def _say(text: str) -> None:
    print(text, flush=True)
