"""The rules for values: which are valid, when two are equal, and how they sort."""

import contextlib
import math
import re
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from urllib.parse import unquote

import msgspec

from pcdc_plugins.history.errors import Refused

MAX_RECORD_BYTES = 2**20
MAX_DEPTH = 32
MAX_DIGITS = 34  # Decimal128, the widest number in BSON, stores this many digits exactly.
EPOCH = datetime(1970, 1, 1)

Record = dict[str, Any]

# Documents that other programs wrote may contain BSON types such as ObjectId.
to_json = msgspec.json.Encoder(enc_hook=str, decimal_format="number").encode

BAD_NAME = re.compile(r"[$.\0]")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,80})(\.[0-9]{1,80})?")
WHOLE_TEXT_ORDER = r"^b(-?(?:0|[1-9][0-9]{0,80}))\x00(?!\x7f)"
"""Matches an order whose sort value is a whole number, but which sorts it as text."""
_TIME = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_DAY = re.compile(r"(19|20)[0-9]{2}(0[1-9]|1[0-2])(0[1-9]|[12][0-9]|3[01])")
_INVERTED = str.maketrans("0123456789", "9876543210")
_TOO_WIDE = 10**MAX_DIGITS


def check(record: Record) -> int:
    """Refuse a record that some model could not store or return unchanged. Return its size."""
    if BAD_NAME.search("".join(record)):
        raise Refused("a field name at the top of a record may not contain '$', '.' or NUL")
    _check(record, 1)
    size = len(to_json(record))
    if size > MAX_RECORD_BYTES:
        raise Refused(f"the record is larger than the limit of {MAX_RECORD_BYTES} bytes", 413)
    return size


def _check(container: Record | list[Any], depth: int) -> None:
    if depth > MAX_DEPTH:
        raise Refused(f"the record is nested deeper than the limit of {MAX_DEPTH} levels")
    if depth > 1 and isinstance(container, dict):
        if "\0" in "".join(container):
            raise Refused("a field name may not contain NUL")
        # MongoDB's driver reads such an object as a reference to a document, and drops the null.
        if "$ref" in container and "$id" in container and container.get("$db", "") is None:
            raise Refused("an object with $ref and $id cannot have a $db that is null")
    for value in container.values() if isinstance(container, dict) else container:
        kind = type(value)
        if kind is dict or kind is list:
            _check(value, depth + 1)
        elif kind is int and abs(value) >= _TOO_WIDE:
            raise Refused(f"an integer has more than the limit of {MAX_DIGITS} digits")
        elif kind is float and not math.isfinite(value):
            raise Refused("a number is not finite")


def text_of(value: Any) -> str | None:
    """Return the canonical text of a key value or an id: 1, 1.0 and "1" all give "1".

    The result is None for null, an object or an array.
    """
    kind = type(value)
    if kind is str or kind is int:
        return str(value)
    if kind is float and value.is_integer():
        return str(int(value))
    if value is None or isinstance(value, dict | list):
        return None
    return to_json(value).decode().strip('"')


def typed_value(text: str) -> Any:
    """Return the number or boolean whose canonical text is `text`, or else `text` itself."""
    if text in ("true", "false"):
        return text == "true"
    if _NUMBER.fullmatch(text) and len(text) <= MAX_DIGITS:
        number = float(text) if "." in text else int(text)
        if text_of(number) == text:
            return number
    return text


def number_of(value: Any) -> Decimal | None:
    """Return the value as an exact number. Text is parsed, because a DECIMAL arrives as text."""
    if isinstance(value, str):
        return Decimal(value) if _NUMBER.fullmatch(value) else None
    if isinstance(value, float):
        return Decimal(repr(value)) if math.isfinite(value) else None
    return Decimal(value) if isinstance(value, int) else None


def same(value: Any, wanted: Any) -> bool:
    """Return whether a record's value is the one that a whitelist or a filter asks for."""
    if value == wanted or value is None or wanted is None:
        return bool(value == wanted)
    if isinstance(wanted, str):
        return text_of(value) == wanted
    return isinstance(value, str) and number_of(value) == number_of(wanted)


def filter_for(text: str, is_flag: bool) -> Callable[[Any], bool]:
    """Return a test for the values that `text` spells. A flag that nobody has set is false."""
    wanted: list[Any] = [text]
    if text.lower() in ("true", "false"):
        wanted.append(text.lower() == "true")
    if text == "null" or (is_flag and text.lower() == "false"):
        wanted.append(None)
    number = number_of(text)
    return lambda value: (
        any(same(value, one) for one in wanted)
        or (number is not None and number_of(value) == number)
    )


def time_from(value: Any) -> datetime | None:
    """Return an ISO 8601 time, or seconds or milliseconds since 1970, as a time in UTC."""
    with contextlib.suppress(ValueError, OverflowError):
        # Nobody means a day of 1970 by 20260501.
        if isinstance(value, str | int) and (
            _TIME.match(text := str(value)) or _DAY.fullmatch(text)
        ):
            value = datetime.fromisoformat(text)
        if isinstance(value, datetime):
            return value.replace(tzinfo=None) - (value.utcoffset() or timedelta())
        if not isinstance(value, bool) and (number := number_of(value)) is not None:
            return EPOCH + timedelta(seconds=float(number if number < 1e11 else number / 1000))
    return None


def looks_like_time(text: str) -> bool:
    return bool(_TIME.match(text))


def pack(parts: Iterable[str]) -> str:
    """Join several strings into one. `unpack` splits it again."""
    return ":".join([part.replace("%", "%25").replace(":", "%3A") for part in parts])


def unpack(text: str) -> tuple[str, ...]:
    parts = text.split(":")
    return tuple(map(unquote, parts) if "%" in text else parts)


def order_of(*values: Any) -> str:
    """Return text that sorts like the values, so that all models sort and page in the same way."""
    return "".join(map(_order_of, values))


def sort_order(value: Any) -> str:
    """Return the order of a sort value. Unlike in a primary key, "10" here sorts as 10 does."""
    return upgraded_order(_order_of(value))


def upgraded_order(order: str) -> str:
    """Make a whole number sort by value, if it starts this order as text. Format 1 allowed that."""
    if order.startswith("b") and (found := re.match(WHOLE_TEXT_ORDER, order)):
        return _order_of(int(found[1])) + order[found.end() :]
    return order


def _order_of(value: Any) -> str:
    if isinstance(value, str):
        value = _parse_time_or_decimal(value)
    match value:
        case int() if value > 0:
            digits = str(int(value))
            return f"n2{499 + len(digits)}{digits.rstrip('0')}!"
        case int() | Decimal():
            return _order_of_number(Decimal(value))
        case float() if math.isfinite(value):
            return _order_of_number(Decimal(repr(value)))
        case timedelta():
            return _order_of(value // timedelta(microseconds=1))
        case datetime():
            naive = value.replace(tzinfo=None) - datetime.min
            micros = (naive - (value.utcoffset() or timedelta())) // timedelta(microseconds=1)
            return f"t{max(micros, 0):015x}"
        case date():
            return _order_of(datetime.combine(value, time(), UTC))
        case None:
            return "a"
    text = value.hex() if isinstance(value, bytes) else str(value)
    return "b" + text[:200].replace("\0", "\0\x7f") + "\0"


def _parse_time_or_decimal(text: str) -> Any:
    """JSON has no type for times or decimals, so they arrive as text."""
    if _TIME.match(text):
        with contextlib.suppress(ValueError):
            return datetime.fromisoformat(text)
    return Decimal(text) if "." in text and _NUMBER.fullmatch(text) else text


def _order_of_number(number: Decimal) -> str:
    """Encode the sign, the exponent and the digits. A negative number inverts the last two."""
    digits = "".join(map(str, number.as_tuple().digits)).rstrip("0")
    if number < 0:
        return f"n0{500 - number.adjusted():03}{digits.translate(_INVERTED)}~"
    return f"n2{500 + number.adjusted():03}{digits}!" if number else "n1"


def merge_patch(target: Any, patch: Any) -> Any:
    """Apply a JSON Merge Patch (RFC 7396): objects merge, null removes, the rest replaces."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for name, value in patch.items():
        if value is None:
            merged.pop(name, None)
        else:
            merged[name] = merge_patch(merged.get(name), value)
    return merged
