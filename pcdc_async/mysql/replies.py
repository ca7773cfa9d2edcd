"""Sending a query and reading its reply, on a connection that aiomysql has logged in.

aiomysql awaits each packet and converts each value separately, which takes five times as long.
It also has no limit on the size of a reply.
"""

import asyncio
import struct
from collections.abc import Sequence
from typing import NamedTuple

from pymysql.constants import COMMAND, CR, SERVER_STATUS
from pymysql.err import InternalError, OperationalError, raise_mysql_exception

from pcdc_async.api.rows import Raw
from pcdc_async.mysql.decoding import HEADER_BYTES, LENGTH_BYTES, LONGEST_PACKET, count_rows
from pcdc_async.mysql.failures import ReplyTooLarge
from pcdc_async.mysql.row_packets import STEP_BYTES, RowPackets

_OK, _LOCAL_FILE, _EOF, _ERROR = 0x00, 0xFB, 0xFE, 0xFF
"""The first byte of a message."""
_HAS_NEXT = SERVER_STATUS.SERVER_MORE_RESULTS_EXISTS
_field_end = struct.Struct("<H4xB5x").unpack
"""The definition of a column ends in twelve bytes, with its character set and its type."""
_READ_BYTES = 2**20
_LOST = CR.CR_SERVER_LOST, "Lost connection to MySQL server during query"


class Outcome(NamedTuple):
    """The part of a reply that belongs to one statement."""

    rows: Sequence[Raw]
    matched: int
    insert_id: int


class _Field(NamedTuple):
    charsetnr: int
    type_code: int


class Exchange:
    """One query and its reply. It raises the errors of PyMySQL, as aiomysql does."""

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, max_bytes: int | None
    ) -> None:
        self.outcomes: list[Outcome] = []
        """One for each statement that has been answered."""
        self.received = 0
        """The bytes of the reply so far."""
        self.is_complete = False
        """Whether the whole reply has been read. An error from the server ends a reply too."""
        self._reader, self._writer, self._max_bytes = reader, writer, max_bytes
        self._data, self._at = b"", 0
        self._packets = 0  # both sides number their packets with this count, modulo 256

    def send(self, sql: bytes) -> None:
        """A packet that is shorter than the longest ends the query, even if it is empty."""
        payload = bytes([COMMAND.COM_QUERY]) + sql
        for start in range(0, len(payload) + 1, LONGEST_PACKET):
            part = payload[start : start + LONGEST_PACKET]
            self._writer.write(
                len(part).to_bytes(3, "little") + bytes([self._packets % 256]) + part
            )
            self._packets += 1

    async def read(self) -> None:
        has_next = True
        while has_next:
            payload = self._arrived() or await self._payload()
            if payload[0] == _OK:
                matched, at = _number(payload, 1)
                insert_id, at = _number(payload, at)
                outcome, has_next = Outcome((), matched, insert_id), bool(payload[at] & _HAS_NEXT)
            elif payload[0] == _LOCAL_FILE:
                raise InternalError("the server asks for a local file, which we never send")
            else:
                rows, has_next = await self._result_set(_number(payload, 0)[0])
                outcome = Outcome(rows, len(rows), 0)
            self.outcomes.append(outcome)
        self.is_complete = True

    async def _result_set(self, width: int) -> tuple[Sequence[Raw], bool]:
        """Return the rows, and whether the result of another statement follows."""
        # An EOF packet ends the list of columns.
        *columns, _ = [self._arrived() or await self._payload() for _ in range(width + 1)]
        rows = RowPackets([_Field(*_field_end(column[-12:])) for column in columns])
        while True:
            # This takes whole rows that have arrived. The lines below take any other packet.
            end, count = count_rows(self._data, self._at, STEP_BYTES)
            rows.add(self._data[self._at : end], count)
            self._at, self._packets = end, self._packets + count
            payload = self._arrived() or await self._payload()
            if payload[0] == _EOF and len(payload) < 9:  # a row that starts so is much longer
                return rows.rows(), bool(payload[3] & _HAS_NEXT)
            rows.add_payload(payload, self._packets - 1)

    def _arrived(self) -> bytes | None:
        """The next message, if it is an ordinary one and is here. This saves most of the awaits."""
        data, start = self._data, self._at + HEADER_BYTES
        length = int.from_bytes(data[self._at : start - 1], "little")
        if not (0 < length < LONGEST_PACKET and start + length <= len(data)):
            return None
        if data[start - 1] != self._packets % 256 or data[start] == _ERROR:
            return None
        self._at, self._packets = start + length, self._packets + 1
        return data[start : self._at]

    async def _payload(self) -> bytes:
        """Read one message, which may span several packets. Raise it if it is an error."""
        parts: list[bytes] = []
        while not parts or len(parts[-1]) == LONGEST_PACKET:
            header = await self._take(HEADER_BYTES)
            if header[3] != self._packets % 256:
                if header[3] == 0:  # MySQL sends such a packet when it closes the connection
                    raise OperationalError(*_LOST)
                raise InternalError(f"packet {header[3]} came in place of {self._packets % 256}")
            self._packets += 1
            parts.append(await self._take(int.from_bytes(header[:3], "little")))
        payload = b"".join(parts)
        if payload[0] == _ERROR:
            self.is_complete = True
            raise_mysql_exception(payload)
        return payload

    async def _take(self, size: int) -> bytes:
        if (missing := self._at + size - len(self._data)) > 0:
            chunks = [self._data[self._at :]]
            while missing > 0:
                chunks.append(await self._receive())
                missing -= len(chunks[-1])
            self._data, self._at = b"".join(chunks), 0
        self._at += size
        return self._data[self._at - size : self._at]

    async def _receive(self) -> bytes:
        chunk = await self._reader.read(_READ_BYTES)
        if not chunk:
            raise OperationalError(*_LOST)
        self.received += len(chunk)
        if self._max_bytes and self.received > self._max_bytes:
            raise ReplyTooLarge
        return chunk


def _number(payload: bytes, at: int) -> tuple[int, int]:
    """Return the number at that place, and where it ends. A large one begins with its size."""
    end = at + 1 + LENGTH_BYTES.get(payload[at], 0)
    return int.from_bytes(payload[at + 1 : end] or payload[at:end], "little"), end
