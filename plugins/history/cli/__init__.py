"""The arguments and exit codes of `pcdc-history`. `commands` implements the commands."""

import argparse
import sys
from pathlib import Path

import uvloop

from pcdc_async import SetupError
from pcdc_async.toolkit import configure_logging
from pcdc_plugins.history import require_extra
from pcdc_plugins.history.errors import Refused, Unavailable

EXIT_SETUP = 78


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _parser() -> argparse.ArgumentParser:
    config = argparse.ArgumentParser(add_help=False)
    config.add_argument(
        "--config", type=Path, default=argparse.SUPPRESS, help="default: history.toml"
    )
    parser = argparse.ArgumentParser(
        "pcdc-history", description="Recent-N lists and whole records.", parents=[config]
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, text: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=text, description=text, parents=[config])

    check = command("check", "read the old data where these definitions point, and change nothing")
    check.add_argument("file", type=Path, metavar="FILE.json")
    define = command("define", "store one definition, or a list of them")
    define.add_argument("file", type=Path, metavar="FILE.json")
    command("list", "show the definitions").add_argument("--json", action="store_true")
    command("remove", "forget a definition, and leave its data").add_argument("hid")
    load = command("import", "add the records of a file of JSON lines or CSV to a list")
    load.add_argument("hid", metavar="HID")
    load.add_argument("file", type=Path, metavar="FILE")
    load.add_argument(
        "--format",
        help="json, csv, dsbulk, cqlsh, cqlsh-old, mysql or mysql-quoted; default: detected",
    )
    for option, text in {
        "--columns": "the columns of a file that has no header",
        "--id": "the column or columns that identify a record; default: id",
        "--text": "columns whose cells stay text",
    }.items():
        load.add_argument(
            option, type=_names, action="extend", default=[], metavar="NAME,...", help=text
        )
    serve = command("serve", "answer HTTP requests")
    serve.add_argument("--role", choices=["broker", "recorder"], help="only read, or only write")
    run = command("double-run", "move a live list to another model or cluster")
    steps = run.add_subparsers(dest="step", required=True, metavar="STEP")

    def step(name: str, text: str, old: str | None = None) -> argparse.ArgumentParser:
        step = steps.add_parser(name, help=text, description=text, parents=[config])
        step.add_argument("old", metavar="OLD", nargs=old, help="the hid that callers use")
        return step

    step("start", "begin to shadow writes on the new list").add_argument("new", metavar="NEW")
    backfill = step("backfill", "copy the old items, then compare and repair")
    backfill.add_argument(
        "new", metavar="NEW", nargs="?", help="seed this list, with no double run"
    )
    compare = step("compare", "compare every list and record; exit 1 on a difference")
    compare.add_argument("--repair", action="store_true", help="fix the differences")
    switch = step("switch", "serve from the new list, and shadow writes on the old one")
    switch.add_argument("--force", action="store_true", help="even without a clean comparison")
    step("rollback", "go back one state: from switched to shadow, or from shadow to off")
    step("finish", "point the old hid at the new list for good")
    step("status", "show the state and the figures", "?").add_argument(
        "--json", action="store_true"
    )
    command("demo", "show games written to a throwaway MySQL turning up over HTTP")
    return parser


def main() -> None:
    arguments = _parser().parse_args()
    configure_logging()
    try:
        require_extra()
        from pcdc_plugins.history.cli.commands import run

        sys.exit(uvloop.run(run(arguments)))
    except (SetupError, Unavailable, Refused) as error:
        print(f"pcdc-history: {error}", file=sys.stderr)
        sys.exit(EXIT_SETUP if isinstance(error, SetupError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        sys.exit(1)
