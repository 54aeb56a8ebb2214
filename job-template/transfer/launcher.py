"""Runs the transfer, and reports what arrived or why it stopped."""

from __future__ import annotations

import gc
import hashlib
import os
import signal
import sys
import time

import jobcube_launcher
from copying import Transfer, megabytes
from places import Failure, redacted


def transfer_files(task: jobcube_launcher.Task) -> None:
    started = time.monotonic()
    transfer = Transfer(task.args)
    transfer.run()
    files, size, path = len(transfer.files), transfer.progress.bytes, _result_path(transfer, task.workspace)
    task.output(path=path, files=files, bytes=size)
    if transfer.algorithm:
        listing = "".join(f"{transfer.digests[file]}  {file.name}\n" for file in transfer.files)
        print(listing, end="")
        if transfer.single:
            digest = transfer.digests[transfer.files[0]]
        else:
            digest = hashlib.new(transfer.algorithm, os.fsencode(listing)).hexdigest()
        task.output(checksum=f"{transfer.algorithm}:{digest}")
    count = "1 file" if files == 1 else f"{files} files"
    print(f"copied {count}, {megabytes(size)}, to {path} in {time.monotonic() - started:.1f} s")


def _result_path(transfer: Transfer, workspace: str) -> str:
    """As a later step would name it."""
    destination, workspace = transfer.destination, os.path.realpath(workspace)
    path: str = transfer.files[0].target if transfer.single else destination.path
    if not destination.is_local:
        return redacted(destination.fs.unstrip_protocol(path))
    return path.removeprefix(f"{workspace}/")


def _stop(*_: object) -> None:
    raise KeyboardInterrupt("stopped")


def main() -> None:
    gc.set_threshold(50_000)  # Or the S3 client's many objects are searched for cycles again and again.
    task = jobcube_launcher.task()
    signal.signal(signal.SIGTERM, _stop)
    try:
        transfer_files(task)
    except (Exception, KeyboardInterrupt) as error:
        known = isinstance(error, (Failure, KeyboardInterrupt))
        message = str(error) if known else f"cannot copy {task.args['source']}: {error}"
        print(redacted(message), file=sys.stderr, flush=True)
        task.output(reason=" ".join(redacted(message).split()))
        os._exit(1)  # An ordinary exit would wait for copies that hang.
    gc.freeze()  # Or they are searched once more on the way out.


if __name__ == "__main__":
    main()
