"""A real `jobcube serve`, and clients for it."""

import json
import os
import re
import signal
import subprocess
import tempfile
from pathlib import Path

import httpx
import yaml

from tests.support import wait_for, write
from tests.support.cli import JOBCUBE


class Client(httpx.Client):
    """Paths are under /api/v1."""

    def __init__(self, url, token):
        super().__init__(base_url=f"{url}/api/v1", headers={"Authorization": f"Bearer {token}"}, timeout=120)
        self.token = token
        self.env = {"JOBCUBE_SERVER": url, "JOBCUBE_TOKEN": token}

    def ok(self, method, path, **options):
        __tracebackhide__ = True
        response = self.request(method, path, **options)
        assert response.is_success, response.text
        return response.json()

    def offer(self, pipeline, files=None, path="/runs", **fields):
        parts = [("files", part) for part in (files or {}).items()]
        text = pipeline if isinstance(pipeline, str) else yaml.safe_dump(pipeline)
        data = {key: json.dumps(value) if isinstance(value, dict) else value for key, value in fields.items()}
        return self.post(path, files=[("pipeline", ("job.yaml", text)), *parts], data=data)

    def submit(self, pipeline, files=None, **fields):
        __tracebackhide__ = True
        response = self.offer(pipeline, files, **fields)
        assert response.status_code == 201, response.text
        return response.json()["id"]

    def run(self, run):
        return self.ok("GET", f"/runs/{run}")

    def wait_for(self, run, state, step=None):
        __tracebackhide__ = True

        def reached():
            report = self.run(run)
            if (report["steps"][step] if step else report)["state"] == state:
                return report
            assert report["state"] == "running", report

        return wait_for(reached, f"{step or 'the run'} to be {state}", timeout=120)


class Server:
    """`settings` are those of a config file. It keeps its state and its port across restarts."""

    def __init__(self, folder, **settings):
        self.home, self.config_file = Path(folder, "state"), Path(folder, "server.yaml")
        self.settings, self.port, self.admin, self.process = settings, 0, None, None
        self.env = {"JOBCUBE_HOME": str(self.home), "JOBCUBE_CONFIG": str(self.config_file)}
        self._clients = []

    def start(self, **settings):
        self.settings |= settings
        write(self.config_file, self.settings)
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = subprocess.Popen(
            [JOBCUBE, "serve", "--port", str(self.port)],
            env=os.environ | self.env,
            cwd=self.home.parent,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
        )
        self.greeting = ""
        while not (found := re.search(r"Serving on (\S+:(\d+))", self.greeting)):
            line = self.process.stdout.readline()
            assert line, self.errors()
            self.greeting += line
        self.url, self.port = found[1], int(found[2])
        self.admin = self.admin or self.client(re.search(r"jc_\S+", self.greeting)[0])
        return self

    def client(self, token):
        self._clients.append(Client(self.url, token))
        return self._clients[-1]

    def token(self, user, admin=False):
        return self.admin.ok("POST", "/admin/tokens", json={"user": user, "admin": admin})["token"]

    def user(self, name, admin=False):
        return self.client(self.token(name, admin))

    def errors(self):
        return os.pread(self._errors.fileno(), 10**6, 0).decode()

    def stop(self, how=signal.SIGTERM):
        with self.process, self._errors:
            self.process.send_signal(how)
            code, errors = self.process.wait(60), self.errors()
        self.process = None
        assert "Traceback" not in errors, errors
        assert how == signal.SIGKILL or code == 0, errors

    def close(self):
        try:
            for run in self.admin.ok("GET", "/runs?state=running&limit=1000")["runs"] if self.process else ():
                self.admin.post(f"/runs/{run['id']}/cancel?force=true")
                self.admin.get(f"/runs/{run['id']}/events?follow=true")
        finally:
            for client in self._clients:
                client.close()
            if self.process:
                self.stop()


def held(gate, then="true"):
    """A shell command that goes on once the file `gate` exists."""
    return f"until [ -e {gate} ]; do sleep 0.05; done; {then}"
