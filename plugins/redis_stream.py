"""The `redis_stream` handler: one stream entry for each change, in one round trip a batch."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import structlog
from pydantic import ConfigDict, Field, SecretStr

from pcdc_async import Batch, Handler, SetupError
from pcdc_async.toolkit import FormatOptions, Shared, SharedCheck, read_secret

try:
    from redis import exceptions
    from redis.asyncio import ConnectionPool, Redis

    from pcdc_plugins.redis_pool import new_pool
except ImportError:
    raise SetupError(
        "the redis_stream handler needs the redis extra: "
        "run pip install '.[redis]' in the pcdc-async checkout"
    ) from None

log = structlog.get_logger()


class RedisStreamOptions(FormatOptions):
    model_config = ConfigDict(hide_input_in_errors=True, allow_inf_nan=False)

    url: SecretStr
    password_file: Path | None = None
    stream: str = Field(min_length=1)
    maxlen: int | None = Field(None, gt=0)
    timeout: float = Field(30, gt=0)


class RedisStream(Handler):
    Options = RedisStreamOptions
    lazy_rows = True

    def __init__(self, options: RedisStreamOptions) -> None:
        super().__init__(options)
        settings = options.url, read_secret(options.password_file), options.timeout
        self._redis = Shared((RedisStream, *settings), partial(_open_client, *settings))
        self._login_check = SharedCheck((RedisStream, *settings))
        where = _new_pool(*settings).connection_kwargs
        address = where.get("path") or f"{where.get('host')}:{where.get('port', 6379)}"
        self._server = f"Redis at {address}"

    async def check(self) -> None:
        if await self._login_check.run(partial(self._is_reachable, self._probe_login)):
            await self._is_reachable(self._probe_stream)

    async def _is_reachable(self, probe: Callable[[Redis], Awaitable[None]]) -> bool:
        try:
            async with (
                self._redis.borrowed() as redis,
                asyncio.timeout(min(self.options.timeout, 5)),
            ):
                await probe(redis)
        except exceptions.AuthenticationError:
            raise SetupError(f"{self._server} refused the login: check user and password") from None
        except (OSError, exceptions.ConnectionError, exceptions.TimeoutError) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise SetupError(
                    f"the certificate of {self._server} is not trusted: "
                    "check the host and ssl_ca_certs in url"
                ) from None
            log.warning(f"cannot reach {self._server} yet")
            return False
        except exceptions.NoPermissionError as error:  # the login caused this, and not XADD
            raise SetupError(
                f"{self._server}: {_reason(error)}: run ACL SETUSER to allow that command. "
                "A database other than 0 needs +select"
            ) from None
        except exceptions.RedisError as error:
            raise SetupError(f"{self._server}: {_reason(error)}: check url") from None
        return True

    async def _probe_login(self, redis: Redis) -> None:
        pipeline = redis.pipeline(transaction=False)
        pipeline.type(self.options.stream)
        await pipeline.execute(raise_on_error=False)  # the user need not have this right

    async def _probe_stream(self, redis: Redis) -> None:
        stream = self.options.stream
        pipeline = redis.pipeline(transaction=False)
        # No entry can have the id 0-0, which the server notices only after it has checked rights.
        pipeline.xadd(stream, {"data": ""}, id="0-0")
        pipeline.type(stream)
        refusal, kind = await pipeline.execute(raise_on_error=False)
        if isinstance(refusal, exceptions.NoPermissionError):
            raise SetupError(
                f"{self._server} does not let this user add to {stream}: "
                f"run ACL SETUSER with +xadd ~{stream}"
            )
        if isinstance(kind, bytes) and kind not in (b"none", b"stream"):
            raise SetupError(
                f"the key {stream} in {self._server} is a {kind.decode()}: choose another stream"
            )

    async def start(self) -> None:
        await self._redis.get()

    async def handle(self, batch: Batch) -> None:
        trim = ("MAXLEN", self.options.maxlen) if self.options.maxlen else ()
        redis = await self._redis.get()
        pipeline = redis.pipeline(transaction=False)
        add = partial(pipeline.execute_command, "XADD", self.options.stream, *trim, "*")
        changes = self.options.encode_changes(batch)
        if self.options.is_debezium:  # the fields of Debezium Server's `extended` entries
            for key, change in zip(self.options.encode_keys(batch), changes, strict=True):
                add("key", key, "value", change)
        else:
            for change in changes:
                add("data", change)
        # If the client raised the error, it would quote the failed command, and so the row.
        for reply in await pipeline.execute(raise_on_error=False):
            if isinstance(reply, Exception):
                # After a failover the name may lead to the new primary.
                with contextlib.suppress(exceptions.RedisError):
                    await redis.connection_pool.disconnect(inuse_connections=False)
                raise exceptions.ResponseError(f"{self._server} refused XADD: {_reason(reply)}")

    async def stop(self) -> None:
        await self._redis.release()


@contextlib.asynccontextmanager
async def _open_client(
    url: SecretStr, password: SecretStr | None, timeout: float
) -> AsyncIterator[Redis]:
    pool = _new_pool(url, password, timeout)
    try:
        yield Redis(connection_pool=pool)
    finally:
        await pool.disconnect()


def _new_pool(secret_url: SecretStr, password: SecretStr | None, timeout: float) -> ConnectionPool:
    url = secret_url.get_secret_value()
    try:
        parts = urlsplit(url)
        # The client would take a path that is no number for database 0.
        if parts.scheme != "unix" and not (parts.hostname and re.fullmatch(r"/?\d*", parts.path)):
            raise ValueError
        pool = new_pool(
            url,
            password.get_secret_value() if password else None,
            socket_timeout=timeout,
            socket_connect_timeout=timeout,
            timeout=None,  # the wait for a free connection, which `handler_timeout` ends
        )
        pool.make_connection()  # type: ignore[no-untyped-call]  # tries the URL's parameters
    except (ValueError, TypeError, exceptions.RedisError):  # its text may quote the password
        raise SetupError(
            "redis_stream: url must look like redis://user:password@host:6379/0 (or rediss://, "
            "or unix://), with the password percent-encoded and only parameters that redis-py knows"
        ) from None
    return pool


def _reason(error: Exception) -> str:
    """Return the server's message, without the arguments that it repeats for an unknown command."""
    return str(error).partition(", with args")[0]
