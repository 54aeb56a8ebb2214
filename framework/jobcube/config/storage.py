"""The `storage` and `callback` sections. They name Secrets, and never hold a credential."""

from typing import Annotated

from msgspec import Meta, Struct

from jobcube.config.fields import Url


class StorageSettings(Struct, frozen=True, kw_only=True):
    bucket: Annotated[str, Meta(pattern=r"^[\w.-]+$", description="The S3 bucket's name.")]
    endpoint: Annotated[Url, Meta(description="The server's URL. Default: AWS.")] | None = None
    secret: Annotated[
        str | None, Meta(description="The Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, for pods.")
    ] = None


class CallbackSettings(Struct, frozen=True, kw_only=True):
    url: Annotated[Url, Meta(description="Results are posted to URL/SUBMISSION_ID.")]
    secret: Annotated[str | None, Meta(description="The Secret with CALLBACK_TOKEN, a bearer token.")] = None
