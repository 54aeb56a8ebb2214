"""The objects of a training step: an operator's custom resource, or else Indexed Jobs and a Service."""

import shlex
from collections.abc import Iterable
from pathlib import Path

from jobcube.backends.base import Manifest
from jobcube.backends.kubernetes import jobs, labels
from jobcube.backends.kubernetes.api import ApiError
from jobcube.backends.kubernetes.client import Client
from jobcube.backends.kubernetes.pods import JOB_INDEX, OPERATOR_INDEX, PodBuilder, init_container
from jobcube.backends.kubernetes.variables import INDEX, RANK, literal
from jobcube.kinds import kind_named
from jobcube.kinds.base import Member
from jobcube.workload import Attempt, Role, Workload


def manifests(workload: Workload, pods: PodBuilder, use_operator: bool) -> list[Manifest]:
    """In the order in which to create them."""
    group = _Group(workload, pods)
    return group.gang() + (group.custom_resource() if use_operator else group.indexed_jobs())


async def release_peers(client: Client, pods: PodBuilder, attempt: Attempt) -> None:
    """End the wait of replicas that look for a peer that has already ended. Only the name matters."""
    metadata = pods.metadata(attempt, f"{attempt.name}-go")
    try:
        await client.create(_manifest("v1", "Service", metadata, {"ports": [{"port": 1}]}))
    except ApiError as error:
        if not error.name_taken:
            raise


class _Group:
    def __init__(self, workload: Workload, pods: PodBuilder) -> None:
        kind = kind_named(workload.attempt.kind)
        assert kind.operator
        assert kind.environment
        self.operator, self.environment = kind.operator, kind.environment
        self.workload, self.pods, self.settings = workload, pods, pods.settings
        self.name, self.roles = workload.attempt.name, workload.attempt.roles
        self.size = sum(role.replicas for role in self.roles)

    def gang(self) -> list[Manifest]:
        """Made for an operator too, which ignores `schedulingPolicy` unless it was started for gangs."""
        if not self.settings.volcano_queue:
            return []
        spec = {"minMember": self.size, "queue": self.settings.volcano_queue}
        return [
            _manifest("scheduling.volcano.sh/v1beta1", "PodGroup", self.pods.metadata(self.workload), spec)
        ]

    def custom_resource(self) -> list[Manifest]:
        operator, replica_specs = self.operator, {}
        awaited = [role for role in self.roles if role.name == operator.awaited_role]
        for role in self.roles:
            # The operator adds the kind's variables.
            template = self._template(role, OPERATOR_INDEX, suffix="", env={})
            if awaited and role not in awaited:
                self._add_waiter(template["spec"], awaited)
            replica_specs[operator.replica_types[role.name]] = {
                "replicas": role.replicas,
                "restartPolicy": "Never",
                "template": template,
            }
        # The operator calls a job finished while workers still run, so it must not clean up at that point.
        policy: Manifest = {"cleanPodPolicy": "None", "ttlSecondsAfterFinished": round(self.settings.job_ttl)}
        if self.settings.volcano_queue:
            policy["schedulingPolicy"] = {"minAvailable": self.size, "queue": self.settings.volcano_queue}
        metadata = self.pods.metadata(self.workload)
        if self.settings.kueue_queue:
            metadata["labels"][labels.KUEUE_QUEUE] = self.settings.kueue_queue
        spec = operator.spec(self.workload.task) | {
            "runPolicy": policy,
            operator.replica_specs: replica_specs,
        }
        return [_manifest("kubeflow.org/v1", operator.kind, metadata, spec)]

    def indexed_jobs(self) -> list[Manifest]:
        name, port = self.name, self.operator.port
        service = {
            "clusterIP": "None",
            "publishNotReadyAddresses": True,
            "selector": {labels.ATTEMPT: name},
            "ports": [{"name": self.operator.port_name, "port": port}],
        }
        objects = [_manifest("v1", "Service", self.pods.metadata(self.workload), service)]
        peers = {
            role.name: [(f"{name}-{role.name}-{index}.{name}", port) for index in range(role.replicas)]
            for role in self.roles
        }
        for role in self.roles:
            env = self.environment(self.workload.task, Member(role.name, INDEX, RANK, peers))
            template = self._template(role, JOB_INDEX, suffix=f".{name}", env=env)
            template["spec"]["subdomain"] = name
            job = jobs.job(self.pods, self.workload, template, name=f"{name}-{role.name}")
            count = role.replicas
            job["spec"] |= {"completionMode": "Indexed", "completions": count, "parallelism": count}
            objects.append(job)
        return objects

    def _template(self, role: Role, index_field: str, suffix: str, env: dict[str, str]) -> Manifest:
        gate = self._wait_for(self.roles, suffix) if self.size > 1 else ""
        template = self.pods.template(self.workload, role, self.operator.container, index_field, env, gate)
        spec, container = template["spec"], template["spec"]["containers"][0]
        port = {"name": self.operator.port_name, "containerPort": self.operator.port}
        container["ports"] = [port, *container.get("ports", ())]
        if spec.get("hostNetwork"):
            spec.setdefault("dnsPolicy", "ClusterFirstWithHostNet")
        if self.settings.volcano_queue:
            spec["schedulerName"] = "volcano"
            template["metadata"]["annotations"]["scheduling.k8s.io/group-name"] = self.name
        return template

    def _wait_for(self, roles: Iterable[Role], suffix: str) -> str:
        lines = Path(__file__).with_name("training_peers.sh").read_text().splitlines()
        code = [line for line in map(str.strip, lines) if line and not line.startswith("#")]
        counts = (f"{role.name}:{role.replicas}" for role in roles)
        return "\n".join([*code, shlex.join(["jc_await_peers", self.name, suffix, *counts])])

    def _add_waiter(self, spec: Manifest, awaited: list[Role]) -> None:
        """The operator's own init container gives up after 200 s, which one large image pull can outlast."""
        script = f"trap 'exit 143' TERM\njc_say() {{ echo \"$2\"; }}\n{self._wait_for(awaited, suffix='')}"
        waiter = init_container(spec["containers"][0], "await-peers", ["sh", "-c", literal(script)])
        spec["initContainers"] = [*spec.get("initContainers", ()), waiter]


def _manifest(api_version: str, kind: str, metadata: Manifest, spec: Manifest) -> Manifest:
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}
