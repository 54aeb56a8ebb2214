"""Runs a notebook with papermill. However that ends, what there is of it is kept, uploaded and reported."""

from __future__ import annotations

import logging
import os
import re
import signal
import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import jobcube_launcher
import nbformat
import papermill
import psutil
from nbclient.exceptions import DeadKernelError
from preparation import Failure, bind, choose_kernel, read
from traitlets.config import Config


class Execution:
    def __init__(self, result: Path) -> None:
        self.result = result
        self.began = False
        self._stopped = False
        self._place = "the kernel's start"
        self._ids: list[str] = []

    def stop(self, *_: object) -> None:
        """Without its kernel papermill saves the notebook and returns, so the usual ending follows."""
        self._stopped = True
        for kernel in psutil.Process().children():
            with suppress(psutil.Error):
                kernel.kill()

    def run(self, notebook: Any, parameters: dict[str, Any]) -> None:
        if self._stopped:
            raise Failure("stopped before the first cell")
        notebook = nbformat.v4.upgrade(notebook)
        self._ids = [cell.get("id") for cell in notebook.cells]
        for cell in notebook.cells:
            if cell.cell_type == "code":  # Saved outputs must never pass for this run's.
                cell.outputs, cell.execution_count = [], None
        self.result.parent.mkdir(parents=True, exist_ok=True)
        nbformat.write(notebook, self.result)
        self.began = True
        try:
            self._execute(parameters, notebook.metadata.kernelspec.name)
        except papermill.PapermillExecutionError as error:
            print(re.sub(r"\x1b\[[\d;]*m", "", "\n".join(error.traceback)))
            # The exception's text stays in the log, where secrets are masked.
            raise Failure(f"{self._place} failed with {error.ename}") from None
        except Exception as error:
            if self._stopped:
                reason = f"stopped by a timeout, cancel or eviction in {self._place}"
            elif isinstance(error, DeadKernelError):
                reason = f"the kernel died in {self._place}; it may have crashed or run out of memory"
            else:
                reason = f"{self._place} failed: {error}"
            partial = nbformat.read(self.result, as_version=4)
            partial.cells.insert(0, nbformat.v4.new_markdown_cell(f"**Not finished:** {reason}"))
            nbformat.write(partial, self.result)
            raise Failure(reason) from None

    def _execute(self, parameters: dict[str, Any], kernel: str) -> None:
        path = str(self.result).replace("{", "{{").replace("}", "}}")  # papermill formats its paths.
        # Kernels that start together can pick the same TCP port. A socket's path must be short.
        with tempfile.TemporaryDirectory(dir="/tmp") as sockets:
            papermill.execute_notebook(
                path,
                path,
                parameters,
                progress_bar=False,
                stdout_file=sys.stdout,
                stderr_file=sys.stderr,
                start_timeout=300,
                iopub_timeout=300,  # By default a cell fails if its output arrives 4 s after its end.
                # Or it may log the interrupt with which every shutdown begins as an error.
                extra_arguments=["--IPKernelApp.log_level=CRITICAL"] if kernel == "python3" else [],
                on_cell_execute=self._announce,
                config=Config(KernelManager={"transport": "ipc", "ip": f"{sockets}/kernel"}),
            )

    def _announce(self, cell: Any, cell_index: int) -> None:
        if self._stopped:
            self.stop()
        if cell.get("id") not in self._ids:
            self._place = "the cell that sets the parameters"
            return
        position = f"cell {self._ids.index(cell.get('id')) + 1} of {len(self._ids)}"
        first_line = cell.source.strip().splitlines()[0][:60]
        self._place = f"{position} (`{first_line}`)"
        print(f"{position}: {first_line}", flush=True)


def upload(submission: jobcube_launcher.Submission, file: Path, folder: str, name: str) -> str | None:
    if not submission.bucket:
        return None
    url = submission.url(folder, name)
    try:
        import s3fs

        storage = s3fs.S3FileSystem(endpoint_url=submission.endpoint)
        storage.put_file(str(file), url)
    except Exception as error:  # The S3 client's errors have no common base.
        raise Failure(f"cannot upload {url}: {error}") from None
    print(f"uploaded {url}")
    return url


def write_html(result: Path) -> None:
    from nbconvert import HTMLExporter

    page, _ = HTMLExporter().from_filename(str(result))
    result.with_suffix(".html").write_text(page, encoding="utf-8")


def main() -> int:
    task, submission = jobcube_launcher.task(), jobcube_launcher.Submission()
    source = Path(task.args["notebook"])
    result = Path(task.args.get("output") or Path(task.step_dir, source.stem + ".ipynb")).absolute()
    if result.resolve() == source.resolve():
        result = result.with_suffix(".executed.ipynb")
    execution = Execution(result)
    signal.signal(signal.SIGTERM, execution.stop)
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", module="nbformat")  # About cell ids, which it then mends.
    jobcube_launcher.limit_threads(task.resources.cpu)
    # Set first, so that a cell's output of the same name wins.
    place = Path(os.path.relpath(result, task.workspace))
    task.output(notebook=place, html=place.with_suffix(".html"))

    failures, url = [], None
    try:
        notebook = read(source)
        upload(submission, source, "original", "notebook.ipynb")
        notebook.metadata.kernelspec = choose_kernel(notebook, task.args.get("kernel"))
        execution.run(notebook, bind(notebook, task.args.get("parameters") or {}))
    except (Failure, OSError) as failure:
        failures.append(str(failure))
    try:
        if execution.began and (url := upload(submission, result, "results", "result_notebook.ipynb")):
            task.output(result_url=url)
    except Failure as failure:
        failures.append(str(failure))
    if execution.began and not failures:
        write_html(result)

    status, reason = "FAILED" if failures else "COMPLETED", "; ".join(failures).replace("\n", "; ")
    if failures:
        task.output(reason=reason)
    try:
        if submission.post(status, url, reason):
            task.output(callback=status)  # Or the runner reports this attempt.
    except OSError as error:
        print(error)
    if execution.began and failures:  # Last, since a stopped step has only a few seconds.
        write_html(result)
    for message in failures:
        print(message, file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
