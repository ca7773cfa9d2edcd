"""`run`, with or without `--once`."""

import asyncio
import signal
from argparse import Namespace
from functools import partial

from pcdc_async.cli.config_file import read_config
from pcdc_async.service.daemon import Daemon
from pcdc_async.service.node import Node


async def main(node: Node, arguments: Namespace) -> bool:
    daemon = Daemon(node, partial(read_config, arguments.config), arguments.once)
    loop = asyncio.get_running_loop()
    for number in signal.SIGTERM, signal.SIGINT:
        loop.add_signal_handler(number, daemon.stop)
    if not arguments.once:
        loop.add_signal_handler(signal.SIGHUP, daemon.reload)
    return await daemon.run()
