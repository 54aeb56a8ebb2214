"""Real servers, on an address that pods reach too."""

import json
import secrets
import subprocess
import threading
import urllib.request
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import HOST, free_port, program, wait_for


class Server:
    """A process that keeps its port and folder across restarts."""

    def __init__(self, folder):
        self.folder = folder
        self.host, self.port = HOST, free_port()
        self.process = None

    def _start(self, command, env=None):
        log = self.folder / "server.log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(command, env=env, cwd=self.folder, stdout=output, stderr=output)

        def ready():
            assert self.process.poll() is None, log.read_text()
            return self._answers()

        wait_for(ready, f"{command[0]} to answer")

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()


class Redis(Server):
    def __init__(self, folder):
        super().__init__(folder)
        self.password = secrets.token_hex(8)
        self.url = f"redis://:{self.password}@{self.host}:{self.port}/0"

    def client(self):
        import redis

        return redis.Redis.from_url(self.url, decode_responses=True)

    def start(self):
        address = ["--bind", self.host, "--port", str(self.port), "--requirepass", self.password]
        self._start([program("redis-server"), *address, "--save", ""])

    def restart(self, keep_data=True):
        if keep_data:
            self.client().save()
        else:
            (self.folder / "dump.rdb").unlink(missing_ok=True)
        self.stop()
        self.start()

    def _answers(self):
        import redis

        try:
            return self.client().ping()
        except redis.ConnectionError:
            return False


class Minio(Server):
    def __init__(self, folder):
        super().__init__(folder)
        self.access_key, self.secret_key = "tester", secrets.token_hex(12)
        self.endpoint = f"http://{self.host}:{self.port}"
        self.credentials = {"AWS_ACCESS_KEY_ID": self.access_key, "AWS_SECRET_ACCESS_KEY": self.secret_key}

    def start(self):
        env = {"MINIO_ROOT_USER": self.access_key, "MINIO_ROOT_PASSWORD": self.secret_key}
        env |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "HOME": str(self.folder)}
        self._start([program("minio"), "server", "--address", f"{self.host}:{self.port}", "data"], env)

    @property
    def fs(self):
        import s3fs

        return s3fs.S3FileSystem(
            key=self.access_key, secret=self.secret_key, endpoint_url=self.endpoint, use_listings_cache=False
        )

    def bucket(self):
        """Make an empty bucket and return its name."""
        name = f"test-{secrets.token_hex(4)}"
        self.fs.mkdir(name)
        return name

    def _answers(self):
        try:
            with urllib.request.urlopen(f"{self.endpoint}/minio/health/cluster", timeout=5):
                return True
        except OSError:
            return False


@dataclass
class Request:
    path: str
    headers: dict
    body: bytes
    status: int

    @property
    def json(self):
        return json.loads(self.body)


class Receiver:
    """Records each POST. It answers with the statuses in `replies` first, and then with 200."""

    def __init__(self):
        self.requests = []
        self.replies = []
        self.port = free_port()
        self.url = f"http://{HOST}:{self.port}"

    def start(self):
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"] or 0))
                status = receiver.replies.pop(0) if receiver.replies else 200
                receiver.requests.append(Request(self.path, dict(self.headers), body, status))
                self.send_response(status)
                self.send_header("Content-Length", "0")
                self.end_headers()

        self._server = ThreadingHTTPServer((HOST, self.port), Handler)
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()
