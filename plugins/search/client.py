"""Requests to the server, and what its failures mean to the daemon."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from typing import Any
from urllib.parse import quote

import aiohttp
import msgspec
from yarl import URL

from pcdc_async import SetupError, Unavailable
from pcdc_async.toolkit import tls_context
from pcdc_plugins.search.options import Endpoint

NO_INDEX = "index_not_found_exception"
CONFLICT = "version_conflict_engine_exception"
TOO_LARGE = "request_too_large"
"""Our name for the status 413, which comes with no body."""

# These come with a status of 400 or 403, though they pass with no change on our side.
_PASSING = {"cluster_block_exception", "index_closed_exception", "index_create_block_exception"}

_STARTING = {"no_shard_available_action_exception", "illegal_index_shard_state_exception"}
_DENIED = "security_exception"


class Outdated(Exception):
    """The index, its alias or our record has changed since we read it. Read it again."""


class Failure(msgspec.Struct):
    """The server's account of an error. Its reason may quote a row."""

    type: str = ""
    reason: str | None = None


class Refused(Exception):
    """A failure that the caller has said it expects."""


class Document(msgspec.Struct):
    id: str = msgspec.field(name="_id")
    found: bool = True
    version: int = msgspec.field(name="_version", default=0)
    seq_no: int = msgspec.field(name="_seq_no", default=0)
    primary_term: int = msgspec.field(name="_primary_term", default=0)
    source: msgspec.Raw = msgspec.field(name="_source", default=msgspec.Raw())
    error: Failure | None = None

    @property
    def if_unchanged(self) -> dict[str, int]:
        """With these parameters, a write fails if another has come since this was read."""
        return {"if_seq_no": self.seq_no, "if_primary_term": self.primary_term}


class _Documents(msgspec.Struct):
    docs: list[Document]


class _Failed(msgspec.Struct):
    error: Failure


class Client:
    def __init__(self, endpoint: Endpoint, session: aiohttp.ClientSession) -> None:
        self._endpoint, self._session = endpoint, session
        self.name = f"the search server at {endpoint.url}"

    async def request(
        self,
        method: str,
        *path: str,
        body: object = None,
        query: Mapping[str, str | int] | None = None,
        reply: Any = Any,
        expected: Collection[str] = (),
        has_values: bool = False,
    ) -> Any:
        """Return the reply as the type `reply`. A body of bytes is JSON lines.

        Raises Refused for an `expected` type of failure, and else Outdated if the index is gone.
        `has_values` says that the request has values of rows, which a failure might repeat.
        """
        address = "/".join([self._endpoint.url, *(quote(part, safe="") for part in path)])
        url = URL(address, encoded=True).with_query(query)
        status, data = await self._exchange(method, url, body)
        if 200 <= status < 300:
            try:
                return msgspec.json.decode(data, type=reply)
            except msgspec.DecodeError:
                raise SetupError(
                    f"{self.name} does not answer as OpenSearch or Elasticsearch does: check url"
                ) from None
        try:
            failure = msgspec.json.decode(data, type=_Failed).error
        except msgspec.DecodeError:  # it may come from a proxy
            failure = Failure(TOO_LARGE if status == 413 else "")
        if failure.type in expected:
            raise Refused(failure.type)
        raise self.error(status, Failure(failure.type) if has_values else failure)

    async def get(self, index: str, ids: Sequence[str], source: bool = True) -> list[Document]:
        """Return those that exist. Unlike a search, this sees each write at once."""
        if not ids:
            return []
        # Unlike a write, a read does not wait for the shards of a new index to start.
        for pause in 0, 0.1, 0.2, 0.4, 0.8, 1.6:
            await asyncio.sleep(pause)
            reply: _Documents = await self.request(
                "POST",
                *(index, "_mget"),
                body={"ids": ids},
                query={"_source": "true" if source else "false"},
                reply=_Documents,
                has_values=True,
            )
            failure = next((each.error for each in reply.docs if each.error), None)
            if not failure:
                return [document for document in reply.docs if document.found]
            if failure.type not in _STARTING:
                break
        assert failure
        raise self.error(403 if failure.type == _DENIED else 503, Failure(failure.type))

    def error(self, status: int, failure: Failure) -> Exception:
        """For a failure that no row has caused."""
        if failure.type == NO_INDEX:
            return Outdated()
        parts = f"{self.name} answered {status}", failure.type, (failure.reason or "")[:400]
        said = ": ".join(filter(None, parts))
        if status in (408, 429) or status >= 500 or failure.type in _PASSING:
            return Unavailable(said)
        if status == 401:
            return SetupError(f"{self.name} refuses the login: check the password or the API key")
        if status == 403:
            return SetupError(
                f"{said}. Allow this login to read, write and manage the index and zzz_pcdc_*"
            )
        if 300 <= status < 400:
            return SetupError(f"{said}: redirects are not followed, so correct url")
        return SetupError(said if failure.type else f"{said}: check url")

    async def _exchange(self, method: str, url: URL, body: object) -> tuple[int, bytes]:
        """A POST is never sent twice, since the first might arrive after the second."""
        kind = "application/x-ndjson" if isinstance(body, bytes) else "application/json"
        data = body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)
        headers = {"Content-Type": kind} if data else {}
        try:
            async with self._session.request(
                method, url, data=data, headers=headers, allow_redirects=False
            ) as reply:
                return reply.status, await reply.read()
        except aiohttp.ClientConnectorCertificateError as error:
            why = getattr(error.certificate_error, "verify_message", "")
            raise SetupError(
                f"the certificate of {self.name} is not trusted ({why}): check url and tls_ca"
            ) from None
        except TimeoutError:
            problem = f"did not answer within {self._endpoint.timeout:g} s"
        except aiohttp.ClientConnectorError as error:
            problem = f"cannot be reached: {error.os_error}"
        except aiohttp.ClientError as error:
            problem = f"gave no valid reply ({type(error).__name__})"
        raise Unavailable(f"{self.name} {problem}")


@contextlib.asynccontextmanager
async def open_client(endpoint: Endpoint) -> AsyncIterator[Client]:
    headers = {"User-Agent": "pcdc-async", "Accept": "application/json"}
    if endpoint.authorization:
        headers["Authorization"] = endpoint.authorization
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=tls_context(endpoint.tls_ca)),
        headers=headers,
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=endpoint.timeout),
        skip_auto_headers=("Accept-Encoding", "Content-Type"),
    ) as session:
        yield Client(endpoint, session)
