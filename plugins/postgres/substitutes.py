"""What is stored in place of a value that PostgreSQL cannot hold. These rules must never change.

In a key each rule can be undone, so two keys stay apart, and `verify` can name the source's row.
"""

import json
import re
from datetime import date, timedelta
from decimal import Decimal

import msgspec

NUL_SIGN = "\u2400"
_ESCAPE = "\uffff"  # Unicode reserves it for a program's own use
_IN_A_KEY = str.maketrans({"\0": NUL_SIGN, NUL_SIGN: _ESCAPE + NUL_SIGN, _ESCAPE: _ESCAPE * 2})

# The calendar repeats after 400 years, so Python can count days beyond its own last year.
_DAYS_IN_400_YEARS = 146097
_CYCLE_START, _FIRST_SUBSTITUTE_YEAR = date(2000, 1, 1), 10000

_MOST_WHOLE_DIGITS, _MOST_PLACES = 131072, 16383  # of a number in jsonb


def needs_substitute(text: str, is_key: bool) -> bool:
    return "\0" in text or (is_key and (NUL_SIGN in text or _ESCAPE in text))


def stored_text(text: str, is_key: bool) -> str:
    return text.translate(_IN_A_KEY) if is_key else text.replace("\0", NUL_SIGN)


def source_key_text(stored: str) -> str:
    return re.sub(f"{_ESCAPE}(.)|{NUL_SIGN}", lambda found: found[1] or "\0", stored)


def stored_key_date(text: str) -> str:
    """Give a zero, partial or invalid date a day of its own after the year 9999."""
    year, month, day = map(int, text[:10].split("-"))
    cycles, days = divmod((year * 13 + month) * 32 + day, _DAYS_IN_400_YEARS)
    found = _CYCLE_START + timedelta(days)
    year = _FIRST_SUBSTITUTE_YEAR + 400 * cycles + found.year - _CYCLE_START.year
    return f"{year}-{found:%m-%d}{text[10:]}"


def source_key_date(stored: str, places: int) -> str | None:
    """Undo `stored_key_date`. `places` is how many digits the source gives after the seconds."""
    if not (found := re.match(r"(\d{5})-(\d\d)-(\d\d)( [\d:]{8})?(?:\.(\d+))?", stored)):
        return None
    cycles, years = divmod(int(found[1]) - _FIRST_SUBSTITUTE_YEAR, 400)
    days = date(_CYCLE_START.year + years, int(found[2]), int(found[3])) - _CYCLE_START
    months, day = divmod(cycles * _DAYS_IN_400_YEARS + days.days, 32)
    fraction = "." + (found[5] or "").ljust(places, "0") if places else ""
    return f"{months // 13:04}-{months % 13:02}-{day:02}{found[4] or ''}{fraction}"


def stored_document(text: str) -> str:
    """MariaDB can hold text that is not JSON. It is stored as one JSON string."""
    try:
        parse_document(text)
    except (ValueError, ArithmeticError, RecursionError):
        return json.dumps(stored_text(text, is_key=False), ensure_ascii=False)
    if "\\u0000" not in text:
        return text
    return re.sub(r"\\u0000|(\\.)", lambda found: found[1] or NUL_SIGN, text)


def _number(text: str) -> Decimal:
    number = Decimal(text)
    if number.adjusted() >= _MOST_WHOLE_DIGITS or -int(number.as_tuple().exponent) > _MOST_PLACES:
        raise ValueError("jsonb cannot hold this number")
    return number


parse_document = msgspec.json.Decoder(float_hook=_number).decode
