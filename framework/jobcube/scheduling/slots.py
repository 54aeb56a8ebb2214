"""What an attempt holds. It is stored with the attempt and on its pods, so the queues can be rebuilt."""

import hashlib
import socket
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from jobcube.config import Config
from jobcube.queues.model import Grant

_REDIS = "redis-"


class Slot(Struct, frozen=True, omit_defaults=True):
    store: str
    grant: Grant
    lasting: Grant | None = None  # What a service's update holds once the previous version is gone.

    def counts_in(self, store: str, same_namespace: bool) -> bool:
        """One Redis may go by several addresses, but a namespace is not shared between two."""
        return self.store == store or (
            same_namespace and self.store.startswith(_REDIS) and store.startswith(_REDIS)
        )

    def __str__(self) -> str:
        return msgspec.json.encode(self).decode()


def read_slot(text: str | None) -> Slot | None:
    return msgspec.json.decode(text, type=Slot) if text else None


def lasting_grant(slot_text: str | None) -> Grant | None:
    """What a service's version holds once it serves. One without GPUs holds nothing."""
    slot = read_slot(slot_text)
    grant = slot and (slot.lasting or slot.grant)
    return grant if grant and grant.gpus else None


def store_id(config: Config, home: Path) -> str:
    """Tells queue stores apart, and gives away neither an address nor a password."""
    if config.redis:
        url = urlsplit(config.redis)
        kind, place = _REDIS, f"{url.netloc.rpartition('@')[2]}/{url.path.strip('/') or 0}"
    else:
        kind, place = "sqlite-", f"{socket.gethostname()}:{home}"
    return kind + hashlib.sha256(place.encode()).hexdigest()[:12]
