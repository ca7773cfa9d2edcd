"""Running a command, and what each kind of ending turns into."""

import argparse
import asyncio
import gc
import os
import sys
import threading
from importlib import import_module
from pathlib import Path
from typing import NoReturn

import structlog
import uvloop

from pcdc_async.api.errors import SetupError
from pcdc_async.cli.arguments import EXIT_SETUP
from pcdc_async.cli.config_file import USUAL, read_config
from pcdc_async.mysql.failures import DatabaseError
from pcdc_async.runtime.logs import configure_logging
from pcdc_async.runtime.memory import keep_freed_memory
from pcdc_async.runtime.tasks import first_error
from pcdc_async.service.node import Node
from pcdc_async.state.server import StateLost

EXIT_OK, EXIT_FAILED = 0, 1
_LAST_WAIT = 3
_NEED_NO_CONFIG = "sync", "demo"
_NEED_NO_STATE = "run", "init", "check"


def run_command(arguments: argparse.Namespace) -> NoReturn:
    configure_logging()
    keep_freed_memory()
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        try:
            code = EXIT_OK if runner.run(_command(arguments)) else EXIT_FAILED
        except BaseException as error:
            code = _report(error)
        # A handler's task or thread that ignores being told to end must not keep the process.
        last_resort = threading.Timer(_LAST_WAIT, os._exit, [code])
        last_resort.daemon = True
        last_resort.start()
    sys.exit(code)


async def _command(arguments: argparse.Namespace) -> bool:
    name = f"state_{arguments.action}" if arguments.command == "state" else arguments.command
    module = import_module(f"pcdc_async.cli.commands.{name.replace('-', '_')}")
    gc.freeze()  # the collector need not scan the modules again, not even at the exit
    if arguments.command in _NEED_NO_CONFIG:
        return bool(await module.main(arguments))
    settings = read_config(arguments.config)
    configure_logging(settings.log_level)
    folder = (arguments.config or USUAL).absolute().parent
    sys.path += [str(folder), str(Path.cwd())]  # for "module:attribute"
    node = Node(settings)
    try:
        if name not in _NEED_NO_STATE and (absence := await node.state.absence()):
            if name != "status":  # which can show what a first run would load
                raise SetupError(absence)
            print(f"pcdc-async: {absence}", file=sys.stderr)
        return bool(await module.main(node, arguments))
    finally:
        node.close()


def _report(error: BaseException) -> int:
    error = first_error(error)
    if isinstance(error, SetupError | DatabaseError | StateLost):
        print(f"pcdc-async: {error}", file=sys.stderr)
    elif not isinstance(error, KeyboardInterrupt | BrokenPipeError):
        structlog.get_logger().critical("a task has died", exc_info=error)
    return EXIT_SETUP if isinstance(error, SetupError) else EXIT_FAILED
