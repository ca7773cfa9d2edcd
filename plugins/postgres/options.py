"""The handler's options."""

import os
import re
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from pydantic import ConfigDict, Field, SecretStr, field_validator

from pcdc_async.destination import DestinationOptions

_HOST = r"(\[[\w:.%]+\]|[^][:@,/?#]*)(:\d{1,5})?"
_URL = re.compile(rf"postgres(ql)?://([^][@/?#]*@)?{_HOST}(,{_HOST})*(/[^@/?#]*)?(\?[^#]*)?")


class PostgresOptions(DestinationOptions):
    model_config = ConfigDict(hide_input_in_errors=True, allow_inf_nan=False)

    url: SecretStr
    password_file: Path | None = None
    # pydantic's models have a method `schema`.
    schema_name: str = Field("public", alias="schema", pattern=r"^[^\x00]+$")
    table: str | None = Field(None, pattern=r"^[^\x00]+$")
    connections: int = Field(4, ge=1)
    timeout: float = Field(60, ge=1, le=86400)

    @field_validator("url")
    @classmethod
    def _is_a_url(cls, url: SecretStr) -> SecretStr:
        """The driver's errors could quote a part of a password that it takes for something else."""
        if not _URL.fullmatch(url.get_secret_value()):
            raise ValueError(
                "must be like postgresql://user:password@host:5432/database, "
                "with any @ / ? # [ or ] in the password percent-encoded"
            )
        query = parse_qs(urlsplit(url.get_secret_value()).query)
        for name in "sslrootcert", "sslcert", "sslkey", "sslcrl":
            if name in query and not os.access(query[name][-1], os.R_OK):
                raise ValueError(f"its {name} must name a file that we can read")
        return url

    @property
    def address(self) -> str:
        """The server and the database, with no secret."""
        url = urlsplit(self.url.get_secret_value())
        query = parse_qs(url.query)
        host = url.netloc.rpartition("@")[2] or ":".join(
            query.get("host", ["localhost"]) + query.get("port", [])
        )
        return host + (url.path or "".join(f"/{name}" for name in query.get("dbname", [])))
