"""Loads `orders` with dlt, into the current folder: dlt_load.py URL jsonl|parquet"""

import os
import sys
from pathlib import Path

os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"
os.environ["DLT_DATA_DIR"] = str(Path("dlt").resolve())
os.environ["DATA_WRITER__DISABLE_COMPRESSION"] = "true"  # nobody else gzips JSON lines

import dlt
from dlt.sources.sql_database import sql_table

url, file_format = sys.argv[1:]
fastest = {"backend": "connectorx", "backend_kwargs": {"conn": url}}
table = sql_table(
    url.replace("mysql:", "mysql+pymysql:"),
    table="orders",
    **(fastest if file_format == "parquet" else {}),
)
destination = dlt.destinations.filesystem(Path("out").resolve().as_uri())
pipeline = dlt.pipeline("benchmark", destination=destination, dataset_name="shop")
pipeline.run(table, loader_file_format=file_format)
