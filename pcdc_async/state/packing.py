"""Keys and row hashes as the ledger stores them. Nothing here does I/O.

A packed value is one byte that says whether the rest is encrypted, and then a MessagePack array:
the key's columns; the keys, column by column in zlib's format; the hashes, in 8 bytes each
with the lowest first; and the waiting keys, each followed by its three numbers.
"""

import hmac
import struct
import zlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from isal import isal_zlib
from msgspec import msgpack

from pcdc_async.api.batch import Column
from pcdc_async.config import CaptureSettings
from pcdc_async.source.keys import Key, dump_key, load_key, tagged, untagged
from pcdc_async.source.table import Table

ABSENT, UNKNOWN = 0, 1
"""In place of a hash: the consumer has no such row, or we cannot tell what it has."""

_PLAIN, _ENCRYPTED = b"\1", b"\2"
_UNTAGGED = {int, float, str, bytes}


class Wait(NamedTuple):
    """A key whose difference is left to the live track. Times are microseconds since 1970."""

    version: int
    """No delivery of this key that is recorded has a higher one."""
    since: int
    """0 if the live track has delivered the key meanwhile, so that a wait begins anew."""
    delivered_before: int
    """Each write to this key before that time has been delivered."""


@dataclass(slots=True)
class Entries:
    hashes: dict[Key, int] = field(default_factory=dict)
    waits: dict[Key, Wait] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.hashes) + len(self.waits)

    def patched(self, patches: Iterable["Entries"]) -> "Entries":
        result = Entries(dict(self.hashes), dict(self.waits))
        for patch in patches:
            result.hashes |= patch.hashes
            result.waits |= patch.waits
            for key in [key for key, hash in patch.hashes.items() if hash == ABSENT]:
                del result.hashes[key]
        return result

    def patch_for(self, base: "Entries") -> "Entries":
        """What turns `base` into these entries, if it has no waiting keys."""
        old = base.hashes
        hashes = {key: hash for key, hash in self.hashes.items() if old.get(key) != hash}
        return Entries(hashes | dict.fromkeys(old.keys() - self.hashes.keys(), ABSENT), self.waits)


@dataclass(frozen=True, slots=True)
class PackedEntries:
    """Entries whose keys are packed already, and of which none waits. It needs no object for each
    key, so a first load costs much less with it."""

    keys: bytes
    hashes: bytes

    @classmethod
    def unknown(cls, key_columns: Iterable[Sequence[Any]], count: int) -> Self:
        return cls(_pack_columns(key_columns), _pack_hashes([UNKNOWN]) * count)

    def with_hashes(self, hashes: Collection[int]) -> Self:
        assert len(hashes) == len(self)
        return type(self)(self.keys, _pack_hashes(hashes))

    def __len__(self) -> int:
        return len(self.hashes) // 8


class Packer:
    """For one key. If `hash_columns` names a column of it, all that is stored is encrypted."""

    def __init__(self, key: Sequence[Column], settings: CaptureSettings) -> None:
        self._key = [(c.name, c.type, c.nullable, c.charset, c.collation) for c in key]
        self.key, self._cipher = tuple(key), None
        hidden = {name.lower() for name in settings.hash_columns}
        self._is_secret = any(column.name.lower() in hidden for column in key)
        if settings.hash_key:
            from cryptography.hazmat.primitives.ciphers.aead import AESSIV  # it takes 6 MiB

            # This mode gives equal bytes for equal bounds, so the server can find a neighbour.
            secret = settings.hash_key.get_secret_value().encode()
            self._cipher = AESSIV(hmac.digest(secret, b"pcdc-async ledger", "sha512"))

    def signature(self, table: Table) -> int:
        """It changes when stored bounds stop meaning what they did."""
        facts = f"{table.key_order.signature} {table.is_read_whole}"
        return zlib.crc32(self._encrypted(facts.encode()))

    def pack(self, entries: Entries | PackedEntries) -> bytes:
        waits = []
        if isinstance(entries, Entries):
            waits = [(*key, *wait) for key, wait in entries.waits.items()]
            hashes = entries.hashes
            entries = PackedEntries(_pack_columns(_columns(hashes)), _pack_hashes(hashes.values()))
        waiting = _pack_columns(_columns(waits))
        return self._encrypted(msgpack.encode([self._key, entries.keys, entries.hashes, waiting]))

    def unpack(self, data: bytes) -> tuple[tuple[Column, ...], Entries] | None:
        """The entries with the key that they are of. None if they need another `hash_key`."""
        if (plain := self._decrypted(data)) is None:
            return None
        columns, keys, hash_bytes, waiting = msgpack.decode(plain)
        key = tuple(Column(*column) for column in columns)
        hashes = struct.unpack(f"<{len(hash_bytes) // 8}Q", hash_bytes)
        waits = {row[: len(key)]: Wait(*row[len(key) :]) for row in _unpack_rows(waiting)}
        return key, Entries(dict(zip(_unpack_rows(keys), hashes, strict=True)), waits)

    def pack_bound(self, place: Key | None) -> bytes | None:
        return self._encrypted(dump_key(place).encode()) if place else None

    def unpack_bound(self, data: bytes | None) -> Key | None:
        if data is None:
            return None
        plain = self._decrypted(data)
        assert plain, "the signature covers the secret"
        return load_key(plain.decode())

    def _encrypted(self, data: bytes) -> bytes:
        if self._cipher and self._is_secret:
            return _ENCRYPTED + self._cipher.encrypt(data, None)
        return _PLAIN + data

    def _decrypted(self, data: bytes) -> bytes | None:
        if data.startswith(_PLAIN):
            return data[1:]
        if not self._cipher:
            return None
        from cryptography.exceptions import InvalidTag

        try:
            return self._cipher.decrypt(data[1:], None)
        except InvalidTag:
            return None


def _pack_hashes(hashes: Collection[int]) -> bytes:
    return struct.pack(f"<{len(hashes)}Q", *hashes)


def _columns(rows: Iterable[tuple[Any, ...]]) -> Iterable[Sequence[Any]]:
    return zip(*rows, strict=True)


def _pack_columns(columns: Iterable[Sequence[Any]]) -> bytes:
    plain = [
        values if set(map(type, values)) <= _UNTAGGED else list(map(tagged, values))
        for values in columns
    ]
    return isal_zlib.compress(msgpack.encode(plain), 1)


def _unpack_rows(data: bytes) -> Iterable[tuple[Any, ...]]:
    columns = [
        list(map(untagged, values)) if dict in set(map(type, values)) else values
        for values in msgpack.decode(zlib.decompress(data))
    ]
    return zip(*columns, strict=True)
