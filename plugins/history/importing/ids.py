"""Finds the id of each imported record, or makes one."""

import hashlib
import sqlite3
from collections.abc import Sequence

import msgspec

from pcdc_plugins.history.definitions.definition import Definition
from pcdc_plugins.history.definitions.items import id_text
from pcdc_plugins.history.definitions.values import Record, check, pack


class Ids:
    def __init__(self, definition: Definition, columns: Sequence[str]) -> None:
        self._definition, self._columns = definition, columns
        self._reads_record = "record" in {
            *definition.kept,
            *definition.inputs,
            *definition.each_inputs,
        }
        self.made = 0
        # SQLite keeps a database with no name in a temporary file, so our memory is bounded.
        self._seen = sqlite3.connect("")
        self._seen.execute("CREATE TABLE seen (digest PRIMARY KEY, times) WITHOUT ROWID")

    def close(self) -> None:
        self._seen.close()

    def identify(self, line: Record) -> tuple[str | None, Record]:
        """Return the id and the record. The id is None if the list's `idfield` gives it."""
        wrapped = isinstance(line.get("record"), dict) and line.keys() <= {"id", "record"}
        record = line["record"] if wrapped and not self._reads_record else line
        if self._columns:
            parts = [id_text(record.get(name, line.get(name)), name) for name in self._columns]
            return parts[0] if len(parts) == 1 else pack(parts), record
        if record is not line and line.get("id") is not None:
            return id_text(line["id"]), record
        if self._definition.idfield:
            return None, record
        return id_text(record["id"]) if "id" in record else self._made_id(record), record

    def _made_id(self, record: Record) -> str:
        """The id does not depend on other lines, so a longer file makes no duplicates."""
        check(record)
        digest = hashlib.sha256(msgspec.json.encode(record, order="sorted")).digest()[:16]
        found = self._seen.execute("SELECT times FROM seen WHERE digest = ?", [digest]).fetchone()
        times = found[0] + 1 if found else 1
        self._seen.execute("REPLACE INTO seen VALUES (?, ?)", [digest, times])
        self.made += 1
        return f"{digest.hex()}-{times}"
