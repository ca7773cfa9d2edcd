"""A real Valkey, which speaks Redis's protocol."""

import socket

from pcdc_async.sandbox import Server, install


class ValkeyServer(Server):
    """`options` are those of valkey-server. Without `--appendonly yes` it forgets when killed."""

    def __init__(self, *options):
        self.program = install("valkey-server") / "valkey-server"
        super().__init__()
        self.options = options

    def command(self):
        place = ["--bind", "127.0.0.1", "--port", str(self.port), "--dir", self.directory]
        return [self.program, *place, "--save", "", *self.options]

    def ready(self):
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=5) as probe:
                probe.sendall(b"PING\r\n")
                return probe.recv(64).startswith((b"+PONG", b"-NOAUTH"))
        except OSError:
            return False

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"
