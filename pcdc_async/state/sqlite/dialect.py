"""Our statements as SQLite spells them. Nothing here does I/O.

They are written once, for MySQL. Those that differ by more than a word are in sql/sqlite.sql.
Only the statements' own text is respelled, and never a value.

A time is stored as the microseconds since 1970. A MySQL variable such as `@pcdc_ok` is a parameter
in SQLite, and connection.py gives it its value.
"""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import cache

from pcdc_async.mysql import text
from pcdc_async.mysql.queries import MARK, templates
from pcdc_async.mysql.text import Sql

EPOCH, MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)

_SPELLINGS: dict[str, str | Callable[[re.Match[str]], str]] = {
    r"UTC_TIMESTAMP\(6\)": "@now",
    r"INTERVAL (\S+) MICROSECOND": r"\1",
    r"INTERVAL (\S+) SECOND": r"\1 * 1000000",
    r"TIMESTAMP\(('[\d-]+')\)": r"\1",
    r"'(\d{4}-\d\d-\d\d)'": lambda found: literal(datetime.fromisoformat(found[1])),
    r"\bIF\(": "IIF(",
    r"\bLEAST\(": "MIN(",
    r"\bGREATEST\(": "MAX(",
    "<=>": "IS",
    "STRAIGHT_JOIN": "CROSS JOIN",
    r" FORCE INDEX \(.*?\)| FOR UPDATE": "",
    "ON DUPLICATE KEY UPDATE": "ON CONFLICT DO UPDATE SET",
    r"ROW_COUNT\(\)": "@row_count",
    r"LAST_INSERT_ID\(\)": "@insert_id",
    r"(?m)^SET @(\w+) = (.*?)(;?)$": r"SELECT \2 INTO @\1\3",
    r"INTO @(\w+)": r'AS "into \1"',
}
_DIFFERENCE = "TIMESTAMPDIFF(MICROSECOND, "


def query(name: str, /, **values: object) -> Sql:
    return text.fill(_template(name), literal, {"mark": MARK} | values)


def literal(value: object) -> Sql:
    match value:
        case Sql():
            return value
        case str() if value.isprintable():
            return Sql("'" + value.replace("'", "''") + "'")
        case str():  # SQLite has no escape for a NUL, and no value may begin a line
            return Sql(f"CAST(X'{value.encode(errors='backslashreplace').hex()}' AS TEXT)")
        case datetime():
            return Sql(f"({(value - EPOCH) // MICROSECOND})")
        case list() | tuple():
            return Sql("(" + ", ".join(map(literal, value)) + ")")
    return text.literal(value)


def stored_name(table: str) -> str:
    """SQLite takes `Orders` and `orders` for one table, so each capital gets a mark."""
    return re.sub("[A-Z^]", r"^\g<0>", table)


def given_name(stored: str) -> str:
    return re.sub(r"\^(.)", r"\1", stored)


@cache
def _template(name: str) -> str:
    template = templates().get(f"sqlite_{name}") or templates()[name]
    for pattern, spelling in _SPELLINGS.items():
        template = re.sub(pattern, spelling, template)
    while _DIFFERENCE in template:
        before, _, rest = template.rpartition(_DIFFERENCE)
        start, rest = _argument(rest)
        end, rest = _argument(rest)
        template = f"{before}(({end}) - ({start})){rest}"
    return template


def _argument(sql: str) -> tuple[str, str]:
    """The first argument of a call, and what follows the comma or the bracket that ends it."""
    depth = 0
    for place, letter in enumerate(sql):
        if letter in ",)" and not depth:
            return sql[:place], sql[place + 1 :]
        depth += (letter == "(") - (letter == ")")
    raise ValueError(f"a bracket is not closed: {sql}")
