"""What steps post when they end. Each attempt has a token of its own, which is derived and never stored."""

import hmac
import os
from base64 import urlsafe_b64decode, urlsafe_b64encode
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import Struct, json

from jobcube.errors import Conflict
from jobcube.store.database import transaction
from jobcube.store.store import Store

PATH = "/api/v1/callback"


class Sender(NamedTuple):
    run: str
    step: str
    number: int


class Callback(Struct, frozen=True, rename="camel"):
    status: Literal["COMPLETED", "FAILED"]
    result_path: str | None
    error: str | None


class Signer:
    def __init__(self, key_file: Path) -> None:
        if not key_file.exists():
            draft = key_file.with_suffix(".new")
            draft.touch(0o600)
            draft.write_bytes(os.urandom(32))
            draft.rename(key_file)
        self._key = key_file.read_bytes()

    def token(self, sender: Sender) -> str:
        subject = urlsafe_b64encode(json.encode(sender)).decode().rstrip("=")
        return f"{subject}.{self._signature(subject)}"

    def sender(self, token: str) -> Sender | None:
        subject, _, signature = token.partition(".")
        if not hmac.compare_digest(signature.encode(), self._signature(subject).encode()):
            return None
        return json.decode(urlsafe_b64decode(subject + "=="), type=Sender)

    def _signature(self, subject: str) -> str:
        return hmac.digest(self._key, subject.encode(), "sha256").hex()


def record(store: Store, sender: Sender, callback: Callback) -> None:
    """It is kept beside the attempt. How the step ended is decided by its exit status alone."""
    with transaction(store.database):
        attempts = store.attempts(sender.run, sender.step)
        if not any(each.attempt.number == sender.number and not each.ending for each in attempts):
            raise Conflict(f"attempt {sender.number} of {sender.step} has ended, and cannot be changed")
        store.database.execute("REPLACE INTO callbacks VALUES (?, ?, ?, ?)", (*sender, json.encode(callback)))


def received(store: Store, run: str) -> dict[tuple[str, int], Callback]:
    rows = store.database.execute("SELECT step, number, record FROM callbacks WHERE run = ?", (run,))
    return {(step, number): json.decode(record, type=Callback) for step, number, record in rows}
