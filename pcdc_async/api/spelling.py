"""Values as text. These spellings are stored and hashed, so they must never change."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from pcdc_async.api.encoded_text import EncodedText

_TWO_DIGITS = [f"{number:02}" for number in range(60)]


def time_text(value: timedelta) -> str:
    """Spell a TIME as MySQL does: `-00:30:00`, `838:59:59`."""
    if value.days < 0:
        return f"-{time_text(-value)}"
    seconds, micros = value.seconds, value.microseconds
    hours = value.days * 24 + seconds // 3600
    text = f"{str(hours).zfill(2)}:{_TWO_DIGITS[seconds // 60 % 60]}:{_TWO_DIGITS[seconds % 60]}"
    return f"{text}.{micros:06}" if micros else text


def as_text(value: Any) -> str:
    """Spell a value with all its digits. `hash_columns` and stored positions use this text."""
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, Decimal):
        return format(value, "f")
    return time_text(value) if isinstance(value, timedelta) else str(value)


def key_text(value: Any) -> str:
    """Spell a value of a key, so that two values of one column are equal if their texts are.

    The text stays the same when the column gets more decimal places, or changes between DATETIME
    and TIMESTAMP. It ignores the collation: `bob` and `Bob` differ.
    """
    if isinstance(value, int | str):
        if isinstance(value, EncodedText) and value.data is not None:
            return f"{value}\0{value.data.hex()}"
        return str(value)
    if isinstance(value, timedelta):
        return str(value)  # mirrors have stored Python's spelling, and not MySQL's
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC).replace(tzinfo=None)
    text = as_text(value)
    return text.rstrip("0").rstrip(".") if isinstance(value, Decimal) and "." in text else text
