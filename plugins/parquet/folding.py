"""Replacing several runs by one. Every function blocks.

The new files get their real names only when all are written, and the last one names the files that
they replace. After a crash at any point, a change is there once or twice, and never not at all.
"""

import contextlib
import threading
from collections.abc import Iterator, Sequence

import pyarrow as pa

from pcdc_plugins.parquet.columns import wider_type, with_type
from pcdc_plugins.parquet.conversion import DoesNotFit
from pcdc_plugins.parquet.files import GROUP_BYTES, FileWriter, Layout, Name
from pcdc_plugins.parquet.folder import Folder
from pcdc_plugins.parquet.merging import Merger, Stream
from pcdc_plugins.parquet.planning import MOST_AT_ONCE, Run

PART_BYTES = 256 * 2**20


class Stopped(Exception):
    """The capture is stopping."""


class Fold:
    def __init__(
        self, folder: Folder, layout: Layout, runs: Sequence[Run], stopping: threading.Event
    ) -> None:
        self._folder, self._layout, self._runs, self._stopping = folder, layout, runs, stopping
        self._files = [file for run in runs for file in run]
        self._merger = Merger(folder, layout, self._files)
        self._unpublished: list[tuple[str, Name]] = []

    def run(self) -> None:
        """If an old value does not fit its column's new type, the column gets one for both."""
        schema = self._merger.schema
        while True:
            try:
                self._write_all(schema)
                return self._publish()
            except DoesNotFit as error:
                kind = schema.field(error.column).type
                choices = wider_type(kind, error.kind), pa.string(), pa.binary()
                wider = next(choice for choice in choices if choice != kind)
                if kind == pa.binary():
                    raise
                schema = with_type(schema, error.column, wider)
            finally:
                self._discard()

    def _write_all(self, schema: pa.Schema) -> None:
        """There are more streams than runs only if some must be sorted anew."""
        streams = self._merger.streams(self._runs)
        starts = range(0, len(streams), MOST_AT_ONCE)
        for start in starts:
            merged = self._merger.merge(streams[start : start + MOST_AT_ONCE], schema)
            self._write_run(self._in_groups(merged), schema, is_last=start == starts[-1])

    def _write_run(self, groups: Stream, schema: pa.Schema, is_last: bool) -> None:
        name, table = Name.new(self._layout), next(groups, None)
        while True:
            self._unpublished.append((temporary := self._folder.temporary(), name))
            with self._folder.store.create(temporary) as sink:
                writer = FileWriter(sink, schema, self._layout)
                try:
                    while table is not None:
                        writer.write(table)
                        table = next(groups, None)
                        if sink.tell() >= PART_BYTES:
                            break
                    is_complete = is_last and table is None
                    writer.close([file.entry.name for file in self._files] if is_complete else ())
                finally:
                    writer.abandon()
            if table is None:
                return
            name = name._replace(part=name.part + 1)

    def _in_groups(self, tables: Stream) -> Iterator[pa.Table]:
        waiting, size = [], 0
        for table in tables:
            if self._stopping.is_set():
                raise Stopped
            waiting.append(table)
            size += table.nbytes
            if size >= GROUP_BYTES:
                yield pa.concat_tables(waiting)
                waiting, size = [], 0
        if waiting:
            yield pa.concat_tables(waiting)

    def _publish(self) -> None:
        """If another process was quicker, our files would be right too, but needless."""
        listing = self._folder.look()
        live = {file.entry.name for run in listing.runs for file in run}
        if live.issuperset(file.entry.name for file in self._files):
            while self._unpublished:
                temporary, name = self._unpublished[0]
                self._folder.store.publish(temporary, self._folder.path(str(name)))
                del self._unpublished[0]

    def _discard(self) -> None:
        while self._unpublished:
            with contextlib.suppress(OSError):
                self._folder.store.remove(self._unpublished.pop()[0])
