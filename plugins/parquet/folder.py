"""One capture's folder, and what a listing of it means. Every method blocks."""

import contextlib
import re
import secrets
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TypeVar

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from pcdc_async import SetupError
from pcdc_plugins.parquet.files import File, FileWriter, Layout, Name, has_newer_format
from pcdc_plugins.parquet.stores import Entry, Store

T = TypeVar("T")

# Spark and pyarrow skip a folder whose name starts with an underscore.
MARKS, TEMPORARY = "_pcdc/mark-", "_pcdc/temporary-"
_TRIES = 10


def is_removal(error: OSError) -> bool:
    """S3 has other errors for a file that is removed while it is open."""
    is_open_file = re.search("NO_SUCH_KEY|RESOURCE_NOT_FOUND", str(error))
    return isinstance(error, FileNotFoundError) or bool(is_open_file)


class Folder:
    def __init__(self, store: Store, root: str, capture: str, shown_root: str) -> None:
        name = re.sub(r"[%/]|^\.", lambda found: f"%{ord(found[0]):02X}", capture)
        self.store = store
        self.location = f"{root.rstrip('/')}/{name}"
        self.shown = f"{shown_root.rstrip('/')}/{name}"
        self._footers: dict[Entry, File] = {}

    def path(self, name: str) -> str:
        return f"{self.location}/{name}"

    def temporary(self) -> str:
        return self.path(TEMPORARY + secrets.token_hex(8))

    def look(self) -> "Listing":
        entries = self.store.entries(self.location)
        if any(has_newer_format(entry.name) for entry in entries):
            raise SetupError(f"{self.shown} has files of a newer pcdc-async: upgrade this one")
        known = self._footers
        self._footers = {entry: known[entry] for entry in entries if entry in known}
        return Listing(self, entries)

    def with_listing(self, work: Callable[["Listing"], T]) -> T:
        """Start again if compaction removes a file before `work` has read it."""
        for _ in range(_TRIES - 1):
            try:
                return work(self.look())
            except OSError as error:
                if not is_removal(error):
                    raise
        return work(self.look())

    def file(self, entry: Entry) -> File:
        if not (file := self._footers.get(entry)):
            with self.open(entry) as opened:
                file = self._footers[entry] = File.of(entry, opened)
        return file

    @contextlib.contextmanager
    def open(self, entry: Entry) -> Iterator[pq.ParquetFile]:
        with self.store.files.open_input_file(self.path(entry.name)) as source:
            try:
                yield pq.ParquetFile(source)
            except (pa.ArrowInvalid, msgspec.DecodeError):
                raise self.damaged(entry) from None

    def damaged(self, entry: Entry) -> SetupError:
        return SetupError(
            f"{self.shown}/{entry.name} is damaged: remove it, and run verify with --repair"
        )

    def add(self, table: pa.Table, layout: Layout) -> None:
        """The table is in the order of its key."""
        sink = pa.BufferOutputStream()
        writer = FileWriter(sink, table.schema, layout)
        writer.write(table)
        writer.close()
        self.put(str(Name.new(layout)), sink.getvalue())

    def put(self, name: str, data: pa.Buffer | bytes) -> None:
        self.store.put(self.temporary(), self.path(name), data)

    def remove(self, entries: list[Entry]) -> None:
        """What has made these files needless must be durable before their removal is."""
        if entries:
            self.store.sync(self.location)
        for entry in entries:
            self.store.remove(self.path(entry.name))


class Listing:
    def __init__(self, folder: Folder, entries: list[Entry]) -> None:
        self.folder, self._entries = folder, entries
        names = {entry: Name.parse(entry.name) for entry in entries}
        ours = sorted((name, entry) for entry, name in names.items() if name)
        self.epoch = ours[-1][0].epoch if ours else None
        self.current = {entry: name for name, entry in ours if name.epoch == self.epoch}
        """Our files with the present key, oldest first."""
        self.of_former_keys = [entry for name, entry in ours if name.epoch != self.epoch]
        self.foreign = [e for e, name in names.items() if not name and e.name.endswith(".parquet")]

    def starting_with(self, prefix: str) -> list[Entry]:
        return [entry for entry in self._entries if entry.name.startswith(prefix)]

    @cached_property
    def layout(self) -> Layout | None:
        """None if we have no file here."""
        for entry in reversed(self.current):
            if layout := self.folder.file(entry).layout:
                return layout
        if self.current:
            raise self.folder.damaged(next(iter(self.current)))
        return None

    @cached_property
    def replaced(self) -> dict[Entry, File]:
        """Files that only a query in progress may still need, each with its replacement."""
        files = map(self.folder.file, self.current)
        by_name = {name: file for file in files for name in file.replaces}
        return {entry: by_name[entry.name] for entry in self.current if entry.name in by_name}

    @cached_property
    def runs(self) -> list[list[File]]:
        """Together they hold the present state."""
        runs: dict[str, list[File]] = {}
        for entry, name in self.current.items():
            if entry not in self.replaced:
                runs.setdefault(name.run, []).append(self.folder.file(entry))
        return list(runs.values())
