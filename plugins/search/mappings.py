"""The field that each type of column gets.

The server cannot change a field's type. So each is as wide as it can be, and takes any value: one
that does not fit is in the document, but a search by that field does not find it.
"""

from typing import Any

from pcdc_async import Column
from pcdc_async.destination import ROW_ID, logical_type

Mapping = dict[str, Any]

_OURS = {"made_by": "pcdc-async"}
_DIGITS_OF_A_DOUBLE = 15
_KEYWORD = {"type": "keyword", "ignore_above": 256}
_ANY_JSON = {"type": "object", "enabled": False}
_WORDS = {"enum", "uuid", "inet4", "inet6"}


def field_mapping(column: Column) -> Mapping:
    logical = logical_type(column)
    mapping: Mapping
    match logical.kind:
        case "json":  # the server would refuse a document whose shape differs from the first's
            return _ANY_JSON
        case "integer":
            mapping = _lenient("long" if logical.signed_bits <= 64 else "unsigned_long")
        case "decimal" if logical.precision > _DIGITS_OF_A_DOUBLE:
            mapping = _lenient("double") | {"fields": {"keyword": _KEYWORD}}
        case "decimal" | "float":
            mapping = _lenient("double")
        case "date" | "datetime" | "instant":
            mapping = _lenient("date")
        case "bytes":
            mapping = {"type": "binary"}
        case "text" if column.base_type not in _WORDS and column != ROW_ID:
            mapping = {"type": "text", "fields": {"keyword": _KEYWORD}}
        case _:
            mapping = _KEYWORD
    return mapping | {"meta": _OURS}


def is_our_scalar(field: Mapping) -> bool:
    """Whether we have made this field, and for a column that was not JSON."""
    return field.get("meta") == _OURS


def is_outgrown(field: Mapping, column: Column) -> bool:
    """Whether we have made this field for another type than the column has now."""
    is_ours = is_our_scalar(field) or field == _ANY_JSON
    return is_ours and field.get("type") != field_mapping(column)["type"]


def has_rule_for_new_fields(mappings: Mapping) -> bool:
    is_dynamic = str(mappings.get("dynamic", True)).lower() == "true"
    return not is_dynamic or bool(mappings.get("dynamic_templates"))


def _lenient(type: str) -> Mapping:
    return {"type": type, "ignore_malformed": True}
