"""One connection, through aiomysql or asyncmy.

This is the only module that uses their private names. Both libraries are pinned, and
tests/test_drivers.py lists each such name with the reason why we need it.
"""

import asyncio
import getpass
import os
import ssl
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from pymysql.constants import CLIENT, FLAG
from pymysql.err import MySQLError

from pcdc_async.api.errors import SetupError
from pcdc_async.mysql.decoding import decode_rows, has_packet, parse_float
from pcdc_async.mysql.failures import ReplyTooLarge
from pcdc_async.mysql.replies import Exchange, Outcome
from pcdc_async.mysql.row_packets import STEP_BYTES, Decoder, RowPackets
from pcdc_async.mysql.settings import MySQLSettings

# Both drivers look up the login name on import, which fails for a user id that has none.
try:
    getpass.getuser()
except (KeyError, OSError):
    os.environ["USER"] = str(os.getuid())

import aiomysql

FAST_INSTALLED = find_spec("asyncmy") is not None
_COM_QUIT = b"\x01\x00\x00\x00\x01"


@dataclass(slots=True)
class Result:
    """What one statement returned."""

    rows: Sequence[tuple[Any, ...]]
    matched: int
    insert_id: int
    reply_size: int
    """The bytes of the whole reply, for all statements that were sent together."""


class Driver(ABC):
    """A driver raises its library's errors and has no deadline. `Session` deals with both."""

    _connection: Any = None
    _before_error: Sequence[Result] = ()

    async def connect(self, settings: MySQLSettings, tls: ssl.SSLContext | None) -> None:
        password = settings.current_password().encode(errors="surrogateescape")
        connection = self._connection = self._new_connection(
            host=settings.host,
            port=settings.port,
            unix_socket=settings.unix_socket,
            user=settings.user,
            password=password.decode("latin1"),  # both libraries encode it as latin1
            charset="utf8mb4",
            autocommit=None,
            client_flag=CLIENT.FOUND_ROWS | CLIENT.MULTI_STATEMENTS,
            program_name="pcdc-async",
            ssl=tls,
        )
        log_in = connection._request_authentication

        # If the server offers no TLS, aiomysql would log in without it, and asyncmy would fail.
        async def check_tls_and_log_in() -> None:
            if not connection.server_capabilities & CLIENT.SSL:
                if settings.tls != "preferred":
                    raise SetupError(
                        f"tls is asked for, but MySQL at {settings.address} offers none: "
                        "give the server a certificate, or remove the tls keys"
                    )
                self._disable_tls()
            await log_in()

        if tls:
            connection._request_authentication = check_tls_and_log_in
        await self._open()

    @abstractmethod
    async def run(self, sql: str, max_bytes: int | None) -> list[Result]:
        """Send one or more statements in one packet, and read the result of each.

        A reply of more than `max_bytes` raises ReplyTooLarge. That closes the connection, since the
        protocol has no other way to stop a reply.
        """

    def take_results_before_error(self) -> list[Result]:
        """After `run` has raised the server's error: those of the statements that had succeeded."""
        results, self._before_error = self._before_error, ()
        return list(results)

    @property
    def alive(self) -> bool:
        return self._transport is not None and not self._transport.is_closing()

    def close(self) -> None:
        if self.alive:
            self._transport.write(_COM_QUIT)  # without it, the server logs an aborted connection
            self._transport.abort()
        if self._connection:
            self._connection.close()

    @abstractmethod
    def _new_connection(self, **arguments: Any) -> Any: ...

    @abstractmethod
    def _disable_tls(self) -> None:
        """Have the login that is under way continue without TLS."""

    @abstractmethod
    async def _open(self) -> None:
        """Connect and log in."""

    @property
    @abstractmethod
    def _transport(self) -> Any: ...


class Aiomysql(Driver):
    """aiomysql only logs in. After that, `Exchange` uses the connection's streams."""

    def _new_connection(self, **arguments: Any) -> Any:
        return aiomysql.Connection(**arguments)

    def _disable_tls(self) -> None:
        self._connection.client_flag &= ~CLIENT.SSL

    async def _open(self) -> None:
        await self._connection._connect()

    async def run(self, sql: str, max_bytes: int | None) -> list[Result]:
        if not self.alive:
            raise ConnectionError("the connection is closed")
        data = sql.encode(errors="surrogateescape")
        exchange = Exchange(self._connection._reader, self._connection._writer, max_bytes)
        try:
            exchange.send(data)
            await exchange.read()
        except MySQLError:
            self._before_error = self._results(exchange)
            raise
        finally:
            if not exchange.is_complete:  # the next query would read the rest of this reply
                self._connection.close()
        return self._results(exchange)

    def _results(self, exchange: Exchange) -> list[Result]:
        return [
            Result(self._stored(rows), matched, insert_id, exchange.received)
            for rows, matched, insert_id in exchange.outcomes
        ]

    def _stored(self, rows: Sequence[tuple[Any, ...]]) -> Sequence[tuple[Any, ...]]:
        return list(rows) or ()

    @property
    def alive(self) -> bool:
        return super().alive and not self._connection._reader.eof_received

    @property
    def _transport(self) -> Any:
        writer = self._connection and self._connection._writer
        return writer and writer.transport


class AiomysqlByColumn(Aiomysql):
    """Leaves rows undecoded or in the decoder's columns, which is faster for large results."""

    def _stored(self, rows: Sequence[tuple[Any, ...]]) -> Sequence[tuple[Any, ...]]:
        return rows


class Asyncmy(Driver):
    """asyncmy parses rows in C. The `fast` extra installs it."""

    _received = 0
    _max_bytes: int | None = None
    _counting: Any = None
    _receiving: RowPackets | None = None

    def close(self) -> None:
        super().close()
        if self._counting:  # the cycle would keep its buffer, which may have many megabytes
            del self._counting.buffer_updated
            self._counting = None

    def _new_connection(self, **arguments: Any) -> Any:
        from asyncmy.connection import Connection

        # Like aiomysql, it may fetch the server's key for a first login without TLS.
        arguments |= {"connect_timeout": 86400, "allow_public_key_retrieval": True}
        return Connection(**arguments)  # type: ignore[no-untyped-call]

    def _disable_tls(self) -> None:
        self._connection._ssl_context = None
        self._connection._client_flag &= ~CLIENT.SSL

    async def _open(self) -> None:
        await self._connection.connect()
        protocol = self._transport.get_protocol()
        buffer_updated = protocol.buffer_updated

        def count_bytes(size: int) -> None:
            buffer_updated(size)
            self._received += size
            if self._is_too_large and self._transport:
                self._transport.abort()
            elif self._receiving:
                self._take_rows(self._receiving)

        protocol.buffer_updated, self._counting = count_bytes, protocol
        self._transport.set_protocol(protocol)  # uvloop caches a protocol's methods

    async def run(self, sql: str, max_bytes: int | None) -> list[Result]:
        self._received, self._max_bytes = 0, max_bytes
        connection, results = self._connection, list[Outcome]()
        try:
            await connection.query(sql, unbuffered=True)
            results.append(await self._outcome())
            while connection._result.has_next:
                await connection.next_result(unbuffered=True)
                results.append(await self._outcome())
        except Exception:
            if self._is_too_large:
                raise ReplyTooLarge from None
            self._before_error = [Result(*outcome, self._received) for outcome in results]
            raise
        return [Result(*outcome, self._received) for outcome in results]

    async def _outcome(self) -> Outcome:
        """asyncmy has read up to the first row. We take the row packets from its buffer."""
        connection = self._connection
        result, stream = connection._result, connection._proto
        if not result.unbuffered_active:
            return Outcome((), result.affected_rows, result.insert_id)
        result.unbuffered_active, result.connection = False, None  # or it would read them too
        packets = RowPackets(result.fields, _asyncmy_decoder(result.fields, result.converters))
        while True:
            self._take_rows(packets)
            if not (stream.eof or has_packet(stream.buffer, stream.pos, stream.length)):
                await self._receive_into(packets)
                continue
            packet = await connection.read_packet()
            if result._check_packet_is_eof(packet):
                rows = packets.rows()
                return Outcome(rows, len(rows), 0)
            packets.add_payload(packet.get_all_data(), connection._next_seq_id - 1)

    async def _receive_into(self, packets: RowPackets) -> None:
        """Wait for more bytes. Rows leave the buffer as they arrive, so that it need not grow."""
        stream, self._receiving = self._connection._proto, packets
        try:
            await stream.wait_for_data(stream.length - stream.pos + 1)
        except asyncio.CancelledError:
            self._connection.close()  # the next query would read the rest of this reply
            raise
        finally:
            self._receiving = None

    def _take_rows(self, packets: RowPackets) -> None:
        """With no columns to parse, asyncmy only finds the whole rows that have arrived."""
        from asyncmy.protocol import parse_rows_from_buffer

        connection, stream = self._connection, self._connection._proto
        while True:
            found: list[Any] = []
            start, number = stream.pos, connection._next_seq_id
            end = min(stream.length, start + STEP_BYTES)
            stream.pos, connection._next_seq_id = parse_rows_from_buffer(
                stream.buffer, start, end, (), number, found, connection._deprecate_eof
            )
            if not found:
                return
            packets.add(stream.buffer[start : stream.pos], len(found))

    @property
    def _is_too_large(self) -> bool:
        return self._received > (self._max_bytes or self._received)

    @property
    def _transport(self) -> Any:
        return self._connection and self._connection._transport


def _asyncmy_decoder(fields: Sequence[Any], converters: Sequence[tuple[Any, ...]]) -> Decoder:
    from asyncmy.protocol import parse_rows_from_buffer

    columns = tuple(
        (*how, parse_float if convert is float and not field.flags & FLAG.ZEROFILL else convert)
        for field, (*how, convert) in zip(fields, converters, strict=True)
    )

    def decode(
        packets: bytearray, count: int, width: int | None = None
    ) -> Sequence[tuple[Any, ...]]:
        rows: list[tuple[Any, ...]] = []
        try:
            parse_rows_from_buffer(packets, 0, len(packets), columns[:width], packets[3], rows)
        except ValueError:  # MariaDB stores surrogates in UTF-8, which asyncmy cannot decode
            return tuple(decode_rows(fields, packets, count))
        assert len(rows) == count
        return tuple(rows)

    return decode
