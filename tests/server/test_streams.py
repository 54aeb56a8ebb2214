"""The two formats that pass between a client and a server, cut at awkward places."""

import os
from pathlib import Path

import pytest

from jobcube.errors import InvalidInput
from jobcube.remote import archives, events
from jobcube.remote.connection import Unreachable
from jobcube.store.feed import LogText
from jobcube.store.records import Event
from tests.support import write


def pieces(data, size):
    return (data[start : start + size] for start in range(0, len(data), size))


def log(text, attempt=1):
    return LogText("a", attempt, "main", text)


@pytest.mark.parametrize("size", [1, 7, 10_000])
def test_events_and_logs_arrive_as_they_were_sent(size):
    sent = [Event(1, "a", "running", None, 1, 0.5), log("名\n\ndata: x\r".encode()), log(b"\xff\0\xe5\x90")]
    stream = events.KEEP_ALIVE.join(map(events.encode, sent))
    assert list(filter(None, events.decode(pieces(stream + events.END, size)))) == sent
    with pytest.raises(Unreachable):
        list(events.decode(pieces(stream, size)))


def test_a_stream_that_starts_over_repeats_nothing():
    first, second = (Event(number, "a", "running", None, number, 0.5) for number in (1, 2))
    seen = events.Seen(0)
    list(seen.skip([first, log(b"one\n"), log(b"two\n")], logs_start_over=True))
    again = seen.skip(
        [first, log(b"on"), log(b"e\ntwo\nthree\n"), second, log(b"one\n", 2)], logs_start_over=True
    )
    assert list(filter(None, again)) == [log(b"three\n"), second, log(b"one\n", 2)]


def test_a_download_replaces_only_the_files_that_arrive_whole():
    large = os.urandom(3 * archives.CHUNK_BYTES + 1)
    write("sent/code/run.sh", "true").chmod(0o700)
    Path("sent/large").write_bytes(large)
    tar = b"".join(archives.pack((name, f"sent/{name}") for name in ("code", "code/run.sh", "large")))
    old = write("got/large", "old")

    with pytest.raises(InvalidInput, match="not a whole tar"):
        archives.unpack(pieces(tar[: len(large)], 1000), "got")
    assert sorted(os.listdir("got")) == ["code", "large"]
    assert old.read_text() == "old"

    archives.unpack(pieces(tar, 50_001), "got")
    assert old.read_bytes() == large
    assert [os.access(f"got/{name}", os.X_OK) for name in ("code/run.sh", "large")] == [True, False]
