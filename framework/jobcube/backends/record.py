"""Reads what the wrapper recorded about one replica, and puts it in plain words."""

import signal

from msgspec import Struct

from jobcube.units import format_duration
from jobcube.workload import MAX_OUTPUT_BYTES, Ending, Outcome

OUTPUTS_TOO_LARGE = (
    f"its outputs are larger than {MAX_OUTPUT_BYTES // 1024**2} MiB; "
    "write the data to a file in the workspace and output its path"
)
_MEANINGS = {126: "the command cannot be executed", 127: "command not found"}


class Record(Struct, frozen=True):
    pid: int | None = None
    ending: str | None = None  # "exit", "timeout" or "term". None until the wrapper has finished.
    code: int | None = None
    setup_failed: bool = False
    log_failed: bool = False


def parse_record(text: str) -> Record:
    """Other words are ignored, so a backend may append its own."""
    words = dict(word.partition("=")[::2] for word in text.split())
    pid, code = (int(words[key]) if words.get(key, "").isdecimal() else None for key in ("pid", "code"))
    ending = words.get("ending") if code is not None else None
    return Record(pid, ending, code, "setup" in words, "log" in words)


def describe_exit(code: int) -> str:
    """A shell reports signal N as 128 + N. KILL alone does not prove a lack of memory."""
    meaning = _MEANINGS.get(code)
    if code - 128 in set(signal.Signals):
        meaning = f"killed by {signal.Signals(code - 128).name}"
    return f"exited with code {code}" + (f" ({meaning})" if meaning else "")


def judge(record: Record, timeout: float | None) -> Outcome:
    """The outcome of a finished record. A backend that knows who sent a TERM says so instead."""
    if record.ending == "timeout":
        return Outcome(Ending.FAILED, f"timed out after {format_duration(timeout or 0)}", 124)
    if record.ending == "term":
        return Outcome(Ending.FAILED, "was stopped by a SIGTERM that jobcube did not send", 143)
    if record.setup_failed:
        return Outcome(Ending.FAILED, "could not be set up; the log says why", 125)
    if record.log_failed:
        return Outcome(Ending.FAILED, "its log could not be written; is the disk full?", 125)
    if record.code:
        return Outcome(Ending.FAILED, describe_exit(record.code), record.code)
    return Outcome(Ending.SUCCEEDED, exit_code=0)
