"""Clients for the databases that history.toml names, and the translation of their errors."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qs

from bson import DBRef, Decimal128, Int64
from bson.codec_options import TypeDecoder, TypeRegistry
from pydantic import ValidationError
from pymongo import AsyncMongoClient
from pymongo.asynchronous.database import AsyncDatabase
from pymongo.errors import ConfigurationError, OperationFailure, PyMongoError

from pcdc_async import SetupError
from pcdc_async.toolkit import DatabaseError, MySQLSettings, Pool, explain
from pcdc_plugins.history.errors import Unavailable
from pcdc_plugins.history.settings import Settings
from pcdc_plugins.history.storage import pymongo_patch

if TYPE_CHECKING:
    from redis.asyncio import Redis

_MONGO_DENIED = {13, 18}


class _PlainInt(TypeDecoder):
    bson_type = Int64

    def transform_bson(self, value: Int64) -> int:
        return int(value)


class _WideInt(TypeDecoder):
    bson_type = Decimal128

    def transform_bson(self, value: Decimal128) -> Any:
        """We store an integer as Decimal128 if it exceeds 64 bits. Other decimals are unchanged."""
        text = str(value)
        return int(text) if text.removeprefix("-").isdecimal() else value


class _PlainReference(TypeDecoder):
    bson_type = DBRef

    def transform_bson(self, value: DBRef) -> dict[str, Any]:
        """The driver takes any object with `$ref` and `$id` for a reference to a document."""
        return dict(value.as_doc())


_TYPES = TypeRegistry(
    [_PlainInt(), _WideInt(), _PlainReference()], fallback_encoder=lambda n: Decimal128(str(n))
)

pymongo_patch.apply()


class Clusters:
    """Keeps one client for each cluster. Getting a client does no I/O."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._mongo: dict[str, AsyncMongoClient[Any]] = {}
        self._redis: dict[str, Redis] = {}
        self._mysql: dict[str, Pool] = {}

    def url(self, name: str, *schemes: str) -> str:
        """Return the URL of the named cluster, or `mongo_url` if the name is empty."""
        secret = self.settings.clusters.get(name) if name else self.settings.mongo_url
        if secret is None:
            raise SetupError(
                f"the cluster {name} is unknown: add it to [clusters] in the config, "
                "which a process reads only when it starts"
            )
        if schemes and secret.get_secret_value().partition("://")[0] not in schemes:
            raise SetupError(f"{_label(name)} must be a {schemes[0]}:// URL")
        return secret.get_secret_value()

    def mongo(self, name: str = "", database: str = "") -> AsyncDatabase[Any]:
        url = self.url(name, "mongodb", "mongodb+srv")
        if url not in self._mongo:
            wait = max(1, int(self.settings.timeout * 1000))
            # Without the journal, a crash of the server loses writes that it has acknowledged.
            # `documents.durable` chooses `w`.
            defaults: dict[str, Any] = {"journal": True}
            defaults |= {"serverSelectionTimeoutMS": wait, "connectTimeoutMS": wait}
            given = {option.lower() for option in parse_qs(url.partition("?")[2])}
            options = {key: value for key, value in defaults.items() if key.lower() not in given}
            try:
                self._mongo[url] = AsyncMongoClient(url, type_registry=_TYPES, **options)
            except (ConfigurationError, ValueError, OSError):  # The message may quote the password.
                raise SetupError(f"{_label(name)} is not a valid MongoDB URL") from None
        client = self._mongo[url]
        if database:
            return client[database]
        return client.get_default_database(self.mongo().name if name else "history")

    def redis(self, name: str) -> "Redis":
        try:
            from redis.asyncio import Redis

            from pcdc_plugins.redis_pool import new_pool
        except ImportError:
            raise SetupError(
                "a redismodel needs the redis extra: "
                "run pip install '.[redis]' in the pcdc-async checkout"
            ) from None
        url = self.url(name, "redis", "rediss", "unix")
        if url not in self._redis:
            try:
                pool = new_pool(
                    url, socket_connect_timeout=self.settings.timeout, socket_timeout=30
                )
            except ValueError:
                raise SetupError(f"{_label(name)} is not a valid Redis URL") from None
            self._redis[url] = Redis.from_pool(pool)
        return self._redis[url]

    def mysql(self, name: str) -> Pool:
        url = self.url(name, "mysql", "mariadb")
        if url not in self._mysql:
            try:
                self._mysql[url] = Pool(MySQLSettings.model_validate({"url": url}), size=8)
            except ValidationError as error:
                raise SetupError(f"{_label(name)}: {explain(error)}") from None
        return self._mysql[url]

    async def close(self) -> None:
        for pool in self._mysql.values():
            pool.close()
        closing = [redis.aclose() for redis in self._redis.values()]
        closing += [mongo.close() for mongo in self._mongo.values()]
        with contextlib.suppress(TimeoutError):  # Closing would wait for a server that is down.
            await asyncio.wait_for(asyncio.gather(*closing), 1)


def _label(name: str) -> str:
    return f"the cluster {name}" if name else "mongo_url"


@contextlib.contextmanager
def database_errors() -> Iterator[None]:
    """Translate driver errors. We drop the server's message, because it may quote a record."""
    try:
        yield
    except OperationFailure as error:
        if error.code in _MONGO_DENIED:
            raise SetupError("MongoDB denies access: check the user and its roles") from None
        cause = (error.details or {}).get("codeName", type(error).__name__)
        raise Unavailable(f"MongoDB failed ({cause}, code {error.code})") from None
    except PyMongoError as error:
        raise Unavailable(f"MongoDB is unavailable ({type(error).__name__})") from None
    except DatabaseError as error:
        raise Unavailable(f"MySQL is unavailable (error {error.code})") from None
