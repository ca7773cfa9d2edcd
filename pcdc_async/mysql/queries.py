"""The named statements in `sql/`."""

import re
from functools import cache
from importlib.resources import files

from pcdc_async.mysql.text import Sql, render

MARK = Sql("/* pcdc-async */")
_WITHIN = "/*M! SET STATEMENT max_statement_time = {} FOR */ SELECT /*+ MAX_EXECUTION_TIME({}) */ "
OUR_READS = f"SELECT {MARK}%", _WITHIN.format("_" * 5, "_" * 4) + f"{MARK}%"
"""Patterns for LIKE that match how our statements begin, if they only read."""


def select_within(seconds: float) -> Sql:
    """The start of a SELECT that the server ends after that time, which is under ten seconds."""
    return Sql(_WITHIN.format(f"{seconds:.3f}", f"{seconds * 1000:04.0f}") + MARK)


def query(name: str, /, **values: object) -> Sql:
    """Return the statement after `-- name: <name>`, with its placeholders filled."""
    return render(templates()[name], mark=MARK, **values)


@cache
def templates() -> dict[str, str]:
    found = {}
    for file in files("pcdc_async.sql").iterdir():
        if file.name.endswith(".sql"):
            for section in file.read_text(encoding="utf-8").split("-- name: ")[1:]:
                name, _, text = section.partition("\n")
                found[name] = re.sub(r"(?m)^--.*\n", "", text).strip()
    return found
