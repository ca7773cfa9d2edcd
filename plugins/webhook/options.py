"""The webhook's options, and their checks."""

import re
from pathlib import Path
from typing import Self
from urllib.parse import quote, urlsplit

from pydantic import ConfigDict, Field, SecretStr, model_validator
from yarl import URL

from pcdc_async import SetupError
from pcdc_async.toolkit import FormatOptions, read_secret

_OUR_HEADERS = re.compile(r"content-length|transfer-encoding|webhook-(id|timestamp|signature)")


class WebhookOptions(FormatOptions):
    model_config = ConfigDict(hide_input_in_errors=True, allow_inf_nan=False)

    url: SecretStr | None = None
    url_file: Path | None = None
    headers: dict[str, SecretStr] = Field(default_factory=dict)
    header_files: dict[str, Path] = Field(default_factory=dict)
    secret: SecretStr | None = None
    secret_file: Path | None = None
    timeout: float = Field(30, gt=0)
    max_bytes: int = Field(1_000_000, gt=0)
    tls_ca: Path | None = None

    @model_validator(mode="after")
    def _read_files(self) -> Self:
        if self.url is None:
            self.url = read_secret(self.url_file)
        if self.secret is None:
            self.secret = read_secret(self.secret_file)
        for name, path in self.header_files.items():
            self.headers.setdefault(name, read_secret(path) or SecretStr(""))
        return self


def parse_url(text: SecretStr | None) -> URL:
    wrong = SetupError("webhook: set url, or url_file, to an address like https://host/path")
    given = text.get_secret_value().strip() if text else ""
    try:
        url, parts = URL(given), urlsplit(given)
    except ValueError:
        raise wrong from None
    if url.scheme not in ("http", "https") or not url.host:
        raise wrong
    # A signed URL must arrive as it is written, but yarl would turn %3A into a colon, for example.
    # So we encode only the characters that are not allowed in a URL.
    target = f"{parts.path}?{parts.query}" if parts.query else parts.path
    target = quote(re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", target), safe="%/?:@!$&'()*+,;=[]")
    return URL(f"{url.scheme}://{url.raw_authority}{target}", encoded=True)


def plain_headers(given: dict[str, SecretStr], url: URL) -> dict[str, str]:
    headers = {"content-type": "application/json", "user-agent": "pcdc-async"}
    for name, secret in given.items():
        name, value = name.lower(), secret.get_secret_value()
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise SetupError("webhook: a name in headers holds a character that HTTP forbids")
        if re.search(r"[\x00-\x08\x0a-\x1f\x7f]", value):
            raise SetupError(f"webhook: the header {name} must be one line of text")
        if _OUR_HEADERS.fullmatch(name):
            raise SetupError(f"webhook: the handler sets {name} itself: remove it from headers")
        if name == "authorization" and (url.user or url.password):
            raise SetupError("webhook: give a login in url or an Authorization header, not both")
        headers[name] = value
    return headers
