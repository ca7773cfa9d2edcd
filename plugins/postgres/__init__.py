"""The `postgres` handler keeps a copy of a table in PostgreSQL. docs/postgres.md is its manual."""

from importlib.util import find_spec

from pcdc_async import SetupError

if not find_spec("asyncpg"):
    raise SetupError(
        "the postgres handler needs the postgres extra: "
        "run pip install '.[postgres]' in the pcdc-async checkout"
    )

from pcdc_plugins.postgres.handler import Postgres
from pcdc_plugins.postgres.options import PostgresOptions

__all__ = ["Postgres", "PostgresOptions"]
