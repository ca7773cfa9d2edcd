"""A folder and a bucket as their readers see them: through the very query of the manual."""

import contextlib
import re
import resource
import secrets
import tempfile
from pathlib import Path

import duckdb
import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import fs

from pcdc_async.conformance import Rig
from pcdc_async.conformance.daemons import wait_until
from tests.support.seaweedfs import BUCKET

MANUAL = Path(__file__).parents[2] / "docs/parquet.md"
(QUERY,) = re.findall(r"```sql\n(.*?)```", MANUAL.read_text(), re.DOTALL)


def present_state(folder, key=("id",)):
    """Only the folder and the key are filled in."""
    query = QUERY.replace("lake/orders", str(folder))
    query = query.replace("PARTITION BY id", "PARTITION BY " + ", ".join(f'"{k}"' for k in key))
    settings = {"autoinstall_known_extensions": False, "threads": 1}
    with duckdb.connect(config=settings) as connection:
        return connection.sql(query).to_arrow_table()


def key_of(folder):
    """A user knows the key of the source. The suite does not tell it to a rig."""
    notes = pq.read_metadata(max(folder.glob("pcdc*.parquet"))).metadata
    return msgspec.json.decode(notes[b"pcdc.layout"])["key"]


class ParquetRig(Rig):
    handler = "parquet"

    def __init__(self, files, root):
        self.files, self.root = files, root

    def shared_options(self, table):
        return None

    def paths(self, table="orders"):
        found = self.files.get_file_info(fs.FileSelector(f"{self.root}/{table}", recursive=True))
        return sorted(each.path for each in found if each.path.endswith(".parquet"))

    def tamper(self, table, changed, removed, added):
        for path in self.paths(table):
            with self.files.open_input_file(path) as file:
                rows = pq.read_table(file)
            for place, old, new in (1, changed, -1), (0, removed, added):
                field = rows.field(place)
                values = pc.if_else(pc.equal(rows["id"], old), new, rows[place]).cast(field.type)
                rows = rows.set_column(place, field, values)
            pq.write_table(rows, path, filesystem=self.files)

    def drop(self, table):
        for path in self.paths(table):
            self.files.delete_file(path)

    def make_foreign(self, table):
        self.files.create_dir(f"{self.root}/{table}")
        rows = pa.table({"id": [1000], "v": [1]})
        pq.write_table(rows, f"{self.root}/{table}/theirs.parquet", filesystem=self.files)


class FolderRig(ParquetRig):
    def __init__(self, directory):
        super().__init__(fs.LocalFileSystem(), directory / "lake")

    def options(self):
        return {"path": str(self.root)}

    def rows(self, table):
        return present_state(self.root / table, key_of(self.root / table)).to_pylist()

    @contextlib.contextmanager
    def outage(self):
        """Every call on the path fails, as on a network disk that is away."""
        away = self.root.rename(self.root.with_name("away"))
        self.root.symlink_to(self.root)
        try:
            yield
        finally:
            self.root.unlink()
            away.rename(self.root)

    @contextlib.contextmanager
    def refusing(self):
        """A write fails in the middle of a file, as on a full disk. This holds for root too."""
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)


class BucketRig(ParquetRig):
    def __init__(self, server):
        super().__init__(server.files, f"{BUCKET}/{secrets.token_hex(4)}")
        self.server = server

    def options(self):
        return {"path": f"s3://{self.root}", **self.server.options()}

    def rows(self, table):
        """DuckDB needs an extension to read S3, so it gets a copy of the files."""
        with tempfile.TemporaryDirectory() as name:
            for path in self.paths(table):
                with self.files.open_input_stream(path) as file:
                    Path(name, Path(path).name).write_bytes(file.read())
            return present_state(name, key_of(Path(name))).to_pylist()

    def outage(self):
        return self.server.down()

    @contextlib.contextmanager
    def refusing(self):
        self.server.set_read_only(True)
        try:
            wait_until(lambda: not self.server.takes_writes())
            yield
        finally:
            self.server.set_read_only(False)
            wait_until(self.server.takes_writes)
