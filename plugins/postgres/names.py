"""The source's names in PostgreSQL. These spellings are stored, and must never change."""

import hashlib

_MOST_BYTES = 63
_SYSTEM_COLUMNS = {"tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"}


def quote(*parts: str) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def fitted(name: str) -> str:
    """The server would cut a long name, and two names could then be equal."""
    return name if len(name.encode()) <= _MOST_BYTES else _with_digest(name)


def column_name(name: str) -> str:
    return _with_digest(name) if name in _SYSTEM_COLUMNS else fitted(name)


def _with_digest(name: str) -> str:
    suffix = "_" + hashlib.sha256(name.encode()).hexdigest()[:8]
    return name.encode()[: _MOST_BYTES - len(suffix)].decode(errors="ignore") + suffix
