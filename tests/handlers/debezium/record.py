"""Runs the real Debezium, and writes its messages to recorded.jsonl. It needs a JDK.

Run it with `python -m tests.handlers.debezium.record`. A line has the key and the value of a
message, as the text that Debezium made.
"""

import contextlib
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

from tests.benchmarks import peers
from tests.benchmarks.rig import Rig
from tests.handlers.debezium import tables

RECORDED = Path(__file__).with_name("recorded.jsonl")
_TIMEOUT = 300
# Debezium learns this table's types from the statement, and the others' from the server.
_MADE_LATER = (
    "CREATE TABLE made_later (id INT PRIMARY KEY, flag BOOLEAN); "
    "INSERT INTO made_later VALUES (1, TRUE)"
)


def _wait_for(text, output, debezium):
    deadline = time.monotonic() + _TIMEOUT
    while not (output.exists() and text in (found := output.read_bytes()) and found[-1:] == b"\n"):
        if debezium.poll() is not None or time.monotonic() > deadline:
            sys.exit(f"Debezium did not send a message with {text.decode()}")
        time.sleep(0.1)


def main():
    with Rig(SimpleNamespace(mysqld=())) as rig, rig.fresh_start() as folder:
        rig.sql(f"CREATE DATABASE shop; USE shop; {tables.SESSION}")
        rig.sql(f"{tables.CREATE}; {tables.INSERT}")
        command = peers.debezium(rig, folder, "shop", settings={"write.keys": "true"})
        output = folder / "changes.jsonl"
        with contextlib.ExitStack() as stack:
            debezium = stack.enter_context(subprocess.Popen(map(str, command), cwd=folder))
            stack.callback(debezium.kill)
            _wait_for(rb"\"snapshot\":\"last\"", output, debezium)
            rig.sql(f"{tables.DELETE}; {tables.INSERT}; {tables.UPDATE}; {_MADE_LATER}")
            _wait_for(b"made_later", output, debezium)
        RECORDED.write_bytes(output.read_bytes())


if __name__ == "__main__":
    main()
