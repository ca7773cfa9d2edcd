"""Putting names and values into SQL so that they stay names and values.

Values are bound here and not by the driver, whose `%` formatting fails on a `%` in a name.
"""

import hashlib
import re
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

from pymysql.converters import escape_string

from pcdc_async.api.spelling import time_text

MAX_NAME_LENGTH = 64
_PLACEHOLDER = re.compile(r"\{(\w+)\}")


class Sql(str):
    """Text that is SQL already, which `literal` and `render` leave as it is."""


def quote(*parts: str) -> Sql:
    """Quote an identifier: `quote("shop", "orders")` is `` `shop`.`orders` ``."""
    return Sql(".".join("`" + part.replace("`", "``") + "`" for part in parts))


def literal(value: object) -> Sql:
    """Spell a value as SQL for the sessions of a Pool, which use UTC and backslash escapes."""
    match value:
        case Sql():
            return value
        case None:
            return Sql("NULL")
        case str():
            return Sql(f"'{escape_string(value)}'")
        case int():
            return Sql(int(value))
        case float():
            return Sql(format(value, ".17e"))  # with no exponent it would be read as a DECIMAL
        case Decimal():
            return Sql(format(value, "f"))
        case bytes():
            return Sql(f"X'{value.hex()}'")
        case datetime() if value.tzinfo:
            return literal(value.astimezone(UTC).replace(tzinfo=None))
        case date():
            return Sql(f"'{value}'")
        case timedelta():
            return Sql(f"'{time_text(value)}'")
        case list() | tuple():
            return Sql("(" + ", ".join(map(literal, value)) + ")")
    raise TypeError(f"a {type(value).__name__} has no SQL form")


def render(template: str, /, **values: object) -> Sql:
    """Replace each `{name}` by that value's literal. Inserted text is not scanned again."""
    return fill(template, literal, values)


def fill(template: str, spell: Callable[[object], Sql], values: Mapping[str, object]) -> Sql:
    return Sql(_PLACEHOLDER.sub(lambda found: spell(values[found[1]]), template))


def table_name(prefix: str, name: str) -> str:
    """Return `prefix + name`. If that is too long for MySQL, a digest of `name` ends it."""
    whole = prefix + name
    # The name also becomes a file name, where a character outside ASCII takes five bytes.
    limit = MAX_NAME_LENGTH if re.fullmatch(r"\w*", whole, re.ASCII) else 48
    if len(whole) <= limit:
        return whole
    return f"{whole[: limit - 9]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
