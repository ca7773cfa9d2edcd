"""The history store: recent-N lists and whole records, described in docs/history.md.

A record becomes an item (`items`) as its `definition` says. A `shelf` keeps items in one of the
`models`, and whole records in `entities`. The `store` follows the `catalog` of definitions, and
gives the `handler` and the `http` routes the shelf that each list now lives on.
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
