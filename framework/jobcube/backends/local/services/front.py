"""Starts and steers the relay that gives a service one address through all its versions."""

import asyncio
import hashlib
import os
import sys
from contextlib import ExitStack
from pathlib import Path

from jobcube.backends.local.ports import HOST
from jobcube.backends.local.process import Process
from jobcube.backends.local.services import ports
from jobcube.backends.local.services.records import write_whole
from jobcube.errors import JobcubeError

_RELAY = Path(__file__).with_name("relay.py")


class Front:
    """`point_to` and `open` raise FileNotFoundError once the service has been deleted."""

    def __init__(self, folder: Path, grace: float) -> None:
        self._address = folder / "address"  # The relay's own port.
        self._target = folder / "target"  # The port to which it passes connections.
        # A process is known by the name of its log, so no two relays on a machine may share one.
        self._log = folder / f"front-{hashlib.sha256(bytes(folder)).hexdigest()[:16]}.log"
        self._process = Process(self._log, grace)

    def url(self) -> str | None:
        port = self._port()
        return f"http://{HOST}:{port}" if port else None

    def is_alive(self) -> bool:
        return self._process.is_alive()

    def point_to(self, port: int) -> None:
        write_whole(self._target, b"%d" % port)

    async def open(self) -> str:
        """Returns its URL, once it listens."""
        port = self._port()
        with ExitStack() as leases:
            if not (port and self.is_alive()):
                port = ports.claim(port, leases)
                self._start(port)
            while await ports.trouble(port):
                if not self.is_alive():
                    raise JobcubeError(f"cannot listen on port {port}: {self._log.read_text()[-300:]}")
                await asyncio.sleep(0.01)
        return f"http://{HOST}:{port}"

    async def end(self) -> None:
        self._process.stop()
        await self._process.wait(None)

    def _port(self) -> int | None:
        try:
            return int(self._address.read_text())
        except FileNotFoundError:
            return None

    def _start(self, port: int) -> None:
        write_whole(self._address, b"%d" % port)
        self._process.delete()
        command = [sys.executable, "-IS", str(_RELAY), str(port), str(self._target)]
        env = {"PATH": os.defpath, "JOBCUBE_WRAP_WORKDIR": "/"}
        self._process.start(command, env)
