import contextlib
import secrets

from pcdc_async.conformance import Rig


class SearchRig(Rig):
    handler = "opensearch"

    def __init__(self, server):
        self.server, self.prefix = server, f"test{secrets.token_hex(4)}-"
        self.index = f"{self.prefix}orders"

    def options(self):
        return {"url": self.server.url, "index": self.prefix + "{table}"}

    def shared_options(self, table):
        return self.options() | {"index": self.prefix + table}

    def rows(self, table):
        return list(self.server.documents(self.prefix + table).values())

    def tamper(self, table, changed, removed, added):
        path = f"/{self.prefix}{table}"
        self.server("POST", f"{path}/_update/{changed}", {"doc": {"v": -1}})
        self.server("DELETE", f"{path}/_doc/{removed}")
        self.server("PUT", f"{path}/_doc/{added}", {"id": added, "v": 0})

    def drop(self, table):
        self.server("DELETE", f"/{self.prefix}{table}")

    def make_foreign(self, table):
        self.server("PUT", f"/{self.prefix}{table}/_doc/1000", {"id": 1000, "v": 0})

    def outage(self):
        return self.server.down()

    @contextlib.contextmanager
    def refusing(self):
        """The server sets this block on each index when its disk is nearly full."""
        path, block = f"/{self.prefix}*/_settings", "index.blocks.read_only_allow_delete"
        self.server("PUT", path, {block: True})
        try:
            yield
        finally:
            self.server("PUT", path, {block: None})
