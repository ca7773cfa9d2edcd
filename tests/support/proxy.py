"""Proxies on loopback that stand between the daemon and a test's own servers."""

import asyncio
import contextlib


class Proxy:
    """Forwards bytes. The next query that holds `freeze_on` silences its connection for good."""

    def __init__(self, port):
        self.target = port
        self.freeze_on = None
        self.frozen = 0
        self.sent = bytearray()
        self._tasks = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.drop_connections()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def drop_connections(self):
        for task in self._tasks:
            task.cancel()

    def _accept(self, reader, writer):
        self._tasks.add(asyncio.create_task(self._serve(reader, writer)))

    def _next_port(self):
        return self.target

    async def _serve(self, reader, writer):
        with contextlib.ExitStack() as self_closing, contextlib.suppress(OSError, EOFError):
            self_closing.callback(writer.close)
            port = self._next_port()
            server_reader, server_writer = await asyncio.open_connection("127.0.0.1", port)
            self_closing.callback(server_writer.close)
            self_closing.callback(asyncio.create_task(pump(server_reader, writer)).cancel)
            await self._forward(reader, writer, server_writer, self_closing)

    async def _forward(self, reader, writer, server, self_closing):
        while data := await reader.read(65536):
            self.sent += data
            if self.freeze_on and self.freeze_on in data:
                self.freeze_on, self.frozen = None, self.frozen + 1
                await asyncio.Event().wait()
            server.write(data)


class Balancer(Proxy):
    """Sends each new connection to the next of `ports`, which a test may change."""

    def __init__(self, *ports):
        super().__init__(None)
        self.ports = list(ports)
        self.connections = 0

    def _next_port(self):
        self.connections += 1
        return self.ports[(self.connections - 1) % len(self.ports)]


class DistantProxy(Proxy):
    """Adds that many seconds to each round trip."""

    def __init__(self, port, round_trip):
        super().__init__(port)
        self.round_trip = round_trip

    async def _forward(self, reader, writer, server, self_closing):
        await pump_late(reader, server, self.round_trip)


class SplittingProxy(Proxy):
    """Sends the queries that `is_read` picks to a second server. Needs an empty password."""

    def __init__(self, port, other_port, is_read):
        super().__init__(port)
        self.other, self.is_read = other_port, is_read

    async def _forward(self, reader, writer, server, self_closing):
        other_reader, other = await asyncio.open_connection("127.0.0.1", self.other)
        self_closing.callback(other.close)
        await read_packet(other_reader)  # its greeting
        # The log-in and the session's set-up go to both, and the second server's replies nowhere.
        other.write(packet := await read_packet(reader))
        await read_packet(other_reader)
        server.write(packet)
        while (packet := await read_packet(reader))[5:].lstrip().startswith(b"SET"):
            other.write(packet + b"\x02\x00\x00\x00\x03?")  # its syntax error ends the replies
            while (await read_packet(other_reader))[4] != 0xFF:
                pass
            server.write(packet)
        self_closing.callback(asyncio.create_task(pump(other_reader, writer)).cancel)
        while True:
            (other if self.is_read(packet[5:]) else server).write(packet)
            packet = await read_packet(reader)


async def read_packet(reader):
    header = await reader.readexactly(4)
    return header + await reader.readexactly(int.from_bytes(header[:3], "little"))


async def pump(reader, writer):
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while data := await reader.read(65536):
            writer.write(data)


async def pump_late(reader, writer, seconds):
    """Each piece is late by the same time, however many are under way."""
    pieces, now = asyncio.Queue(), asyncio.get_running_loop().time

    async def read():
        with contextlib.suppress(OSError):
            while data := await reader.read(2**20):
                pieces.put_nowait((now() + seconds, data))
        pieces.put_nowait(None)

    reading = asyncio.create_task(read())
    with contextlib.closing(writer), contextlib.ExitStack() as ending:
        ending.callback(reading.cancel)
        while piece := await pieces.get():
            await asyncio.sleep(piece[0] - now())
            writer.write(piece[1])
