"""Queues shared between machines.

This uses redis-py's bare connections. Its client reconnects and repeats commands by itself, which would
forget a WATCH, hide a restart, and apply a commit twice when only the reply was lost.
"""

import os
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.connection import parse_url

from jobcube.errors import InvalidInput
from jobcube.queues.model import Unreachable
from jobcube.queues.store import ORDER_LENGTH, Change, Reading, Stale

BOARD, VERSION, ENTRIES, SHELF, WAKE = (
    f"jobcube:{key}" for key in ("board", "version", "entries", "shelf:", "wake:")
)
EVERYTHING = "return {redis.call('GET', KEYS[1]), redis.call('HVALS', KEYS[2])}"  # EXEC would end the WATCH.
TIMEOUT = 5
RETURN_SECONDS = 2.0  # Runners that lost their connection try again several times in this long.
Command = tuple[str | bytes | int, ...]


def _connection_settings(url: str) -> tuple[Any, dict[str, Any]]:
    parts = urlsplit(url)
    if "@" in parts.path + parts.fragment or ("@" in parts.query and "=" not in parts.query):
        raise ValueError  # The start of the password would be taken for the host.
    if parts.scheme != "unix" and not re.fullmatch(r"/?\d*/?", parts.path):
        raise ValueError  # redis-py would silently use database 0.
    defaults: dict[str, Any] = {"socket_connect_timeout": TIMEOUT, "socket_timeout": TIMEOUT}
    if parts.scheme != "unix":
        defaults["socket_keepalive"] = True
    if parts.scheme == "rediss":
        defaults["ssl_check_hostname"] = True  # Off by default before redis-py 6.
    # A health check would reconnect unseen, and replies are read as the bytes and lists of protocol 2.
    fixed = {"health_check_interval": 0, "retry_on_timeout": False, "decode_responses": False, "protocol": 2}
    options = defaults | parse_url(url) | fixed  # type: ignore[no-untyped-call]
    return options.pop("connection_class", redis.Connection), options


class RedisStore:
    def __init__(self, url: str) -> None:
        try:
            self._connection_class, self._options = _connection_settings(url)
            self._connection: Any = self._connection_class(**self._options)
        except ValueError, TypeError, redis.RedisError:
            # The library's own message can quote the password.
            raise InvalidInput(
                "the setting 'redis' is not a URL like redis://:PASSWORD@HOST:6379/0 (rediss:// for TLS); "
                "percent-encode any of / ? # [ ] in the password"
            ) from None
        parts = urlsplit(url)
        self.address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        self._password: str | None = self._options.get("password")
        self._everyone = f"{WAKE}all:{self._options.get('db', 0)}"  # Channels are common to all databases.
        self._listener: Any = None
        self._boot: str | None = None  # None while disconnected.
        self._version: bytes | None = None

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (redis.RedisError, OSError) as error:
            self.close()
            cause = str(error).replace(self._password, "***") if self._password else str(error)
            raise Unreachable(f"cannot use Redis at {self.address}: {cause.rstrip('.')}") from None

    def _send(self, *commands: Command) -> list[Any]:
        connection = self._connection
        with self._reaching():
            connection.send_packed_command(connection.pack_commands(commands))
            return [connection.read_response() for _ in commands]

    def _ask(self, *command: str) -> Any:
        """For the commands that a managed or restricted server may withhold."""
        with self._reaching(), suppress(redis.ResponseError):
            self._connection.send_command(*command)
            return self._connection.read_response()

    def _info(self, field: str) -> str:
        found = re.search(rf"^{field}:(\S+)", (self._ask("INFO", "server") or b"").decode(), re.MULTILINE)
        return found[1] if found else ""

    def begin(self) -> Reading:
        if self._boot is None:
            self._boot = self._info("run_id")
        commands = ("UNWATCH",), ("WATCH", VERSION), ("MGET", VERSION, BOARD), ("TIME",)
        _, _, (self._version, board), (seconds, microseconds) = self._send(*commands)
        return Reading(board, int(seconds) + int(microseconds) / 1e6, self._boot)

    def _read(self, *command: str | int) -> list[Any]:
        found, version = self._send(command, ("GET", VERSION))
        if version != self._version:
            raise Stale
        return list(found)

    def get(self, ids: Sequence[str]) -> list[bytes | None]:
        return self._read("HMGET", ENTRIES, *ids) if ids else []

    def shelf(self, name: str, start: int, count: int) -> list[bytes]:
        return [
            member[ORDER_LENGTH:] for member in self._read("ZRANGE", SHELF + name, start, start + count - 1)
        ]

    def everything(self) -> tuple[bytes | None, list[bytes]]:
        board, entries = self._send(("EVAL", EVERYTHING, 2, BOARD, ENTRIES))[0]
        return board, entries

    def commit(self, board: bytes, changes: Sequence[Change], wake: Collection[str]) -> None:
        # A shelf is a sorted set whose scores are equal, so that its members sort by their prefix.
        removals: dict[Command, list[Any]] = defaultdict(list)
        additions: dict[Command, list[Any]] = defaultdict(list)
        unlisted: list[Command] = []
        for before, after in changes:
            old, new = ({(key, row.label) for key in row.lists} if row else set() for row in (before, after))
            unlisted += [("LREM", key, 1, label) for key, label in old - new]
            for key, label in new - old:
                additions["RPUSH", key].append(label)
            if before:
                removals["ZREM", SHELF + before.shelf].append(before.order.encode() + before.data)
            if after:
                additions["ZADD", SHELF + after.shelf] += 0, after.order.encode() + after.data
                additions["HSET", ENTRIES] += after.id, after.data
            elif before:
                removals["HDEL", ENTRIES].append(before.id)
        replies = self._send(
            ("MULTI",),
            ("MSET", VERSION, os.urandom(8).hex(), BOARD, board),
            *unlisted,
            *((*command, *values) for command, values in (removals | additions).items()),
            *(("PUBLISH", WAKE + runner, "") for runner in wake),
            ("EXEC",),
        )
        if replies[-1] is None:
            raise Stale

    def end(self) -> None:
        """A WATCH holds nobody up, so it stays until the next `begin`."""

    def listen(self, runner: str, woken: Callable[[], None]) -> None:
        if self._listener:
            return
        listener = self._listener = self._connection_class(**self._options | {"socket_timeout": None})
        subscribed = threading.Event()
        failures: list[Exception] = []

        def relay() -> None:
            try:
                listener.send_command("SUBSCRIBE", WAKE + runner, self._everyone)
                listener.read_response()
                subscribed.set()
                while self._listener is listener:
                    if listener.read_response()[0] == b"message":
                        woken()
            except Exception as error:  # Closing a connection under its reader raises all sorts.
                failures.append(error)
            listener.disconnect()
            if self._listener is listener and subscribed.is_set():
                self._listener = None
                woken()
            subscribed.set()

        threading.Thread(target=relay, name="jobcube-queue-wakes", daemon=True).start()
        with self._reaching():
            if not subscribed.wait(TIMEOUT) or failures:
                raise redis.ConnectionError(failures[0] if failures else f"no answer in {TIMEOUT} s")

    def listening(self, runners: Collection[str]) -> set[str]:
        (reply,) = self._send(("PUBSUB", "NUMSUB", *(WAKE + runner for runner in runners)))
        return {runner for runner, subscribers in zip(runners, reply[1::2], strict=True) if subscribers}

    def call_back_runners(self) -> float:
        (listeners,) = self._send(("PUBSUB", "NUMSUB", self._everyone))
        others = listeners[1] - bool(self._listener)
        if others:
            self._send(("PUBLISH", self._everyone, ""))
        just_started = int(self._info("uptime_in_seconds") or 0) <= 2 * RETURN_SECONDS
        return RETURN_SECONDS if others or just_started else 0

    def warnings(self) -> list[str]:
        def setting(name: str) -> str | None:
            reply = self._ask("CONFIG", "GET", name)
            return reply[1].decode() if reply else None

        found = []
        if (policy := setting("maxmemory-policy") or "").startswith("allkeys"):
            found.append(f"maxmemory-policy is {policy}, so Redis may drop holders; set it to noeviction")
        if setting("appendonly") == "no" and setting("save") == "":
            found.append(
                "Redis saves nothing, so a restart loses stored GPU types and limits; set appendonly yes"
            )
        return found

    def close(self) -> None:
        listener, self._listener, self._boot = self._listener, None, None
        self._connection.disconnect()
        if listener:
            with suppress(AttributeError, ValueError):  # Its thread may be closing it too.
                listener.disconnect()
