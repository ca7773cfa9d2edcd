"""The kit for destinations, which are handlers that keep the present state of each row.

It has the rules that all of them share, and does no I/O. Each destination writes in its own way.
"""

from pcdc_async.api.batch import ROW_ID
from pcdc_async.api.spelling import as_text, key_text
from pcdc_async.destination.columns import ColumnPlan, plan_columns
from pcdc_async.destination.conversions import Conversions
from pcdc_async.destination.key_change import KeyRules, refuse_if_older
from pcdc_async.destination.logical_types import Kind, LogicalType, logical_type
from pcdc_async.destination.options import DestinationOptions, ForeignRows, foreign_rows_error
from pcdc_async.destination.records import KeyChange, Record, by_name, is_empty, names_of
from pcdc_async.destination.shards import Shard, merge
from pcdc_async.destination.values import column_values
from pcdc_async.destination.versions import (
    KEY_BYTES,
    mark_key,
    precedence,
    version_keys,
    version_of,
)
from pcdc_async.destination.widening import common_type

__all__ = [
    "KEY_BYTES",
    "ROW_ID",
    "ColumnPlan",
    "Conversions",
    "DestinationOptions",
    "ForeignRows",
    "KeyChange",
    "KeyRules",
    "Kind",
    "LogicalType",
    "Record",
    "Shard",
    "as_text",
    "by_name",
    "column_values",
    "common_type",
    "foreign_rows_error",
    "is_empty",
    "key_text",
    "logical_type",
    "mark_key",
    "merge",
    "names_of",
    "plan_columns",
    "precedence",
    "refuse_if_older",
    "version_keys",
    "version_of",
]
