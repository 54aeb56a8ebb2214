"""The objects of an attempt. `render`, the checks at submit and `run` all get them here."""

from jobcube.backends.base import Manifest
from jobcube.backends.kubernetes import cleanup, jobs
from jobcube.backends.kubernetes.client import Client
from jobcube.backends.kubernetes.pods import PodBuilder
from jobcube.errors import InvalidInput
from jobcube.workload import Workload


class Manifests:
    def __init__(self, pods: PodBuilder) -> None:
        self._pods = pods
        self._operators: dict[str, bool] = {}  # By kind: whether the cluster serves its resource.

    def of(self, workload: Workload) -> list[Manifest]:
        attempt = workload.attempt
        if cleanup.operator_resource(attempt.kind):
            from jobcube.backends.kubernetes import training

            mode = self._pods.settings.training
            use_operator = self._operators.get(attempt.kind, True) if mode == "auto" else mode == "operator"
            manifests = training.manifests(workload, self._pods, use_operator)
        elif attempt.service:
            from jobcube.backends.kubernetes.services import objects

            manifests = objects.manifests(workload, self._pods)
        else:
            manifests = [jobs.job(self._pods, workload, self._pods.template(workload, attempt.roles[0]))]
        if not attempt.service:  # It has copies of its own.
            manifests = self._pods.config_maps(workload) + manifests
        if policy := self._pods.run.policy:
            for manifest in manifests:
                policy(manifest)
        return manifests

    async def learn_operator(self, kind: str, client: Client) -> None:
        if (custom := cleanup.operator_resource(kind)) and kind not in self._operators:
            self._operators[kind] = await client.serves(custom)
        if self._pods.settings.training == "operator" and not self._operators.get(kind, True):
            raise InvalidInput(
                f"the cluster does not serve {kind}s; set kubernetes.training to auto or indexed"
            )
