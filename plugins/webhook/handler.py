"""The handler, which sends the requests and acts on their replies."""

import asyncio
import contextlib
import re
import ssl
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from pathlib import Path

import aiohttp
import structlog
from yarl import URL

from pcdc_async import Batch, Handler, Rejected, SetupError, Unavailable
from pcdc_async.toolkit import Shared, SharedCheck, halve_and_retry, split_by_size, tls_context
from pcdc_plugins.webhook.options import WebhookOptions, parse_url, plain_headers
from pcdc_plugins.webhook.signing import signing_keys, webhook_headers

log = structlog.get_logger()

_LONGEST_BACKOFF = 30.0
_LONGEST_RETRY_AFTER = 86400.0


class WebhookError(Exception):
    """The receiver did not accept a request. The message has neither URL path nor reply body."""


@dataclass(frozen=True)
class _Client:
    """What the captures that post to one host and port share."""

    session: aiohttp.ClientSession
    paused_until: dict[URL, float] = field(default_factory=dict)
    """A pause outlasts the call that was asked for it. Another path may be another receiver."""


@contextlib.asynccontextmanager
async def _open_client(tls_ca: Path | None) -> AsyncIterator[_Client]:
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=tls_context(tls_ca)),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
    ) as session:
        yield _Client(session)


class Webhook(Handler):
    Options = WebhookOptions
    lazy_rows = True

    def __init__(self, options: WebhookOptions) -> None:
        super().__init__(options)
        self._url = parse_url(options.url)
        self._receiver = f"the webhook at {self._url.origin()}"
        self._headers = plain_headers(options.headers, self._url)
        self._keys = signing_keys(options.secret)
        key = Webhook, self._url.origin(), options.tls_ca
        self._share = Shared(key, partial(_open_client, options.tls_ca))
        self._check = SharedCheck(key)

    async def check(self) -> None:
        await self._check.run(self._probe)

    async def _probe(self) -> None:
        """Only a certificate can be tested without sending a request."""
        tls = tls_context(self.options.tls_ca)
        if self._url.scheme != "https":
            return
        try:
            async with asyncio.timeout(min(self.options.timeout, 5)):
                host, port = self._url.raw_host, self._url.port
                _, writer = await asyncio.open_connection(host, port, ssl=tls)
                writer.transport.abort()
        except ssl.SSLCertVerificationError as error:
            raise SetupError(
                f"the certificate of {self._receiver} is not trusted ({error.verify_message}): "
                "check url and tls_ca"
            ) from None
        except OSError:
            log.warning(f"cannot reach {self._receiver} yet")

    async def start(self) -> None:
        self._client = await self._share.get()

    async def stop(self) -> None:
        await self._share.release()

    @property
    def _paused_until(self) -> float:
        return self._client.paused_until.get(self._url, 0.0)

    async def handle(self, batch: Batch) -> None:
        # Each change is followed by a comma or a bracket, and one more bracket opens the array.
        room = self.options.max_bytes - 1
        encoded = self.options.encode_changes(batch)
        for changes in split_by_size(encoded, lambda change: len(change) + 1, room):
            await halve_and_retry(changes, self._deliver)

    async def _deliver(self, changes: Sequence[bytes]) -> Sequence[bytes]:
        """Send the changes in one request. Return them if the receiver finds it too large."""
        body = b"[" + b",".join(changes) + b"]"
        status = await self._post_with_backoff(body)
        if status == 413:
            if len(changes) == 1:
                raise Rejected(f"{self._receiver} answered 413 to one change of {len(body)} bytes")
            return changes
        if status == 503:
            raise Unavailable(f"{self._receiver} answered 503")
        if not 200 <= status < 300:
            hint = ": redirects are not followed, so correct url" if 300 <= status < 400 else ""
            raise WebhookError(f"{self._receiver} answered {status}{hint}")
        return ()

    async def _post_with_backoff(self, body: bytes) -> int:
        """Post, and wait whenever the receiver asks for it. `handler_timeout` ends the loop."""
        backoff = 0.25
        while True:
            while (wait := self._paused_until - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            status, asked = await self._post(body)
            if status != 429 and (asked is None or status < 500):
                return status
            wait = asked or backoff
            backoff = min(2 * backoff, _LONGEST_BACKOFF)
            self._client.paused_until[self._url] = max(self._paused_until, time.monotonic() + wait)
            log.warning(f"{self._receiver} asks us to wait", status=status, seconds=round(wait, 2))

    async def _post(self, body: bytes, *, again: bool = True) -> tuple[int, float | None]:
        """Return the status of the reply, and its Retry-After in seconds."""
        headers = self._headers | webhook_headers(body, self._keys, int(time.time()))
        timeout = aiohttp.ClientTimeout(total=self.options.timeout)
        try:
            async with self._client.session.post(
                self._url, data=body, headers=headers, allow_redirects=False, timeout=timeout
            ) as reply:
                return reply.status, _retry_after(reply.headers.get("Retry-After", ""))
        except TimeoutError:
            problem = f"did not answer within {self.options.timeout:g} s"
        except aiohttp.ClientConnectorError as error:
            problem = f"cannot be reached: {error.os_error}"
        except aiohttp.ClientError as error:  # its own text may hold the whole URL
            if again and isinstance(error, aiohttp.ClientConnectionError):
                return await self._post(body, again=False)  # it may have closed an idle connection
            problem = f"gave no valid reply ({type(error).__name__})"
        raise WebhookError(f"{self._receiver} {problem}")


def _retry_after(header: str) -> float | None:
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", header):
        seconds = float(header)
    elif date := parsedate_tz(header):
        seconds = mktime_tz(date) - time.time()
    else:
        return None
    return min(max(seconds, 0), _LONGEST_RETRY_AFTER)
