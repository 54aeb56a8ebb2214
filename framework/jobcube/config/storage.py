"""The `storage` and `callback` sections."""

from msgspec import Struct


class StorageSettings(Struct, frozen=True, kw_only=True):
    bucket: str
    endpoint: str | None = None
    secret: str | None = None  # The Secret from which pods take their credentials.


class CallbackSettings(Struct, frozen=True, kw_only=True):
    url: str
