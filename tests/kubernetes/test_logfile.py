"""Picking a log up again, wherever the last read stopped and however the bytes are cut."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobcube.backends.kubernetes.logfile import Frames, LogFile, Rotated

MARKER = b"[jobcube pod-1] "
logs = st.lists(st.sampled_from([b"\n", b"a", b"\0", b"[jobcube ", b"ended\n", b"x" * 5000])).map(b"".join)


def pieces(data, size):
    return [data[at : at + size] for at in range(0, len(data), size)]


@given(logs, st.floats(0, 1), st.floats(0, 1), st.sampled_from([3, 17, 4096, 10**6]))
def test_a_copy_from_any_earlier_line_completes_the_file(log, saved, back, size):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log")
        path.write_bytes(log[: int(len(log) * saved)])
        file = LogFile(path)
        line = int(file.lines * back)
        take = file.continuing_from(line)
        for piece in pieces(log.split(b"\n", line)[-1], size):
            take(piece)
        assert path.read_bytes() == log


@given(logs, st.sampled_from([3, 17, 4096, 10**6]), st.sampled_from([b"", b"eD0x\n"]), st.booleans())
def test_only_the_steps_own_bytes_are_taken_from_a_pods_log(log, size, outputs, reports):
    header = MARKER + b"preparing\n" + MARKER + b"started\n"
    report = b"code=0\n" * reports
    trailer = (outputs and MARKER + b"outputs\n" + outputs) + (report and MARKER + b"report " + report)
    frames = Frames(MARKER)
    assert b"".join(map(frames.feed, pieces(header + log + trailer + MARKER + b"ended\n", size))) == log
    assert (frames.ended, frames.outputs, frames.report) == (True, outputs, report)


def test_a_log_without_its_first_line_is_not_trusted():
    with pytest.raises(Rotated):
        Frames(MARKER).feed(b"line 5000\n")


def test_a_kubelets_error_is_not_taken_for_the_steps_words():
    frames = Frames(b"")
    assert frames.feed(b"unable to retrieve container logs for containerd://4f") == b""
    assert frames.rest() is None
