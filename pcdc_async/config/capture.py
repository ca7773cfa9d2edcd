"""`[[capture]]`: one table or pattern, and its handler."""

import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    Field,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from pcdc_async.api.handler import Handler
from pcdc_async.config.values import CommitWait, Duration, Name, Pattern, Seconds, Section, storable
from pcdc_async.mysql.settings import set_defaults
from pcdc_async.mysql.text import MAX_NAME_LENGTH
from pcdc_async.runtime.environment import from_json, with_variables
from pcdc_async.runtime.settings_files import read_secret

_BATCHES = 10
"""In a partition, by default."""
_LONGEST_NAME = 200
_NAMED_OPTIONS = "path", "table", "topic", "stream", "index", "schema"


class CaptureSettings(Section):
    """`name`, `database`, `partition_rows` and `retry_delay` take defaults from other keys.

    With `tables` this is a pattern, from which `for_table` makes the settings of each capture.
    """

    tables: list[Pattern] | None = Field(None, min_length=1)
    table: Name = Field("", validate_default=True)
    exclude_tables: list[Pattern] = Field([])
    handler: Any
    """A name. `serve` also takes a function, a Handler class or a Handler."""
    options: dict[str, Any] = Field({}, repr=False)
    name: Annotated[
        str, Field(min_length=1, max_length=_LONGEST_NAME), AfterValidator(storable)
    ] = ""
    database: Name = ""
    compare: bool = False
    compare_every: Duration = 600
    verify_every: Duration | None = None
    key_columns: list[Name] | None = Field(None, min_length=1, max_length=16)
    timestamp_column: Name | Literal[False] | None = None
    """With `compare`, None lets us choose one, and False means none."""
    batch_size: int = Field(2000, ge=1, le=1_000_000)
    partition_rows: int = Field(0, ge=1, le=10**9)
    throttle: Seconds = 0
    max_rows_per_second: float | None = Field(None, gt=0)
    lease: Duration = 30
    retry_delay: Seconds = 0
    handler_timeout: Duration = 300
    prune_after: Seconds = 600
    start: Literal["beginning", "now"] | datetime = "beginning"
    columns: list[Name] | None = Field(None, min_length=1)
    exclude_columns: list[Name] = Field([])
    hash_columns: list[Name] = Field([])
    hash_key: SecretStr | None = None
    hash_key_file: Path | None = None
    where: str | None = None
    ordered: bool = False
    max_attempts: int | None = Field(None, ge=1)
    commit_wait: CommitWait = "auto"
    clock_skew: Seconds = 2
    timezone: str | None = None
    look_ahead: Duration | None = 10
    deleted_when: str | None = None
    hard_deletes: bool = False

    @model_validator(mode="before")
    @classmethod
    def _compare_by_default(cls, values: Any) -> Any:
        is_pattern = isinstance(values, dict) and "tables" in values
        return {"compare": True} | values if is_pattern else values

    @field_validator("table", mode="wrap")
    @classmethod
    def _unless_a_pattern(
        cls, name: object, validate: Callable[[object], object], info: ValidationInfo
    ) -> object:
        if name == "" and info.data.get("tables", ...) is None:
            raise ValueError('this key is required, unless there are patterns as in tables = ["*"]')
        return name if name == "" else validate(name)

    @field_validator("tables", "exclude_tables", mode="before")
    @classmethod
    def _parse_patterns(cls, patterns: object) -> object:
        patterns = from_json(patterns)
        if isinstance(patterns, str):
            return [pattern for part in patterns.split(",") if (pattern := part.strip())]
        return patterns

    @field_validator("key_columns", "columns", "exclude_columns", "hash_columns", mode="before")
    @classmethod
    def _parse_columns(cls, columns: object) -> object:
        return from_json(columns)

    @field_validator("options", mode="before")
    @classmethod
    def _parse_options(cls, options: object) -> object:
        return with_variables(from_json(options))

    @field_validator("handler")
    @classmethod
    def _is_a_handler(cls, handler: object) -> object:
        if not (isinstance(handler, str | Handler) or callable(handler)):
            raise ValueError('must be the name of a handler, such as "jsonl" or "module:function"')
        return handler

    @field_validator("start", mode="before")
    @classmethod
    def _parse_start(cls, start: object) -> object:
        if start in ("beginning", "now") or isinstance(start, datetime):
            return start
        if isinstance(start, date):
            return datetime.combine(start, time())
        try:
            return datetime.fromisoformat(str(start))
        except ValueError:
            raise ValueError(
                'must be "beginning", "now" or a time like 2025-01-31T08:00Z'
            ) from None

    @field_validator("look_ahead", mode="before")
    @classmethod
    def _parse_look_ahead(cls, seconds: object) -> object:
        if seconds is True:
            raise ValueError("must be a number of seconds, or false")
        return None if seconds is False or seconds == "false" else seconds

    @field_validator("timestamp_column", mode="before")
    @classmethod
    def _parse_timestamp_column(cls, name: object, info: ValidationInfo) -> object:
        if not isinstance(name, str) and name is not False:
            raise ValueError("must be the name of a column, or false")
        return False if name == "false" and info.data.get("compare") else name

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        parse_zone(name)
        return name

    @model_validator(mode="after")
    def _fill_in(self) -> Self:
        if self.table and self.tables:
            raise ValueError("set either table or tables")
        if self.exclude_tables and not self.tables:
            raise ValueError("exclude_tables needs tables")
        if self.tables and len(self.prefix) + MAX_NAME_LENGTH > _LONGEST_NAME:
            raise ValueError("with tables, name may have at most 135 characters")
        set_defaults(self, name=self.name or self.table)
        set_defaults(self, partition_rows=self.partition_rows or _BATCHES * self.batch_size)
        if not self.compare:
            if self.key_columns or self.timestamp_column is False:
                key = "key_columns" if self.key_columns else "timestamp_column = false"
                raise ValueError(f"{key} needs compare = true")
            set_defaults(self, timestamp_column=self.timestamp_column or "updated_at")
        if "retry_delay" not in self.model_fields_set:
            set_defaults(self, retry_delay=self.lease)
        if self.hash_columns and not self.hash_key:
            set_defaults(self, hash_key=read_secret(self.hash_key_file, credential="hash_key"))
            if not self.hash_key:
                raise ValueError("hash_columns needs a secret: set hash_key or hash_key_file")
        return self

    @property
    def is_pattern(self) -> bool:
        return not self.table

    @property
    def is_matched(self) -> bool:
        """Whether a pattern has made this capture."""
        return bool(self.table and self.tables)

    @property
    def prefix(self) -> str:
        """What a pattern puts before a table's name to name its capture."""
        return f"{self.name}." if self.name else ""

    @property
    def secret_columns(self) -> set[str]:
        """In lower case."""
        return {name.lower() for name in self.exclude_columns + self.hash_columns}

    def for_table(self, table: str) -> Self:
        """It does not keep the patterns, so a change of those leaves this capture as it is."""
        keys = {"table": table, "name": self.prefix + table}
        return self.model_copy(update=keys | {"tables": [table], "exclude_tables": []})

    @property
    def handler_name(self) -> str:
        if isinstance(self.handler, str):
            return self.handler
        named = self.handler if hasattr(self.handler, "__qualname__") else type(self.handler)
        return f"{named.__module__}:{named.__qualname__}"

    @property
    def named_options(self) -> dict[str, Any]:
        """The options as the handler gets them, with `{database}` and `{table}` filled in."""

        def filled(key: str, text: str) -> str:
            spell = _file_name if key == "path" else str
            return re.sub(r"\{(database|table)\}", lambda m: spell(getattr(self, m[1])), text)

        return {
            key: filled(key, value) if key in _NAMED_OPTIONS and isinstance(value, str) else value
            for key, value in self.options.items()
        }

    def with_default_batch_size(self, rows: int | None) -> Self:
        """A copy with a handler's default, unless the config sets the size itself."""
        if not rows or "batch_size" in self.model_fields_set:
            return self
        copy = self.model_copy(update={"batch_size": rows})
        if "partition_rows" not in self.model_fields_set:
            set_defaults(copy, partition_rows=_BATCHES * rows)
        return copy

    @property
    def live_start(self) -> str | datetime:
        """Where the live track begins. Under `compare`, the first pass is the first load, unless
        that must be in the order of the stamps."""
        is_loaded_by_pass = self.start == "beginning" and self.compare and not self.ordered
        return "now" if is_loaded_by_pass else self.start

    @property
    def zone(self) -> tzinfo | None:
        """None stands for the server's."""
        return parse_zone(self.timezone) if self.timezone else None


def _file_name(name: str) -> str:
    """A table's name must not lead to another folder."""
    return re.sub(r"[%/]|^\.", lambda found: f"%{ord(found[0]):02X}", name)


def parse_zone(name: str) -> tzinfo:
    if offset := re.fullmatch(r"([+-])([01]?\d)(?::?([0-5]\d))?", name):
        length = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(-length if offset[1] == "-" else length)
    try:
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        raise ValueError(f'{name!r} is no zone like "UTC", "Europe/Paris" or "+08:00"') from None
