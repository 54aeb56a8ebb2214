"""A server's GPU types, queues and templates, under the names that they have on this machine."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from jobcube.documents import to_data
from jobcube.errors import InvalidInput
from jobcube.remote import segment
from jobcube.remote.connection import Connection
from jobcube.scheduling.catalogue import Discovery, NamedType, TypeReport
from jobcube.templates import Catalogue, Template


class RemoteTypes:
    def __init__(self, server: Connection) -> None:
        self._call = server.call

    def list_types(self) -> list[TypeReport]:
        return self._call("GET", "/gpus", list[TypeReport])

    def put_type(self, name: str, fields: Mapping[str, Any]) -> NamedType:
        return self._call("POST", "/admin/gpus", NamedType, json={**to_data(fields), "type": name})

    def set_enabled(self, name: str, enabled: bool) -> NamedType:
        action = "enable" if enabled else "disable"
        return self._call("POST", f"/admin/gpus/{segment(name)}/{action}", NamedType)

    def remove_type(self, name: str) -> NamedType:
        return self._call("DELETE", f"/admin/gpus/{segment(name)}", NamedType)

    def discover_types(self, store: bool) -> list[Discovery]:
        return self._call("POST", "/admin/gpu-discovery", list[Discovery], params={"dry_run": not store})


class RemoteCatalogue(Catalogue):
    """This machine's own templates, which a submission takes along, before the server's."""

    def __init__(self, own: Catalogue, server: Connection) -> None:
        super().__init__(())
        self._own, self._server = own, server

    @cached_property
    def _listing(self) -> dict[str, Any]:
        return self._server.call("GET", "/templates", dict)

    @cached_property
    def folders(self) -> dict[str, Path]:
        names = (*(each["name"] for each in self._listing["templates"]), *self._listing["broken"])
        return dict(sorted((dict.fromkeys(names, Path()) | self._own.folders).items()))

    def get(self, name: str) -> Template:
        if name in self._own.folders:
            return self._own.get(name)
        self.folder(name)
        if name in self._listing["broken"]:
            raise InvalidInput(f"the server's template '{name}' is broken: {self._listing['broken'][name]}")
        return msgspec.convert(
            next(each for each in self._listing["templates"] if each["name"] == name), Template
        )
