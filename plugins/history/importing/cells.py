"""Gives the text of a cell its type. Text that a type would not preserve stays text."""

import contextlib
import re
from collections import deque
from decimal import Decimal
from typing import Any

import msgspec

from pcdc_plugins.history.definitions.values import to_json, typed_value

_BOOLEANS = {"True": True, "TRUE": True, "False": False, "FALSE": False}
_FLOAT = re.compile(r"-?[0-9]+(\.[0-9]+)?(e[+-][0-9]+)?")
_SCIENTIFIC = re.compile(r"-?[1-9]\.[0-9]+E[+-]?[0-9]+")  # Java and spreadsheets write this.
_CLOSERS = {"[": "]", "{": "}", "(": ")"}
_CQL_TOKEN = re.compile(r"'[^']*(?:''[^']*)*'|[0-9]{2}:[0-9:.]{5,}|[\w.+-]+|\S")
_CQL_BARE = re.compile(r"-?[0-9][\w.:+-]*|[0-9a-f-]{36}|NaN|-?Infinity")
"""CQL does not quote numbers, blobs, dates, times, durations and UUIDs."""


def _exact_float(text: str) -> float | str:
    """A decimal with more digits than a float has becomes text, as a captured DECIMAL does."""
    with contextlib.suppress(ArithmeticError):
        if Decimal(repr(number := float(text))) == Decimal(text):
            return number
    return text


from_json = msgspec.json.Decoder(float_hook=_exact_float).decode


def value_of(text: str) -> Any:
    if not text or _CLOSERS.get(text[0]) != text[-1]:
        return _scalar(text)
    with contextlib.suppress(msgspec.DecodeError, RecursionError):
        return from_json(text)
    with contextlib.suppress(ValueError, IndexError, RecursionError):
        tokens = deque(_CQL_TOKEN.findall(text))
        value = _cql_value(tokens)
        # "(1)" is more likely a remark than a tuple.
        if not tokens and (text[0] != "(" or len(value) > 1):
            return value
    return text


def _scalar(text: str) -> Any:
    value = _BOOLEANS.get(text, typed_value(text))
    if isinstance(value, str) and _FLOAT.fullmatch(text) and repr(float(text)) == text:
        return float(text)
    return _exact_float(text) if _SCIENTIFIC.fullmatch(text) else value


def _cql_value(tokens: deque[str]) -> Any:
    """Take one CQL literal from the tokens. Raise `ValueError` or `IndexError` if there is none."""
    token = tokens.popleft()
    if token in _CLOSERS:
        return _cql_collection(tokens, _CLOSERS[token])
    if token[0] == "'" and len(token) > 1:
        return token[1:-1].replace("''", "'")
    if token == "null":
        return None
    if isinstance(value := _scalar(token), str) and not _CQL_BARE.fullmatch(token):
        raise ValueError
    return value


def _cql_collection(tokens: deque[str], closer: str) -> Any:
    """A list, a set and a tuple become an array. A map and a user-defined type become an object."""
    members: list[Any] = []
    fields: dict[str, Any] = {}
    while True:
        if closer == "}" and tokens[0].isidentifier() and tokens[1] == ":":
            member = _scalar(tokens.popleft())
        elif tokens[0] == closer and not (members or fields):
            tokens.popleft()
            return {} if closer == "}" else []
        elif closer == ")" and tokens[0] in (",", ")"):  # COPY TO writes nothing for a null.
            member = None
        else:
            member = _cql_value(tokens)
        if closer == "}" and tokens[0] == ":":
            tokens.popleft()
            name = member if isinstance(member, str) else to_json(member).decode()
            if name in fields:
                raise ValueError
            fields[name] = None if tokens[0] in (",", "}") else _cql_value(tokens)
        else:
            members.append(member)
        separator = tokens.popleft()
        if separator not in (",", closer) or (members and fields):
            raise ValueError
        if separator == closer:
            return fields or members
