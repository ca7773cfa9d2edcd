"""The history store: recent-N lists and whole records.

docs/history-reference.md describes it, and ends with a map of these packages.
"""

import importlib

from pcdc_async import SetupError


def require_extra() -> None:
    """The entry points call this before they import anything that needs the `history` extra."""
    try:
        for module in "pymongo", "jmespath", "jwt":
            importlib.import_module(module)
    except ImportError:
        raise SetupError(
            "the history store needs the history extra: "
            "run pip install '.[history]' in the pcdc-async checkout"
        ) from None
