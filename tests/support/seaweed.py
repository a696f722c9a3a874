"""A SeaweedFS server with its S3 gateway, on loopback alone."""

import json
import socket
import subprocess
import time
from contextlib import ExitStack

KEY, SECRET = "dummy-key", "dummy-secret-0123"
SERVICES = ("master", "volume", "filer", "s3")


class Seaweed:
    def __init__(self, program, folder):
        self._folder, self._process = folder, None
        with ExitStack() as stack:
            listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2 * len(SERVICES))]
            ports = [listener.getsockname()[1] for listener in listeners]
        names = [f"{service}.port{kind}" for service in SERVICES for kind in ("", ".grpc")]
        self.endpoint = f"http://127.0.0.1:{ports[names.index('s3.port')]}"
        identity = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self._command = [
            *(program, "server", "-s3", f"-dir={folder}", f"-s3.config={folder / 's3.json'}"),
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1", "-s3.port.iceberg=0"),
            *("-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=256", "-volume.max=32"),
            *("-volume.preStopSeconds=0", "-volume.minFreeSpace=0"),
            *(f"-{name}={port}" for name, port in zip(names, ports, strict=True)),
        ]

    @property
    def settings(self):
        return (f"endpoint_url={self.endpoint}", f"key={KEY}", f"secret={SECRET}")

    def client(self):
        import s3fs

        return s3fs.S3FileSystem(endpoint_url=self.endpoint, key=KEY, secret=SECRET, use_listings_cache=False)

    def start(self):
        """Returns when the gateway takes connections."""
        with (self._folder / "log").open("ab") as log:
            self._process = subprocess.Popen(self._command, cwd=self._folder, stdout=log, stderr=log)
        deadline = time.monotonic() + 90
        while self._process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", int(self.endpoint.rpartition(":")[2]))):
                    return
            time.sleep(0.1)
        raise RuntimeError(f"SeaweedFS did not start:\n{(self._folder / 'log').read_text()[-2000:]}")

    def kill(self):
        self._process.kill()
        self._process.wait()
