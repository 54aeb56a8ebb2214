"""The `storage` and `callback` sections. They name Secrets, and never hold a credential."""

from typing import Annotated

from msgspec import Meta, Struct

# No `user:password@`, which would end up in manifests and records.
_URL = r"^https?://[^@/\s]+(/\S*)?$"


class StorageSettings(Struct, frozen=True, kw_only=True):
    bucket: Annotated[str, Meta(pattern=r"^[\w.-]+$", description="The S3 bucket's name.")]
    endpoint: Annotated[str, Meta(pattern=_URL, description="The server's URL. Default: AWS.")] | None = None
    secret: Annotated[
        str | None, Meta(description="The Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, for pods.")
    ] = None


class CallbackSettings(Struct, frozen=True, kw_only=True):
    url: Annotated[str, Meta(pattern=_URL, description="Results are posted to URL/SUBMISSION_ID.")]
    secret: Annotated[str | None, Meta(description="The Secret with CALLBACK_TOKEN, a bearer token.")] = None
