"""The `storage` and `callback` sections. They name Secrets, and never hold a credential."""

from typing import Annotated

from msgspec import Meta, Struct

from jobcube.config.fields import Url
from jobcube.documents import about


class StorageSettings(Struct, frozen=True, kw_only=True):
    bucket: Annotated[str, Meta(pattern=r"^[\w.-]+$", description="The S3 bucket's name.")]
    endpoint: Annotated[Url, about("The server's URL. Default: AWS.")] | None = None
    secret: Annotated[
        str | None, about("The Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, for pods.")
    ] = None


class CallbackSettings(Struct, frozen=True, kw_only=True):
    url: Annotated[Url, about("Results are posted to URL/SUBMISSION_ID.")]
    secret: Annotated[str | None, about("The Secret with CALLBACK_TOKEN, a bearer token.")] = None
