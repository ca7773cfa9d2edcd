"""Sending a query and reading its reply, on a connection that aiomysql has logged in.

aiomysql awaits each packet and converts each value separately, which takes five times as long.
It also has no limit on the size of a reply.
"""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple

from pymysql.constants import COMMAND, CR
from pymysql.err import InternalError, OperationalError, raise_mysql_exception
from pymysql.protocol import EOFPacketWrapper, FieldDescriptorPacket, MysqlPacket, OKPacketWrapper

from pcdc_async.api.rows import Raw
from pcdc_async.mysql.decoding import HEADER_BYTES, LONGEST_PACKET, count_rows
from pcdc_async.mysql.failures import ReplyTooLarge
from pcdc_async.mysql.row_packets import STEP_BYTES, RowPackets

_ERROR = b"\xff"
_READ_BYTES = 2**20
_LOST = CR.CR_SERVER_LOST, "Lost connection to MySQL server during query"


class Outcome(NamedTuple):
    """The part of a reply that belongs to one statement."""

    rows: Sequence[Raw]
    matched: int
    insert_id: int


class Exchange:
    """One query and its reply. It raises the errors of PyMySQL, as aiomysql does."""

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, max_bytes: int | None
    ) -> None:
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

    async def read(self) -> list[Outcome]:
        outcomes, has_next = [], True
        while has_next:
            packet = MysqlPacket(await self._payload(), "utf8")
            if packet.is_ok_packet():
                ok = OKPacketWrapper(packet)
                outcome, has_next = Outcome((), ok.affected_rows, ok.insert_id), ok.has_next
            elif packet.is_load_local_packet():
                raise InternalError("the server asks for a local file, which we never send")
            else:
                rows, has_next = await self._result_set(packet.read_length_encoded_integer() or 0)
                outcome = Outcome(rows, len(rows), 0)
            outcomes.append(outcome)
        self.is_complete = True
        return outcomes

    async def _result_set(self, width: int) -> tuple[Sequence[Raw], bool]:
        """Return the rows, and whether the result of another statement follows."""
        fields: list[Any] = [
            FieldDescriptorPacket(await self._payload(), "utf8") for _ in range(width)
        ]
        await self._payload()  # an EOF packet ends the list of columns
        rows = RowPackets(fields)
        while True:
            # This takes whole rows that have arrived. The lines below take any other packet.
            end, count = count_rows(self._data, self._at, STEP_BYTES)
            rows.add(self._data[self._at : end], count)
            self._at, self._packets = end, self._packets + count
            payload = await self._payload()
            packet = MysqlPacket(payload, "utf8")
            if packet.is_eof_packet():
                return rows.rows(), bool(EOFPacketWrapper(packet).has_next)
            rows.add_payload(payload, self._packets - 1)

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
        if payload.startswith(_ERROR):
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
