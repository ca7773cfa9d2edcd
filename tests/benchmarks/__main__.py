"""Measures pcdc-async and its peers in turn, on one throwaway MySQL and the same rows.

A row that does not arrive ends the run with an error. A missed target is only reported, and means
something only at the default sizes, on an otherwise idle Linux machine. Needs GNU time, sysbench
and a JDK. The peers are installed from PyPI into the user's cache on first use.

To try other settings, put them in the environment, as in PCDC_DEFAULTS__BATCH_SIZE=5000.
"""

import argparse
import time

from tests.benchmarks import (
    comparing,
    first_load,
    formats,
    idle,
    latency,
    many_tables,
    mirror,
    parquet,
    postgres,
    report,
    scaling,
    search,
    shapes,
    source_share,
)
from tests.benchmarks.rig import Rig


def history(_):
    from tests.benchmarks.history import main

    main()


MEASURES = {
    "first-load": first_load.measure,
    "shapes": shapes.measure,
    "formats": formats.measure,
    "latency": latency.measure,
    "source-share": source_share.measure,
    "idle": idle.measure,
    "many-tables": many_tables.measure,
    "many-loads": many_tables.measure_loads,
    "scaling": scaling.measure,
    "mirror": mirror.measure,
    "postgres": postgres.measure,
    "parquet": parquet.measure,
    "search": search.measure,
    "large-load": first_load.measure_large,
    "comparing": comparing.measure,
    "history": history,
}
PEERS = ["debezium", "dlt"]


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def sizes(text):
    return sorted({positive(size) for size in text.split(",")})


def parse_options():
    parser = argparse.ArgumentParser(
        prog="python -m tests.benchmarks",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("measures", nargs="*", metavar="MEASURE", help=f"{', '.join(MEASURES)} (default: all)")
    for flag, default, meaning in [
        ("--rows", 1_000_000, "of each load; large-load has ten times as many"),
        ("--backlog", 160_000, "rows of scaling"),
        ("--rounds", 3, "of the loads, source-share, and the passes of comparing"),
        ("--seconds", 10, "of each run of latency and source-share"),
        # Even an idle capture looks around every 90 seconds or sooner.
        ("--idle-seconds", 90, "for which idle watches"),
        ("--tables", 1000, "of many-tables"),
        # In this time each quiet table is compared once.
        ("--cycle-seconds", 630, "for which many-tables watches all of its tables"),
        ("--window", 20, "seconds for which comparing watches a quiet or a busy table"),
    ]:
        add(flag, type=positive, default=default, metavar="N", help=f"{meaning} (%(default)s)")
    add(
        "--sizes",
        type=sizes,
        default="1000000,10000000",
        metavar="N,N",
        help="the rows of each table of comparing (%(default)s)",
    )
    add(
        "--without",
        action="append",
        default=[],
        choices=[*PEERS, "aiomysql", *MEASURES],
        metavar="NAME",
        help="leave out debezium, dlt, aiomysql or a measure; may be repeated",
    )
    add("--no-peers", action="store_true", help="leave out debezium and dlt")
    add("--mysqld", action="append", default=[], help="such as --mysqld=--sync-binlog=0")
    options = parser.parse_intermixed_args()
    if unknown := set(options.measures) - MEASURES.keys():
        parser.error(f"no measure is named {min(unknown)}: choose from {', '.join(MEASURES)}")
    options.without += PEERS if options.no_peers else []
    options.measures = [m for m in options.measures or MEASURES if m not in options.without]
    return options


def main():
    options = parse_options()
    with Rig(options) as rig:
        report.conditions(rig)
        for name in options.measures:
            report.heading(name)
            began = time.monotonic()
            MEASURES[name](rig)
            report.line(f"({time.monotonic() - began:.0f} s)")
    report.summary()


if __name__ == "__main__":
    main()
