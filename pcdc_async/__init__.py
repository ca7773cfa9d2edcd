"""Change data capture for MySQL. What is exported here is all that a handler needs."""

from pcdc_async.batch import Batch, Column
from pcdc_async.encoding import json_changes, json_keys, json_lines
from pcdc_async.errors import Rejected, SetupError
from pcdc_async.handler import Handler

__all__ = [
    "Batch",
    "Column",
    "Handler",
    "Rejected",
    "SetupError",
    "json_changes",
    "json_keys",
    "json_lines",
]
