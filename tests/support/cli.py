"""Runs the installed `jobcube` command as a user would."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support import wait_for

JOBCUBE = str(Path(sys.executable).with_name("jobcube"))


@dataclass
class Result:
    code: int
    stdout: str
    stderr: str

    @property
    def output(self):
        return self.stdout + self.stderr

    @property
    def json(self):
        return json.loads(self.stdout)


class Cli:
    def __init__(self):
        self.started = []

    def __call__(self, *args, code=0, env=None, cwd=None, input="", timeout=180):
        """Run to the end, and expect exit status `code` (None: any) and no traceback of jobcube's."""
        __tracebackhide__ = True
        done = subprocess.run(
            [JOBCUBE, *map(str, args)],
            env=os.environ | (env or {}),
            cwd=cwd,
            input=input.encode(),
            capture_output=True,
            timeout=timeout,
        )
        # Decoded here, since text mode would rewrite carriage returns.
        result = Result(done.returncode, *(s.decode(errors="replace") for s in (done.stdout, done.stderr)))
        assert code in (None, result.code), f"exit {result.code}, not {code}:\n{result.output}"
        assert "sys.exit(main())" not in result.stderr, result.stderr
        return result

    def json(self, *args, **options):
        __tracebackhide__ = True
        # `template run` gives everything after the template's name to the template.
        words = 2 if args[:2] == ("template", "run") else len(args)
        return self(*args[:words], "--json", *args[words:], **options).json

    def start(self, *args, env=None, **options):
        """Start in a session of its own. It is stopped when the test ends."""
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process = subprocess.Popen(
            [JOBCUBE, *map(str, args)],
            env=os.environ | (env or {}),
            text=True,
            **streams | {"start_new_session": True} | options,
        )
        self.started.append(process)
        return process

    def wait_for(self, state, step=None, run="last", timeout=90):
        """Wait until a run, or one of its steps, is in `state`. Return the run's status."""
        __tracebackhide__ = True

        def reached():
            result = self("status", run, "--json", code=None)
            if not result.stdout:
                return None
            status = result.json
            if (status["steps"].get(step, {}) if step else status).get("state") == state:
                return status
            assert status["state"] not in ("succeeded", "failed", "cancelled"), result.stdout
            return None

        return wait_for(reached, f"{step or 'the run'} to be {state}", timeout=timeout, interval=0.1)

    def close(self):
        for process in self.started:
            process.send_signal(signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(20)
            with process:
                process.kill()
