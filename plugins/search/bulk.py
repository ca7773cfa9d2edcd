"""The bulk API. Each request names an alias, and so can never create an index."""

from collections.abc import Iterable, Sequence

import msgspec

from pcdc_async import SetupError
from pcdc_async.toolkit import halve_and_retry, split_by_size
from pcdc_plugins.search.client import CONFLICT, TOO_LARGE, Client, Failure, Outdated, Refused

_MOST_BYTES = 5 * 2**20
# A delete ignores `require_alias`, and one with an external version creates a missing index, unless
# another action of the request requires that alias. This action does, and it changes nothing.
_GUARD = b'{"update":{"_id":"zzz_pcdc_none"}}\n{"doc":{}}\n'
_QUERY = {"require_alias": "true", "filter_path": "items.*.status,items.*.error"}
# The server gives these for an item, though they are about the index and each row would get them.
_INDEX_FAULTS = {"strict_dynamic_mapping_exception", "routing_missing_exception"}
_INDEX_REASONS = "Limit of total fields", "pipeline with id"

_encode = msgspec.json.Encoder().encode


class AliasCopied(Outdated):
    """Our alias names two indexes, as after a snapshot was restored under another name."""


class Item(msgspec.Struct, gc=False):
    status: int
    error: Failure | None = None

    @property
    def is_conflict(self) -> bool:
        return bool(self.error and self.error.type == CONFLICT)


class _Reply(msgspec.Struct):
    items: list[dict[str, Item]]


def index_actions(ids: Iterable[str], documents: Iterable[bytes], precedence: int) -> list[bytes]:
    line = b'{"index":{"_id":%%b,"version":%d,"version_type":"external_gte"}}\n%%b\n' % precedence
    return [line % pair for pair in zip(map(_encode, ids), documents, strict=True)]


def delete_action(id: str, precedence: int | None = None, **conditions: int) -> bytes:
    version = {"version": precedence, "version_type": "external_gte"} if precedence else {}
    return _encode({"delete": {"_id": id, **version, **conditions}}) + b"\n"


async def send(client: Client, alias: str, actions: Sequence[bytes]) -> list[Item]:
    """Return the items that failed for a reason of their own, which may be a conflict.

    Raises if the server or the index has failed any.
    """
    failed: list[Item] = []

    async def attempt(some: Sequence[bytes]) -> Sequence[bytes]:
        guard = [_GUARD] if some[0].startswith(b'{"delete"') else []
        try:
            reply: _Reply = await client.request(
                "POST",
                *(alias, "_bulk"),
                body=b"".join([*some, *guard]),
                query=_QUERY,
                reply=_Reply,
                expected=[TOO_LARGE],
                has_values=True,
            )
        except Refused:
            if len(some) > 1:
                return some
            failed.append(Item(413, Failure(TOO_LARGE)))
            return ()
        if len(reply.items) != len(some) + len(guard):
            raise SetupError(f"{client.name} did not answer for each document: check url")
        for entry in reply.items[: len(some)]:
            for item in entry.values():
                if item.error:
                    _raise_unless_own(client, item.status, item.error)
                    failed.append(item)
        return ()

    for part in split_by_size(actions, len, _MOST_BYTES):
        await halve_and_retry(part, attempt)
    return failed


async def apply(client: Client, alias: str, actions: Sequence[bytes]) -> int:
    """For actions that hold no row, and so cannot be refused. Returns the number of conflicts."""
    failed = await send(client, alias, actions)
    for item in failed:
        if item.error and not item.is_conflict:
            raise client.error(item.status, Failure(item.error.type))
    return len(failed)


def _raise_unless_own(client: Client, status: int, failure: Failure) -> None:
    reason = failure.reason or ""
    if reason.startswith("no write index"):
        raise AliasCopied
    if failure.type in _INDEX_FAULTS:
        raise SetupError(
            f"{client.name} answered {failure.type}: the index's mapping must allow each "
            "captured column, and must not require a routing value"
        )
    if failure.type == "cluster_block_exception" or reason.startswith(_INDEX_REASONS):
        raise client.error(status, failure)  # these reasons name no value
    if failure.type in (CONFLICT, "fail_processor_exception"):
        return
    error = client.error(status, Failure(failure.type))
    if status != 400 or not isinstance(error, SetupError):
        raise error
