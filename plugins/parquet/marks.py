"""Marks are empty files with a version in their names, so that no process can lower one."""

from pcdc_plugins.parquet.folder import MARKS, Listing


def raise_mark(listing: Listing, key: str, version: int) -> int:
    """Return the mark that was there."""
    if not listing.current:
        return 0
    prefix = f"{MARKS}{key}-"
    entries = [e for e in listing.starting_with(prefix) if e.name.removeprefix(prefix).isdecimal()]
    found = max((int(entry.name.removeprefix(prefix)) for entry in entries), default=0)
    if version > found:
        listing.folder.put(f"{prefix}{version}", b"")
        listing.folder.remove(entries)
    return found
