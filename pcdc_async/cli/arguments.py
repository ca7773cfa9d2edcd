"""The commands and their arguments."""

import argparse
import re
from pathlib import Path
from typing import NoReturn

EXIT_SETUP = 78

DESTINATIONS = """\
  postgresql://user@host/database
  mysql://user@host/database
  opensearch+https://user@host:9200/prefix      or opensearch+http://
  elasticsearch+https://user@host:9200/prefix   or elasticsearch+http://
  parquet:FOLDER                                or parquet:s3://bucket/folder
  FILE.jsonl"""

_ABOUT_SYNC = f"""\
DESTINATION is one of:
{DESTINATIONS}

Passwords can come from PCDC_SOURCE_PASSWORD and PCDC_DESTINATION_PASSWORD,
or from ${{VARIABLE}} in a URL. The source's account needs only SELECT.

example: pcdc-async sync mysql://reader@replica/shop postgresql://reports/shop"""

_EXAMPLES = """\
To keep a copy of a whole database, with no config:

  pcdc-async sync mysql://reader@replica/shop postgresql://reports/shop

The other commands read a config, such as:

  [mysql]
  url = "mysql://cdc:${CDC_PASSWORD}@primary/shop"

  [[capture]]
  tables = ["*"]
  handler = "mysql"
  options = { url = "mysql://mirror@reports/shop" }

examples:
  pcdc-async check                      say how each table is read, and what to fix
  pcdc-async --config pcdc.toml         run until SIGTERM; SIGHUP reloads the config
  pcdc-async --once                     deliver what is there, and exit
  pcdc-async status                     see whether it keeps up
  pcdc-async verify                     prove that all copies are equal
  pcdc-async replay orders --since 2h   send the last two hours again
  pcdc-async pause 'log_*'              stop some captures on all nodes

With no file, the environment can hold the config:
  PCDC_MYSQL__URL=mysql://cdc@primary/shop PCDC_CAPTURE__0__TABLES='*' \\
  PCDC_CAPTURE__0__HANDLER=jsonl pcdc-async"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        message = re.sub(r"://\S*", "://...", message)  # it may quote a URL with a password
        self.exit(EXIT_SETUP, f"{self.prog}: {message}. See --help\n")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        from importlib.metadata import version  # reading it takes longer than all the parsing

        print(version("pcdc-async"))
        parser.exit()


def _text(argument: str) -> str:
    """In an ASCII locale Python leaves the other bytes of an argument undecoded."""
    return argument.encode(errors="surrogateescape").decode(errors="replace")


def _add_sync_arguments(sync: argparse.ArgumentParser) -> None:
    add = sync.add_argument
    add("source", type=_text, metavar="SOURCE", help="mysql://user@host/database")
    add("destination", type=_text, metavar="DESTINATION", help="a URL or a path: see below")
    for flag, meaning in (
        ("--tables", "only these tables; default: all"),
        ("--exclude", "not these tables"),
    ):
        help = f"{meaning}. Names or shell patterns, with commas or repeated"
        add(flag, action="append", type=_text, metavar="PATTERNS", help=help)
    add("--state", type=_text, metavar="FILE|URL", help="default: in ~/.local/state/pcdc-async")
    add("--listen", metavar="HOST:PORT", help="serve the live page, metrics and health")
    add("--use-existing", action="store_true", help="write into tables that we did not make")
    add("--print-config", action="store_true", help="only print the config that does the same")


def parse(argv: list[str] | None = None) -> argparse.Namespace:
    # These may stand on either side of the subcommand, so neither parser may give them a default.
    anywhere = _Parser(add_help=False, argument_default=argparse.SUPPRESS)
    anywhere.add_argument("--config", type=Path, metavar="FILE", help="default: pcdc.toml")
    once = _Parser(add_help=False, argument_default=argparse.SUPPRESS)
    once.add_argument(
        "--once", action="store_true", help="deliver what is committed now, then exit"
    )
    names = _Parser(add_help=False)
    names.add_argument(
        "names", nargs="+", type=_text, metavar="NAME", help="a capture, or a shell pattern"
    )

    parser = _Parser(
        prog="pcdc-async",
        description="Change data capture for MySQL.",
        epilog=_EXAMPLES,
        parents=[anywhere, once],
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def add(name: str, meaning: str, example: str, *parents: _Parser) -> argparse.ArgumentParser:
        epilog = f"example: pcdc-async {name} {example}"
        return commands.add_parser(
            name, help=meaning, description=meaning, epilog=epilog, parents=[anywhere, *parents]
        )

    _add_sync_arguments(
        commands.add_parser(
            "sync",
            help=(meaning := "copy a database and keep following it, with no config file"),
            description=meaning,
            epilog=_ABOUT_SYNC,
            parents=[once],
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
    )
    add("run", "run the service (the default)", "--config pcdc.toml", once)
    add("check", "run the start-up checks and change nothing", "--config pcdc.toml")
    init = add("init", "create or upgrade our tables and triggers", "--print > for-the-dba.sql")
    init.add_argument("--print", action="store_true", help="only print the SQL, for a DBA")
    status = add("status", "show lag, backlog, failures and leases across all nodes", "--json")
    status.add_argument("--json", action="store_true")
    replay = add("replay", "have the daemons deliver rows again", "orders --since 2h", names)
    replay.add_argument("--since", metavar="TIME", help="a date, ISO 8601, or an age such as 2h")
    replay.add_argument("--until", metavar="TIME", help="not included; default: now")
    replay.add_argument("--cancel", action="store_true", help="end the replays that are under way")
    add("pause", "stop captures on all nodes, until `resume`", "orders 'log_*'", names)
    add("resume", "let paused captures go on", "'*'", names)
    add("reset", "forget how far captures have come, so that they load anew", "orders", names)
    add("acknowledge", "clear what `status` says about a restore", "orders", names)
    remove = add("remove", "take away the state and triggers of captures", "old_orders", names)
    remove.add_argument("-y", "--yes", action="store_true", help="do not ask")
    letters = add("dead-letters", "work the rows that a handler would not take", "retry orders")
    letters.add_argument("action", choices=["list", "retry", "drop"])
    letters.add_argument("name", type=_text, help="the capture")
    verify = add("verify", "compare copies with their sources", "'order*' --repair")
    verify.add_argument(
        "names", nargs="*", type=_text, metavar="NAME", help="a capture or a pattern; default: all"
    )
    verify.add_argument("--repair", action="store_true", help="repair the rows that differ")
    verify.add_argument("--json", action="store_true")
    state = add("state", "work on the place where our tables are", "move sqlite:///pcdc.db")
    actions = state.add_subparsers(dest="action", metavar="ACTION", required=True)

    def add_action(name: str, meaning: str) -> argparse.ArgumentParser:
        """Its module is `commands/state_<name>.py`."""
        return actions.add_parser(name, help=meaning, description=meaning, parents=[anywhere])

    move = add_action("move", "copy the state to another store, while no daemon runs")
    move.add_argument(
        "url", type=_text, metavar="URL", help="sqlite:///FILE, mysql://..., or the word `source`"
    )
    add_action("adopt", "say that the state belongs to the configured source")
    demo = add("demo", "start a throwaway MySQL, and show a copy staying in sync", "--seconds 60")
    demo.add_argument("--seconds", type=float, default=20, help="how long to write; default: 20")

    arguments = parser.parse_args(argv, argparse.Namespace(config=None, once=False))
    arguments.command = arguments.command or "run"
    if arguments.once and arguments.command not in ("run", "sync"):
        parser.error(f"--once does not go with {arguments.command}")
    if arguments.config and arguments.command == "sync":
        parser.error("--config does not go with sync, which reads no config")
    if arguments.command == "replay" and arguments.cancel and (arguments.since or arguments.until):
        parser.error("--cancel ends whole replays, and does not go with --since or --until")
    return arguments
