"""Loads `orders` with dlt, by ConnectorX and COPY: dlt_postgres.py MYSQL_URL POSTGRES_URL"""

import os
import sys
from pathlib import Path

os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"
os.environ["DLT_DATA_DIR"] = str(Path("dlt").resolve())
os.environ["DATA_WRITER__DISABLE_COMPRESSION"] = "true"

import dlt
from dlt.sources.sql_database import sql_table

source, url = sys.argv[1:]
table = sql_table(
    source.replace("mysql:", "mysql+pymysql:"),
    table="orders",
    backend="connectorx",
    backend_kwargs={"conn": source},
)
destination = dlt.destinations.postgres(url)
pipeline = dlt.pipeline("benchmark", destination=destination, dataset_name="shop")
pipeline.run(table, loader_file_format="csv")
