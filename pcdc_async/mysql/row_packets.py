"""Keeping the row packets of a result as they came, until their values are needed."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from pcdc_async.api.rows import Deferred, Piece, Raw
from pcdc_async.mysql.decoding import HEADER_BYTES, LONGEST_PACKET, decode_rows

_PIECE_BYTES = 2**17
"""A piece ends once it has this size. Its decoded rows should fit into the CPU's cache."""
STEP_BYTES = _PIECE_BYTES // 2
"""The most that a driver adds at once, unless it is one row."""

Decoder = Callable[..., Sequence[Raw]]
"""It gets some row packets and their count. A driver's also takes a `width`: see `Deferred`."""


class RowPackets:
    def __init__(self, fields: Sequence[Any], decode: Decoder | None = None) -> None:
        self._decode_any = partial(decode_rows, fields)
        self._decode = decode or self._decode_any
        self._can_skip = decode is not None
        self._pieces: list[Piece] = []
        self._packets: list[bytes | bytearray] = []
        self._size = self._count = 0

    def add(self, packets: bytes | bytearray, count: int) -> None:
        """Add whole packets, with their headers."""
        self._packets.append(packets)
        self._size += len(packets)
        self._count += count
        if self._size >= _PIECE_BYTES:
            self._end_piece(self._decode)

    def add_payload(self, payload: bytes, number: int) -> None:
        """Add a row that was read by itself. `number` is that of its packet."""
        if len(payload) < LONGEST_PACKET:
            self.add(len(payload).to_bytes(3, "little") + bytes([number % 256]) + payload, 1)
        else:  # no header can hold its length, and only our own decoder ignores headers
            self._end_piece(self._decode)
            self._packets, self._count = [bytes(HEADER_BYTES), payload], 1
            self._end_piece(self._decode_any)
            self._can_skip = False

    def rows(self) -> Sequence[Raw]:
        """A result of one piece is decoded at once."""
        self._end_piece(self._decode)
        if not self._pieces:
            return ()
        *others, (_, last) = self._pieces
        return Deferred(others, last(), self._can_skip) if others else last()

    def _end_piece(self, decode: Decoder) -> None:
        if self._count:
            packets = bytearray().join(self._packets)
            self._pieces.append((self._count, partial(decode, packets, self._count)))
        self._packets, self._size, self._count = [], 0, 0
