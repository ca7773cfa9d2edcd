"""The `parquet` handler keeps a table as Parquet files, in a folder or on S3.

A file is never changed. Each batch adds one, and a reader takes the highest version of each key.
Compaction adds a file that holds the winning changes of several others, deletes included, and only
then removes those. Every step keeps the present state as it is, so no process needs a lock.
"""

from importlib.util import find_spec

from pcdc_async import SetupError

if not find_spec("pyarrow"):
    raise SetupError(
        "the parquet handler needs the parquet extra: "
        "run pip install '.[parquet]' in the pcdc-async checkout"
    )

from pcdc_plugins.parquet.handler import Parquet
from pcdc_plugins.parquet.options import ParquetOptions

__all__ = ["Parquet", "ParquetOptions"]
