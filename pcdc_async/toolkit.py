"""Public parts of the daemon for plugins that share connections, talk to MySQL or run alone."""

from pcdc_async.api.batch import ROW_ID
from pcdc_async.api.formats import FormatOptions
from pcdc_async.api.spelling import key_text
from pcdc_async.mysql.failures import DatabaseError, ReplyTooLarge
from pcdc_async.mysql.pool import Pool, Session
from pcdc_async.mysql.queries import query
from pcdc_async.mysql.settings import MySQLSettings
from pcdc_async.mysql.text import Sql, literal, quote, render, table_name
from pcdc_async.runtime.logs import configure_logging
from pcdc_async.runtime.settings_files import FileSettings, explain, load_settings, read_secret
from pcdc_async.runtime.sharing import Shared, SharedCheck
from pcdc_async.runtime.splitting import halve_and_retry, split_by_size
from pcdc_async.runtime.systemd import notify, watchdog_interval
from pcdc_async.runtime.tls import tls_context
from pcdc_async.source.primary_key import PrimaryKey

SERVER_SQL = query("whoami")
"""A SELECT whose one value tells a MySQL server from all others."""

__all__ = [
    "ROW_ID",
    "SERVER_SQL",
    "DatabaseError",
    "FileSettings",
    "FormatOptions",
    "MySQLSettings",
    "Pool",
    "PrimaryKey",
    "ReplyTooLarge",
    "Session",
    "Shared",
    "SharedCheck",
    "Sql",
    "configure_logging",
    "explain",
    "halve_and_retry",
    "key_text",
    "literal",
    "load_settings",
    "notify",
    "quote",
    "read_secret",
    "render",
    "split_by_size",
    "table_name",
    "tls_context",
    "watchdog_interval",
]
