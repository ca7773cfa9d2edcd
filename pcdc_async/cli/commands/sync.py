"""`sync`: keep a copy of a database, given two addresses and no config file."""

import asyncio
import os
import signal
import sys
from argparse import Namespace

import structlog

from pcdc_async.cli.sync.plan import Plan
from pcdc_async.cli.sync.running import Sync
from pcdc_async.cli.sync.screens import Logs, Terminal
from pcdc_async.delivery.loading import find_handler

log = structlog.get_logger()


async def main(arguments: Namespace) -> bool:
    plan = Plan.of(arguments)
    if arguments.print_config:
        plan.settings(reveal=False)
        plan.make_folder()  # a service does not make the folder of its state
        print(plan.toml(), end="")
        if unset := [name for name in plan.variables if name not in os.environ]:
            print(f"pcdc-async: before you run it, set {', '.join(unset)}", file=sys.stderr)
        return True
    find_handler(plan.destination.handler)  # a missing extra is reported with no server
    if arguments.once and plan.listen:
        log.warning("--once opens no listener, so --listen is ignored")
    sync = Sync(plan, Terminal() if sys.stderr.isatty() else Logs(), arguments.once)
    for number in signal.SIGTERM, signal.SIGINT:
        asyncio.get_running_loop().add_signal_handler(number, sync.stop)
    return await sync.run()
