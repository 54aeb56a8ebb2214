"""A trial whose runs a team server carries, and the ways in which that server dies."""

import signal
import time
from pathlib import Path

from tests.faults.of_processes import submitting
from tests.faults.trial import Trial
from tests.support import free_port, wait_for


class ServerTrial(Trial):
    def __init__(self, jobcube, monkeypatch):
        super().__init__(jobcube, serve={"policy": {"queues": ["limited"]}})
        self._port, self._starts = free_port(), 0
        monkeypatch.setenv("JOBCUBE_TOKEN", jobcube("token", "create", "tester", "--admin").stdout.strip())
        self.serve()
        monkeypatch.setenv("JOBCUBE_SERVER", f"http://127.0.0.1:{self._port}")

    def serve(self):
        self._starts += 1
        self._outputs.append(output := Path(f"output-server-{self._starts}"))
        with output.open("w") as file:
            self._server = self.jobcube.start("serve", "--port", self._port, stdout=file)
        wait_for(lambda: "Serving on" in output.read_text(), "the server to start")

    def restart(self, number=signal.SIGKILL):
        self._server.send_signal(number)
        self._server.wait(60)
        self.serve()

    def carry_on(self, run):
        """The server adopts by itself, so only a cancelled run needs a resume."""
        if run["state"] == "cancelled":
            return super().carry_on(run)
        return self.start(run, "logs", run["id"], "--follow")


def kill_server(trial, run):
    trial.restart()


def terminate_server(trial, run):
    trial.restart(signal.SIGTERM)


def kill_server_while_it_adopts(trial, run):
    trial.restart()
    time.sleep(trial.random.uniform(0, 0.3))
    trial.restart()


def kill_server_during_submit(trial, run):
    submitting(trial)
    trial.restart()


def kill_server_during_cancel(trial, run):
    with trial.stopping(run):
        trial.start(run, "cancel", run["id"])
        time.sleep(trial.random.uniform(0.2, 0.6))
        trial.moment()
        trial.restart()
        trial.jobcube("cancel", run["id"])


FAULTS = [
    kill_server,
    terminate_server,
    kill_server_while_it_adopts,
    kill_server_during_submit,
    kill_server_during_cancel,
]
