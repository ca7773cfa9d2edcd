"""Change data capture for MySQL. This exports all that a handler needs, and `serve`."""

from importlib import import_module
from typing import TYPE_CHECKING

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
    from pcdc_async.api.batch import Batch, Column
    from pcdc_async.api.debezium import debezium_changes, debezium_keys, debezium_lines
    from pcdc_async.api.encoding import json_changes, json_keys, json_lines
    from pcdc_async.api.errors import Rejected, SetupError, Unavailable
    from pcdc_async.api.handler import Handler
    from pcdc_async.delivery.verifiable import Scope, Verifiable
    from pcdc_async.service.library import serve
else:
    _EXPORTS = {
        "api.batch": ("Batch", "Column"),
        "api.debezium": ("debezium_changes", "debezium_keys", "debezium_lines"),
        "api.encoding": ("json_changes", "json_keys", "json_lines"),
        "api.errors": ("Rejected", "SetupError", "Unavailable"),
        "api.handler": ("Handler",),
        "delivery.verifiable": ("Scope", "Verifiable"),
        "service.library": ("serve",),
    }

    def __getattr__(name: str) -> object:
        """Python runs this file before any of our modules, so it imports only what is asked for."""
        for module, names in _EXPORTS.items():
            if name in names:
                globals()[name] = found = getattr(import_module(f"{__name__}.{module}"), name)
                return found
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
