"""A real OpenSearch, with no security plugin."""

import contextlib
import http.client
import json
import os
import shutil
from urllib.parse import quote

from pcdc_async.sandbox import Server, free_port, install

_NOBODY = 65534
# Less compiling and a simple collector halve the time that a short-lived server takes.
QUICK_START = "-Xms512m", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"


class OpenSearchServer(Server):
    """`server("GET", "/orders/_count")` returns the reply, and raises for an error."""

    def __init__(self, java_options=QUICK_START):
        self.prefix = install("opensearch 3.5.*").parent
        super().__init__()
        self.java_options = java_options

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def prepare(self):
        """It does not run as root, and no other user can read root's cache. So it gets a copy."""
        programs = self.directory / "programs"
        skip = shutil.ignore_patterns("include", "share", "jmods", "conda-meta")
        shutil.copytree(self.prefix, programs, symlinks=True, ignore=skip, copy_function=_link)
        self.home = programs / "libexec/opensearch"
        (self.home / "plugins").mkdir(exist_ok=True)
        own = [self.directory / name for name in ("config", "data", "logs", "tmp")]
        for folder in own:
            folder.mkdir()
        shutil.copyfile(self.home / "config/log4j2.properties", own[0] / "log4j2.properties")
        settings = {
            "discovery.type": "single-node",
            "network.host": "127.0.0.1",
            "http.port": self.port,
            "transport.port": free_port(),
            "path.data": str(self.directory / "data"),
            "path.logs": str(self.directory / "logs"),
            "path.repo": str(self.directory / "tmp"),
            "cluster.routing.allocation.disk.threshold_enabled": False,
            "http.max_content_length": "8mb",
        }
        (own[0] / "opensearch.yml").write_text(json.dumps(settings))
        if os.geteuid() == 0:
            for folder in self.directory, *own:
                os.chown(folder, _NOBODY, _NOBODY)

    def command(self):
        """Its start script would run three more JVMs first."""
        as_nobody = ["setpriv", f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups"]
        return [
            *(as_nobody if os.geteuid() == 0 else []),
            *("env", "-C", self.directory, self.directory / "programs/lib/jvm/bin/java"),
            *self.java_options,
            f"-javaagent:{self.home}/agent/opensearch-agent.jar",
            f"-Djava.io.tmpdir={self.directory / 'tmp'}",
            f"-Dopensearch.path.home={self.home}",
            f"-Dopensearch.path.conf={self.directory / 'config'}",
            "-Dopensearch.distribution.type=tar",
            "-Dlog4j2.disable.jmx=true",
            *("-cp", f"{self.home}/lib/*", "org.opensearch.bootstrap.OpenSearch"),
        ]

    def ready(self):
        try:
            self("GET", "/_cluster/health?wait_for_status=yellow&timeout=1s")
            # It is yellow also while its shards are starting.
            return all(
                shard["state"] == "STARTED"
                for shard in self("GET", "/_cat/shards?format=json")
                if shard["prirep"] == "p"
            )
        except (OSError, LookupError):
            return False

    def __call__(self, method, path, body=None):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, 60)) as link:
            data = None if body is None else json.dumps(body)
            link.request(method, path, data, {"Content-Type": "application/json"})
            reply = link.getresponse()
            text = reply.read()
        if reply.status >= 300:
            raise LookupError(f"{method} {path}: {reply.status} {text[:1000]}")
        return json.loads(text)

    def documents(self, index):
        """What a plain search finds, by id."""
        path = "/" + quote(index, safe="")
        self("POST", f"{path}/_refresh")
        hits = self("GET", f"{path}/_search?size=10000")["hits"]
        assert hits["total"] == {"value": len(hits["hits"]), "relation": "eq"}
        return {hit["_id"]: hit["_source"] for hit in hits["hits"]}


def _link(source, target):
    try:
        os.link(source, target)
    except OSError:  # it is on another file system
        shutil.copy2(source, target)
