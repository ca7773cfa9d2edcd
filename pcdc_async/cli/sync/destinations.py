"""Which handler a destination's URL or path stands for, and with which options."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from urllib.parse import unquote

from pydantic import ValidationError

from pcdc_async.api.errors import SetupError
from pcdc_async.cli.arguments import DESTINATIONS
from pcdc_async.cli.sync.urls import Secret, Url, expanded
from pcdc_async.mysql.settings import MySQLSettings
from pcdc_async.runtime.settings_files import explain

MYSQL = re.compile(r"(jdbc:)?(mysql2?|mariadb)(\+\w+)?://", re.IGNORECASE)
_POSTGRES = re.compile(r"postgres(ql)?://", re.IGNORECASE)
_SEARCH = re.compile(r"(opensearch|elasticsearch)\+https?://", re.IGNORECASE)
_SCHEME = re.compile(r"[\w+:.-]+://")

Option = str | bool | Url | Secret


@dataclass(frozen=True, slots=True)
class Destination:
    handler: str
    options: Mapping[str, Option] = field(repr=False)
    shown: str
    identity: tuple[str, ...]
    """What tells it from others of its handler. How we log in is no part of that."""

    @property
    def keeps_rows(self) -> bool:
        """Whether it holds the present state of each row, and not a list of changes."""
        return self.handler != "jsonl"


def choose_destination(given: str) -> Destination:
    text = given if _SCHEME.match(given) else expanded(given)
    if MYSQL.match(text):
        url = Url.parse(text, "destination")
        options: dict[str, Option] = {"url": url, "table": "{table}"}
        return Destination("mysql", options, url.shown, mysql_identity(url, "destination"))
    if _POSTGRES.match(text):
        return _postgres(Url.parse(text, "destination"))
    if _SEARCH.match(text):
        return _search(Url.parse(text, "destination"))
    if text.startswith("parquet:") and (place := text.removeprefix("parquet:")):
        return _parquet(place)
    if text.endswith(".jsonl") and not _SCHEME.match(text):
        path = absolute(text)
        return Destination("jsonl", {"path": path, "make_directories": True}, path, (path,))
    # The text is not repeated, since it may hold a password.
    raise SetupError(f"the destination must be one of these:\n{DESTINATIONS}")


def mysql_identity(url: Url, role: str) -> tuple[str, ...]:
    try:
        settings = MySQLSettings.model_validate({"url": replace(url, password=None).text()})
    except ValidationError as error:
        raise SetupError(
            f"the {role} must look like mysql://user@host/database: {explain(error)}"
        ) from None
    address = absolute(settings.unix_socket) if settings.unix_socket else settings.address
    return address, settings.database


def absolute(path: str) -> str:
    """The shell leaves a `~` as it is after `parquet:` and `--state=`."""
    real = os.path.realpath(os.path.expanduser(path))  # noqa: PTH111 - it never raises
    if not real.isprintable():
        raise SetupError(f"the path {real!r} has a character that a config cannot hold")
    return real


def _postgres(url: Url) -> Destination:
    parameters = dict(url.parameters)
    schema = parameters.pop("schema", "")

    def setting(key: str, variable: str, default: str = "") -> str:
        return str(parameters.get(key) or os.environ.get(variable, default))

    if not (database := url.name or str(parameters.get("dbname", ""))):
        raise SetupError("the destination needs a database, as in postgresql://user@host/database")
    hosts = url.hosts.lower() or setting("host", "PGHOST")
    if not re.search(r":\d+$", hosts):
        hosts += f":{setting('port', 'PGPORT', '5432')}"
    options: dict[str, Option] = {"url": replace(url, parameters=parameters), "table": "{table}"}
    options |= {"schema": schema} if schema else {}
    return Destination("postgres", options, url.shown, (hosts, database, str(schema or "public")))


def _search(url: Url) -> Destination:
    """The path begins the name of each index, and the parameters are options of the handler."""
    handler, _, scheme = url.scheme.partition("+")
    index = url.name
    if "{table}" not in index:
        index += "-{table}" if index[-1:].isalnum() else "{table}"
    options = dict[str, Option](url.parameters)
    if key := os.environ.get("PCDC_DESTINATION_API_KEY"):
        options.setdefault("api_key", Secret("PCDC_DESTINATION_API_KEY", key))
    options |= {"url": replace(url, scheme=scheme, path="", parameters={}), "index": index}
    return Destination(handler, options, url.shown, (url.hosts.lower(), index))


def _parquet(place: str) -> Destination:
    """For S3, the login is the two keys, and the parameters are options of the handler."""
    if not _SCHEME.match(place):
        path = absolute(place)
        return Destination("parquet", {"path": path}, f"parquet:{path}", (path,))
    url = Url.parse(place, "destination")
    path = f"{url.scheme}://{url.hosts}/{url.name}".rstrip("/")
    options = dict[str, Option](url.parameters) | {"path": path}
    if url.user:
        options["access_key"] = unquote(url.user)
    if url.password and "access_key" in options:
        options.setdefault("secret_key", url.password)
    endpoint = str(options.get("endpoint", "")).lower().rstrip("/")
    return Destination("parquet", options, f"parquet:{path}", (path, endpoint))
