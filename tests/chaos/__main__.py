"""The long form: `make chaos ARGS="--seed 7 --handler mysql"`. Exits 1 if a row is wrong."""

import argparse
import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

from tests.chaos import faults
from tests.chaos.harness import HANDLERS, Plan, run
from tests.support.mysql import FLAVOURS
from tests.support.stores import KINDS


def parse():
    parser = argparse.ArgumentParser(
        prog="python -m tests.chaos",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--seed", type=int, default=1, help="fixes the statements and the order of faults")
    add("--writes", type=int, default=1_000_000, help="commit at least this many row changes")
    add("--faults", type=int, default=100, help="besides the handler's failures")
    add("--rate", type=int, default=6000, help="the most writes a second")
    add("--handler", choices=HANDLERS, default="jsonl", help="where the changes go")
    add("--server", choices=FLAVOURS, default="8.4", help="the server to start")
    waits = "auto", "locks", "transactions", "none"
    add("--commit-wait", choices=waits, default="auto", help="none must lose rows")
    add("--look-ahead", action="store_true", help="it can hide a loss")
    add("--compare", action="store_true", help="no triggers, and writes that move no stamp")
    switch = argparse.BooleanOptionalAction
    add("--stamp", action=switch, default=True, help="whether the table has a timestamp column")
    add("--notes", action=switch, default=True, help="--no-notes must leave wrong rows")
    add("--state", choices=KINDS, default="source", help="where our tables are")
    arguments = vars(parser.parse_args())
    if arguments["state"] != "source" and not arguments["compare"]:
        parser.error("--state needs --compare, since no trigger can note deletes there")
    if not (arguments["compare"] or (arguments["stamp"] and arguments["notes"])):
        parser.error("--no-stamp and --no-notes need --compare")
    if not (arguments["stamp"] or arguments["notes"]):
        parser.error("--no-notes needs a stamp: it drops only the notes of live rows")
    if arguments["faults"] < len(faults.KINDS) or arguments["rate"] < 1:
        parser.error(f"--faults must be at least {len(faults.KINDS)}, and --rate at least 1")
    return arguments.pop("server"), Plan(**arguments)


def main():
    flavour, plan = parse()
    directory = Path(tempfile.mkdtemp(prefix="pcdc-chaos-"))
    print(f"{plan} on {flavour}\nlogs, kept if it fails: {directory}", flush=True)

    def say(kind, writes):
        print(f"{writes:>12,} writes: {kind}", file=sys.stderr)

    with FLAVOURS[flavour]() as server:
        outcome = asyncio.run(run(plan, server, directory, say))
    wrong = {kind: getattr(outcome, kind) for kind in ("missing", "stale", "surplus")}
    counts = [*outcome.written.most_common(), *outcome.faults.most_common(), *outcome.seen.items()]
    for name, count in [*counts, ("rows at the end", outcome.rows)]:
        print(f"{count:>12,} {name}")
    for kind, ids in wrong.items():
        print(f"{len(ids):>12,} {kind} {ids[:10] or ''}")
    print(f"{outcome.seconds:>12,.0f} seconds")
    if outcome.never_happened:
        sys.exit(f"the run was too short to have any: {', '.join(outcome.never_happened)}")
    if outcome.wrong:
        sys.exit(1)
    shutil.rmtree(directory)


if __name__ == "__main__":
    main()
