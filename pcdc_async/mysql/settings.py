"""Where a MySQL server is, and how to log in to it."""

import ssl
from pathlib import Path
from typing import Any, Self
from urllib.parse import parse_qsl, unquote, urlsplit

from pydantic import BaseModel, ConfigDict, Field, SecretStr, model_validator

from pcdc_async.errors import SetupError
from pcdc_async.settings_files import read_secret


class MySQLSettings(BaseModel):
    """Also takes `url = "mysql://user:password@host:port/database?key=value"`."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True, allow_inf_nan=False)

    host: str = "127.0.0.1"
    port: int = Field(3306, ge=1, le=65535)
    unix_socket: str | None = None
    user: str = Field(min_length=1)
    password: SecretStr | None = None
    password_file: Path | None = None
    database: str = Field(min_length=1)
    tls: bool = False
    tls_ca: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_check_hostname: bool = True
    connect_timeout: float = Field(10, gt=0)
    query_timeout: float = Field(15, gt=0)

    @model_validator(mode="before")
    @classmethod
    def _expand_url(cls, values: Any) -> Any:
        """Keys given beside the URL win, so that the environment can supply the password."""
        if not isinstance(values, dict) or "url" not in values:
            return values
        values = dict(values)
        return _parse_url(str(values.pop("url"))) | values

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.password is None:
            self.password = read_secret(self.password_file)
        if self.tls_ca or self.tls_cert or self.tls_key:
            if "tls" in self.model_fields_set and not self.tls:
                raise ValueError("tls is false, yet a TLS file is given: remove one of them")
            self.tls = True
        if self.tls_key and not self.tls_cert:
            raise ValueError("tls_key needs tls_cert")
        return self

    @property
    def address(self) -> str:
        return self.unix_socket or f"{self.host}:{self.port}"

    def tls_context(self) -> ssl.SSLContext | None:
        if not self.tls:
            return None
        try:
            context = ssl.create_default_context(cafile=self.tls_ca)
            if self.tls_cert:
                context.load_cert_chain(self.tls_cert, self.tls_key)
        except OSError as error:
            files = ", ".join(str(f) for f in (self.tls_ca, self.tls_cert, self.tls_key) if f)
            raise SetupError(f"cannot load the TLS files {files}: {error}") from None
        context.check_hostname = self.tls_check_hostname
        # Python 3.13 turned this on, and the certificates that MySQL makes for itself fail it.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        return context


def _parse_url(url: str) -> dict[str, Any]:
    wrong = ValueError(
        "url must look like mysql://user:password@host:3306/database, "
        "with any of / ? # [ ] % in the password percent-encoded"
    )
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:  # its text would quote a piece of the password
        raise wrong from None
    if (
        parts.scheme not in ("mysql", "mariadb")
        or parts.fragment
        or "@" in parts.path + parts.query
    ):
        raise wrong
    texts = {
        "host": parts.hostname,
        "user": parts.username,
        "password": parts.password,
        "database": parts.path.lstrip("/"),
    }
    values: dict[str, Any] = {key: unquote(text) for key, text in texts.items() if text}
    return values | ({"port": port} if port else {}) | dict(parse_qsl(parts.query))
