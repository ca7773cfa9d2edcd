"""The handler's options."""

import re
from pathlib import Path
from typing import Self

from pydantic import ConfigDict, Field, SecretStr, field_validator, model_validator
from yarl import URL

from pcdc_async.destination import DestinationOptions

S3_OPTIONS = "endpoint", "region", "access_key", "secret_key", "secret_key_file", "timeout"


class ParquetOptions(DestinationOptions):
    model_config = ConfigDict(hide_input_in_errors=True, allow_inf_nan=False)

    path: str = Field(min_length=1)
    endpoint: str | None = None
    region: str | None = Field(None, min_length=1)
    access_key: str | None = Field(None, min_length=1)
    secret_key: SecretStr | None = None
    secret_key_file: Path | None = None
    timeout: float = Field(30, gt=0)
    keep_replaced: float = Field(20, ge=0)
    full_compaction_every: float = Field(7 * 86400, gt=0)

    @property
    def is_s3(self) -> bool:
        return self.path.startswith("s3://")

    @field_validator("path", mode="before")
    @classmethod
    def _folder_or_bucket(cls, path: object) -> object:
        path = str(path) if isinstance(path, Path) else path
        if not isinstance(path, str):
            return path
        if "\0" in path:
            raise ValueError("must not hold a NUL character")
        if re.match(r"\w+://", path) and not re.fullmatch(r"s3://[\w.-]+(/[^/?]+)*/?", path):
            raise ValueError(
                "must be a folder or s3://BUCKET/PREFIX. The endpoint, the region and the keys "
                "are options of their own"
            )
        return path

    @field_validator("endpoint")
    @classmethod
    def _only_an_address(cls, endpoint: str | None) -> str | None:
        if endpoint is not None:
            url = URL(endpoint)
            if (
                url.scheme not in ("http", "https")
                or not url.host
                or url.user
                or url.path_qs != "/"
            ):
                raise ValueError("must be like https://HOST or http://HOST:PORT")
        return endpoint

    @model_validator(mode="after")
    def _options_fit_together(self) -> Self:
        if not self.is_s3 and (given := self.model_fields_set.intersection(S3_OPTIONS)):
            raise ValueError(f"{min(given)} needs a path that starts with s3://")
        secrets = bool(self.secret_key) + bool(self.secret_key_file)
        if secrets != bool(self.access_key):
            raise ValueError("give access_key together with one of secret_key and secret_key_file")
        return self
