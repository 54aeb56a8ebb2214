"""A run's events and logs as server-sent events: how a server writes them, and a client reads them."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from jobcube.remote.connection import Unreachable
from jobcube.store.feed import LogText
from jobcube.store.records import Event

KEEP_ALIVE = b":\n\n"
END = b"event: end\ndata: {}\n\n"


def encode(item: Event | LogText) -> bytes:
    if isinstance(item, Event):
        return b"event: state\nid: %d\ndata: %b\n\n" % (item.id, msgspec.json.encode(item))
    # Bytes that are not UTF-8 travel as lone surrogates, which only the slower library takes.
    fields = msgspec.structs.asdict(item) | {"text": item.text.decode(errors="surrogateescape")}
    try:
        data = msgspec.json.encode(fields)
    except UnicodeEncodeError:
        data = json.dumps(fields).encode()
    return b"event: log\ndata: %b\n\n" % data


def decode(chunks: Iterable[bytes]) -> Iterator[Event | LogText | None]:
    """None marks a pause."""
    unread, kind = bytearray(), b""
    for chunk in chunks:
        unread += chunk
        while (end := unread.find(b"\n")) >= 0:
            if unread.startswith(b"event: "):
                kind = bytes(unread[len(b"event: ") : end])
            elif unread.startswith(b"data: "):
                if kind == b"end":
                    return
                data = unread[len(b"data: ") : end]
                yield _log_text(data) if kind == b"log" else msgspec.json.decode(data, type=Event)
            del unread[: end + 1]
        yield None
    raise Unreachable("the server closed the connection")


def _log_text(data: bytearray) -> LogText:
    fields: dict[str, Any]
    try:
        fields = msgspec.json.decode(data)
    except msgspec.DecodeError:
        fields = json.loads(data)
    return LogText(**fields | {"text": fields["text"].encode(errors="surrogateescape")})


class Seen:
    """What a viewer has been given, so that a stream which starts over repeats none of it."""

    def __init__(self, last_event: int) -> None:
        self.last_event = last_event
        self._bytes: Counter[tuple[str, int]] = Counter()  # By source and attempt.

    def skip(
        self, items: Iterable[Event | LogText | None], *, logs_start_over: bool
    ) -> Iterator[Event | LogText | None]:
        repeated = self._bytes.copy() if logs_start_over else Counter()
        for item in items:
            if isinstance(item, LogText):
                log = item.source, item.attempt
                fresh = item.text[repeated[log] :]
                repeated[log] -= len(item.text) - len(fresh)
                self._bytes[log] += len(fresh)
                yield msgspec.structs.replace(item, text=fresh) if fresh else None
            elif item is None:
                yield None
            elif item.id > self.last_event:
                self.last_event = item.id
                yield item
