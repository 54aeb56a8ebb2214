"""Creates the objects of an attempt, each once, and waits out a quota that has no room for them."""

import asyncio
from contextlib import suppress

from jobcube.backends.base import Manifest
from jobcube.backends.kubernetes import cleanup, diagnosis
from jobcube.backends.kubernetes.api import PODS, ApiError, Object, owned_by, resource_of
from jobcube.backends.kubernetes.client import Client
from jobcube.backends.kubernetes.follower import Follower
from jobcube.errors import JobcubeError

_QUOTA_SECONDS = 3  # Between tries.


class Creator:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.config_maps: set[str] = set()  # Those that exist. The steps of a run share them.
        self._sharing = asyncio.Lock()

    async def create(self, manifests: list[Manifest], follower: Follower) -> list[Object] | None:
        """Returns the objects that own pods, or None if the attempt was stopped first."""
        await follower.watch([PODS, *{resource_of(each) for each in manifests if _owns_pods(each)}])
        owners: list[Object] = []
        others: list[Object] = []
        for manifest in manifests:
            if manifest["kind"] == "ConfigMap":
                await follower.while_showing(self._share(manifest, follower))
            elif created := await follower.while_showing(self._create_one(manifest, follower)):
                (owners if _owns_pods(manifest) else others).append(created)
            if follower.stopping and len(owners) < sum(_owns_pods(each) for each in manifests):
                return None
        for other in others:  # So that they follow their Job when its TTL deletes it.
            with suppress(JobcubeError):
                await self._client.patch(resource_of(other), other["metadata"]["name"], owned_by(owners[0]))
        return owners

    async def _share(self, config_map: Manifest, follower: Follower) -> None:
        name = config_map["metadata"]["name"]
        async with self._sharing:
            if name not in self.config_maps and await self._create_one(config_map, follower):
                self.config_maps.add(name)

    async def _create_one(self, manifest: Manifest, follower: Follower) -> Object | None:
        while not follower.stopping:
            try:
                return await self._client.patient().create(manifest)
            except ApiError as error:
                if manifest["kind"] == "ConfigMap" and error.name_taken:
                    return manifest  # An earlier runner made it, and its name is a digest of its content.
                if not diagnosis.may_pass(str(error)):
                    raise JobcubeError(refusal(manifest, error)) from error
                follower.show(refusal(manifest, error))
            await asyncio.sleep(_QUOTA_SECONDS)
        return None


def refusal(manifest: Manifest, error: ApiError) -> str:
    if error.status == 404 and "knative" in manifest["apiVersion"]:
        return "the cluster has no Knative Serving; install it, or leave out 'knative'"
    return f"the cluster refuses its {manifest['kind']}: {error}"


def _owns_pods(manifest: Manifest) -> bool:
    return resource_of(manifest) in cleanup.owner_resources()
