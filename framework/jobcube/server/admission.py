"""The admission policy, on finished manifests. Whatever it does not know to be harmless is refused."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import json

from jobcube.backends.base import Manifest, RunInfo
from jobcube.backends.kubernetes import labels, layout
from jobcube.config import Config
from jobcube.config.server import Policy
from jobcube.errors import InvalidInput
from jobcube.kinds import operators
from jobcube.placement.quantities import describe_amount, parse_quantity
from jobcube.workload import PLACEHOLDER, Attempt

SIZES = frozenset({"cpu", "memory", "ephemeral-storage"})
_POD = """activeDeadlineSeconds affinity automountServiceAccountToken containerConcurrency containers
    dnsConfig dnsPolicy enableServiceLinks hostAliases hostname imagePullSecrets initContainers nodeSelector
    priorityClassName restartPolicy runtimeClassName schedulerName securityContext serviceAccount
    serviceAccountName shareProcessNamespace subdomain terminationGracePeriodSeconds tolerations
    topologySpreadConstraints volumes"""
_CONTAINER = """args command env envFrom image imagePullPolicy lifecycle livenessProbe name ports
    readinessProbe resources restartPolicy securityContext startupProbe stdin terminationMessagePath
    terminationMessagePolicy tty volumeMounts workingDir"""
_SECURITY = """allowPrivilegeEscalation capabilities fsGroup fsGroupChangePolicy readOnlyRootFilesystem
    runAsGroup runAsNonRoot runAsUser seccompProfile supplementalGroups"""
_SERVICE = "clusterIP ports publishNotReadyAddresses selector sessionAffinity type"
_WITHOUT_PODS = ("ConfigMap", "PodGroup", "HorizontalPodAutoscaler")
_REPLICA_SPECS = {operator.kind: operator.replica_specs for operator in operators()}
_VISIBLE = "NVIDIA_VISIBLE_DEVICES"
_MAX_GRACE = 600

Object = dict[str, Any]


def refusal(mistakes: Iterable[str]) -> InvalidInput:
    return InvalidInput(f"the server's policy refuses it: {'; '.join(dict.fromkeys(mistakes))}")


def over_limit(subject: str, limit: object, setting: str) -> str:
    return f"{subject} over the limit of {limit} (serve.policy.{setting})"


def allowed(name: str, names: Iterable[str], user: str) -> bool:
    """A placeholder is no valid name in a cluster. What it stands for is judged when the step starts."""
    return PLACEHOLDER in name or any(name == each.replace("{user}", user) for each in names)


def full_name(image: str) -> str:
    """With the registry that a container runtime would assume."""
    host, slash, _ = image.partition("/")
    if slash and ("." in host or ":" in host or host == "localhost" or host != host.lower()):
        return image
    return f"docker.io/{image}" if slash else f"docker.io/library/{image}"


def image_mistakes(image: str, policy: Policy, config: Config) -> Iterator[str]:
    own = image == config.default_image or image in config.images.values()
    prefixes = tuple(f"{registry.rstrip('/')}/" for registry in policy.registries)
    if not (own or PLACEHOLDER in image or full_name(image).startswith(prefixes)):
        yield f"the image {image} is not from an allowed registry (serve.policy.registries)"


class Admission:
    """For one run. What the administrator's own settings name is allowed without being listed again."""

    def __init__(self, policy: Policy, config: Config, run: RunInfo) -> None:
        self._policy, self._config, self._run = policy, config, run
        volume = layout.workspace_volume(
            config.kubernetes, RunInfo(id="", pipeline="", user="", home=run.home)
        )
        self._workspace = volume and layout.workspace_source(volume)
        self._claim = volume.source if volume and volume.kind == "pvc" else None
        pulls = (entry.get("name") for entry in config.kubernetes.pod.get("imagePullSecrets") or ())
        self._pull_secrets = tuple(filter(None, pulls))
        own = (section.secret for section in (config.storage, config.callback) if section)
        self._secrets = (*policy.secrets, *filter(None, own))

    def __call__(self, manifest: Manifest) -> None:
        try:
            mistakes = list(self._manifest(manifest))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            mistakes = [f"its {manifest['kind']} is malformed; check the `pod` patch ({error!r})"]
        if mistakes:
            raise refusal(mistakes)

    def _manifest(self, manifest: Manifest) -> Iterator[str]:
        kind, spec = manifest["kind"], manifest.get("spec", {})
        if manifest["apiVersion"].startswith("serving.knative.dev/"):
            yield from self._groups([spec], manifest)
        elif kind == "Service":
            yield from _unknown(spec, _SERVICE, "a Service")
            if spec.get("type", "ClusterIP") != "ClusterIP":
                yield f"a Service may not be of type {spec['type']}"
        elif kind in ("Job", "Deployment"):
            yield from self._groups([spec], manifest)
        elif kind in _REPLICA_SPECS:
            yield from self._groups(spec[_REPLICA_SPECS[kind]].values(), manifest)
        elif kind in _WITHOUT_PODS:
            yield from self._replicas(spec.get("maxReplicas", 0))
        else:
            yield f"objects of kind {kind} are not allowed"

    def _groups(self, groups: Iterable[Object], manifest: Manifest) -> Iterator[str]:
        # The roles of one attempt may be spread over several objects, and only it knows a share from a card.
        attempt = json.decode(manifest["metadata"]["annotations"][labels.HOLDER], type=Attempt)
        gpus = max(role.resources.gpu.count for role in attempt.roles)
        if gpus > self._policy.max_gpus:
            yield over_limit(f"{gpus} GPUs in a pod are", self._policy.max_gpus, "max_gpus")
        yield from self._replicas(sum(role.replicas for role in attempt.roles))
        for group in groups:
            yield from self._replicas(group.get("replicas") or group.get("completions") or 1)
            yield from self._pod(
                group["template"]["spec"], awaits_gpus=bool(gpus and not attempt.placement.slot)
            )

    def _replicas(self, count: int) -> Iterator[str]:
        if count > self._policy.max_replicas:
            yield over_limit(f"{count} replicas are", self._policy.max_replicas, "max_replicas")

    def _pod(self, spec: Object, awaits_gpus: bool) -> Iterator[str]:
        """At submit, a pod does not yet carry the GPUs that a queue will grant it."""
        yield from _unknown(spec, _POD, "a pod")
        yield from self._security(spec)
        for account in _accounts(spec):
            yield from self._named(
                "service account", account, self._policy.service_accounts, "service_accounts"
            )
        for entry in spec.get("imagePullSecrets", ()):
            if entry["name"] not in self._pull_secrets:
                yield from self._secret(entry["name"])
        if spec.get("terminationGracePeriodSeconds", 0) > max(_MAX_GRACE, 2 * self._config.stop_grace):
            yield "terminationGracePeriodSeconds is too long"
        for rules in (spec.get("affinity") or {}).get("podAntiAffinity", {}):
            if rules.startswith("required"):
                yield "a required podAntiAffinity would keep others' pods off the node"
        shared = []
        for volume in spec.get("volumes", ()):
            source = {key: value for key, value in volume.items() if key != "name"}
            claim = source.get("persistentVolumeClaim", {}).get("claimName")
            if source == self._workspace or (claim and claim == self._claim and len(source) == 1):
                shared.append(volume["name"])
            else:
                yield from self._source(source)
        for container in (*spec.get("initContainers", ()), *spec["containers"]):
            yield from self._container(container, shared, awaits_gpus)
        yield from self._sizes(spec)

    def _sizes(self, spec: Object) -> Iterator[str]:
        starters = spec.get("initContainers", [])
        lasting = [*spec["containers"], *(each for each in starters if each.get("restartPolicy"))]
        for name, ceiling in (("cpu", self._policy.max_cpu), ("memory", self._policy.max_memory)):
            at_start = max((_limit(each, name) for each in starters), default=0)
            total = max(at_start, sum(_limit(each, name) for each in lasting))
            if total > ceiling:
                asked, most = (describe_amount(name, round(each * 1000)) for each in (total, ceiling))
                yield over_limit(f"{name} {asked} in a pod is", most, f"max_{name}")

    def _container(self, container: Object, shared: list[str], awaits_gpus: bool) -> Iterator[str]:
        name = container["name"]
        yield from _unknown(container, _CONTAINER, "a container")
        yield from self._security(container)
        yield from image_mistakes(container["image"], self._policy, self._config)
        if not (_limit(container, "cpu") and _limit(container, "memory")):
            yield f"the container {name} needs limits for cpu and memory"
        # With NVIDIA's runtime this variable hands out cards, whatever the pod asked for.
        visible = [entry.get("value") for entry in container.get("env", ()) if entry["name"] == _VISIBLE]
        if awaits_gpus or container.get("resources", {}).get("limits", {}).keys() - SIZES:
            if set(visible) - {"void"}:
                yield f"{_VISIBLE} may not be set"
        elif visible != ["void"]:
            yield f"the container {name} has no GPU, so it needs {_VISIBLE}=void"
        for entry in container.get("env", ()):
            yield from self._references(entry.get("valueFrom", {}), "secretKeyRef", "configMapKeyRef")
        for entry in container.get("envFrom", ()):
            yield from self._references(entry, "secretRef", "configMapRef")
        if any(port.get("hostPort") for port in container.get("ports", ())):
            yield "hostPort is not allowed"
        probes = (container.get(f"{kind}Probe", {}) for kind in ("liveness", "readiness", "startup"))
        for handler in (*probes, *container.get("lifecycle", {}).values()):
            if any(isinstance(action, dict) and action.get("host") for action in handler.values()):
                yield "a probe or hook may not name a host, which the node would contact"
        own_folder = {"mountPath": layout.RUN_MOUNT, "subPath": layout.run_folder(self._run)}
        for mount in container.get("volumeMounts", ()):
            yield from _unknown(mount, "mountPath name readOnly subPath", "a mount")
            if mount["name"] in shared and not own_folder.items() <= mount.items():
                yield "the workspace volume may be mounted only by jobcube, as the run's own folder"

    def _security(self, owner: Object) -> Iterator[str]:
        context = owner.get("securityContext", {})
        yield from _unknown(context, _SECURITY, "a securityContext")
        if context.get("allowPrivilegeEscalation", False) is not False:
            yield "allowPrivilegeEscalation is not allowed"
        if context.get("seccompProfile", {}).get("type", "RuntimeDefault") != "RuntimeDefault":
            yield "seccompProfile must be RuntimeDefault"
        for capability in context.get("capabilities", {}).get("add", ()):
            yield from self._named("capability", capability, self._policy.capabilities, "capabilities")

    def _source(self, source: Object) -> Iterator[str]:
        for kind, details in source.items():
            if kind == "projected":
                for part in details["sources"]:
                    yield from self._source(part)
            elif kind == "secret":
                for key in {"secretName", "name"} & details.keys():
                    yield from self._secret(details[key])
            elif kind == "configMap":
                yield from self._config_map(details["name"])
            elif kind == "persistentVolumeClaim":
                yield from self._named("claim", details["claimName"], self._policy.claims, "claims")
            elif kind not in ("emptyDir", "downwardAPI"):
                yield f"{kind} volumes are not allowed"

    def _references(self, entry: Object, to_secret: str, to_config_map: str) -> Iterator[str]:
        if to_secret in entry:
            yield from self._secret(entry[to_secret]["name"])
        if to_config_map in entry:
            yield from self._config_map(entry[to_config_map]["name"])

    def _secret(self, name: str) -> Iterator[str]:
        return self._named("Secret", name, self._secrets, "secrets")

    def _config_map(self, name: str) -> Iterator[str]:
        if not name.startswith(f"jc-{self._run.id}-"):
            yield from self._named("ConfigMap", name, self._policy.config_maps, "config_maps")

    def _named(self, what: str, name: str, names: Iterable[str], setting: str) -> Iterator[str]:
        if not allowed(name, names, self._run.user):
            yield f"the {what} '{name}' is not allowed (serve.policy.{setting})"


def _unknown(given: Object, known: str, where: str) -> Iterator[str]:
    """Saying `hostNetwork: false` does no harm."""
    for key in sorted(given.keys() - known.split()):
        if given[key] is not False:
            yield f"{key} is not allowed in {where}"


def _accounts(spec: Object) -> list[str]:
    """Those that a pod names. One that names none gets the default account's token, unless it declines."""
    named = [spec[key] for key in ("serviceAccountName", "serviceAccount") if spec.get(key)]
    return named or ([] if spec.get("automountServiceAccountToken") is False else ["default"])


def _limit(container: Object, name: str) -> float:
    return parse_quantity(container.get("resources", {}).get("limits", {}).get(name, 0))
