"""The command line. It reads the arguments first, so that `--help` waits for no library."""

import gc
import signal
from typing import NoReturn

from pcdc_async.cli.arguments import parse


def main() -> NoReturn:
    arguments = parse()
    if arguments.command == "run" and not arguments.once:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until the config has been read
    # Imports and pages make thousands of objects that are no garbage, and the collector would keep
    # scanning them.
    gc.set_threshold(100_000)

    from pcdc_async.cli.late_cryptography import import_drivers

    import_drivers()

    from pcdc_async.cli.running import run_command

    run_command(arguments)
