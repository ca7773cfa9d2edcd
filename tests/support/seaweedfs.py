"""SeaweedFS as an S3 server that talks to nothing but loopback."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from pyarrow import fs

from pcdc_async.sandbox import Server, free_port, install

ACCESS_KEY, SECRET_KEY, REGION = "tester", "a-secret-of-the-tests", "us-east-1"
BUCKET = "lake"


def without_cloud_metadata(patch: pytest.MonkeyPatch):
    """The AWS SDK may otherwise ask a cloud's metadata address. Daemons inherit this."""
    patch.setenv("AWS_EC2_METADATA_DISABLED", "true")


class SeaweedFS(Server):
    def __init__(self):
        assert os.environ["AWS_EC2_METADATA_DISABLED"] == "true"
        self.program = install("seaweedfs 4.18.*") / "weed"
        super().__init__()
        ports = {self.port}
        while len(ports) < 8:
            ports.add(free_port())
        names = [f"{n}.port{kind}" for n in ("master", "volume", "filer") for kind in ("", ".grpc")]
        self._ports = dict(zip([*names, "s3.port.grpc"], ports - {self.port}, strict=True))
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.files = fs.S3FileSystem(
            access_key=ACCESS_KEY,
            secret_key=SECRET_KEY,
            region=REGION,
            endpoint_override=self.endpoint,
            allow_bucket_creation=True,
        )

    def options(self):
        keys = {"access_key": ACCESS_KEY, "secret_key": SECRET_KEY}
        return {"endpoint": self.endpoint, "region": REGION, **keys}

    def command(self):
        return [
            *(self.program, "-logtostderr", "server", f"-dir={self.directory}", "-s3"),
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
            *(f"-s3.port={self.port}", "-s3.port.iceberg=0", f"-s3.config={self._identities}"),
            *(f"-{name}={port}" for name, port in self._ports.items()),
            f"-filer.localSocket={self.directory / 'filer.sock'}",
            f"-s3.localSocket={self.directory / 's3.sock'}",
            *("-master.volumeSizeLimitMB=256", "-volume.max=100", "-volume.minFreeSpace=0"),
            "-master.electionTimeout=1s",
        ]

    @property
    def _identities(self):
        return self.directory / "identities.json"

    def prepare(self):
        keys = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
        identity = {"name": "tester", "credentials": keys, "actions": ["Admin"]}
        self._identities.write_text(json.dumps({"identities": [identity]}))

    def set_read_only(self, is_on):
        """The server takes a moment to follow."""
        master, filer = (
            f"-{name}=127.0.0.1:{self._ports[f'{name}.port']}.{self._ports[f'{name}.port.grpc']}"
            for name in ("master", "filer")
        )
        change = "-readOnly" if is_on else "-delete"
        line = f"fs.configure -locationPrefix=/buckets/{BUCKET}/ {change} -apply\n"
        command = [self.program, "shell", master, filer]
        subprocess.run(command, input=line, text=True, check=True, timeout=60)

    def kill(self):
        """No option moves these sockets into the server's folder."""
        super().kill()
        for name, port in self._ports.items():
            if name.endswith(".grpc"):
                Path(f"/tmp/seaweedfs-{name.split('.')[0]}-grpc-{port}.sock").unlink(True)

    def ready(self):
        return super().ready() and self.takes_writes()

    def takes_writes(self):
        try:
            self.files.create_dir(BUCKET)
            with self.files.open_output_stream(f"{BUCKET}/probe") as file:
                file.write(b"probe")
        except OSError:
            return False
        return True
