"""Change data capture for MySQL. This exports all that a handler needs, and `serve`."""

from typing import TYPE_CHECKING

from pcdc_async.api.batch import Batch, Column
from pcdc_async.api.debezium import debezium_changes, debezium_keys, debezium_lines
from pcdc_async.api.encoding import json_changes, json_keys, json_lines
from pcdc_async.api.errors import Rejected, SetupError, Unavailable
from pcdc_async.api.handler import Handler
from pcdc_async.delivery.verifiable import Scope, Verifiable

__all__ = [
    "Batch",
    "Column",
    "Handler",
    "Rejected",
    "Scope",
    "SetupError",
    "Unavailable",
    "Verifiable",
    "debezium_changes",
    "debezium_keys",
    "debezium_lines",
    "json_changes",
    "json_keys",
    "json_lines",
    "serve",
]

if TYPE_CHECKING:
    from pcdc_async.service.library import serve
else:

    def __getattr__(name: str) -> object:
        """Most importers are handlers, which have no use for the service's modules."""
        if name != "serve":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from pcdc_async.service.library import serve

        return serve
