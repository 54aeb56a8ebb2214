"""The pods that a manifest would create."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from msgspec import Struct

from jobcube.documents.scalars import without_nulls
from jobcube.errors import InvalidInput
from jobcube.placement.objects import Amounts, Container, Fields, Metadata, Spec, pod_total

KINDS = "Pod, Job, CronJob, Deployment, StatefulSet, TFJob, PyTorchJob or Knative Service"


class Variable(Fields):
    name: str
    value: str | int | float | bool = ""


class Security(Fields):
    privileged: bool = False
    run_as_user: int | None = None


class FullContainer(Container):
    env: tuple[Variable, ...] = ()
    security_context: Security = msgspec.field(default_factory=Security)


class Toleration(Fields):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class Expression(Fields):
    key: str
    operator: str
    values: tuple[str, ...] = ()


class Selector(Fields):
    """A label selector, or a term of a node affinity."""

    match_labels: dict[str, str] = msgspec.field(default_factory=dict)
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()


class NodeTerms(Fields):
    node_selector_terms: tuple[Selector, ...] = ()


class PodTerm(Fields):
    topology_key: str
    label_selector: Selector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: Selector | None = None


class NodeRules(Fields, rename={"required": "requiredDuringSchedulingIgnoredDuringExecution"}):
    required: NodeTerms | None = None


class PodRules(Fields, rename={"required": "requiredDuringSchedulingIgnoredDuringExecution"}):
    required: tuple[PodTerm, ...] = ()


class Affinity(Fields):
    node_affinity: NodeRules = msgspec.field(default_factory=NodeRules)
    pod_affinity: PodRules = msgspec.field(default_factory=PodRules)
    pod_anti_affinity: PodRules = msgspec.field(default_factory=PodRules)


class PodSpec(Spec):
    containers: tuple[FullContainer, ...] = ()
    init_containers: tuple[FullContainer, ...] = ()
    node_selector: dict[str, str] = msgspec.field(default_factory=dict)
    tolerations: tuple[Toleration, ...] = ()
    affinity: Affinity = msgspec.field(default_factory=Affinity)
    security_context: Security = msgspec.field(default_factory=Security)
    volumes: tuple[dict[str, Any], ...] = ()


class Pods(Struct, kw_only=True):
    """Identical pods that want a place."""

    metadata: Metadata
    spec: PodSpec
    replicas: int
    together: bool  # False when they may also run in turn, as a plain Job's do.
    exists: bool  # It was read back from a cluster, so any webhook has seen it.
    requests: Amounts
    limits: Amounts

    @property
    def containers(self) -> tuple[FullContainer, ...]:
        return self.spec.init_containers + self.spec.containers


def pods_of(manifests: Iterable[Any], namespace: str = "default") -> list[Pods]:
    """Objects that create no pod, such as a ConfigMap, are passed over."""
    found = []
    for manifest in map(without_nulls, manifests):
        if not isinstance(manifest, dict) or "kind" not in manifest:
            raise InvalidInput(f"this is not a Kubernetes manifest; expected a {KINDS}")
        try:
            if manifest["kind"] == "List":
                found += pods_of(manifest["items"], namespace)
                continue
            own = manifest.get("metadata", {}).get("namespace", namespace)
            found += [_pods(*template, own) for template in _templates(manifest)]
        except KeyError as error:
            raise InvalidInput(f"the {manifest['kind']} has no {error}") from error
        except (ValueError, TypeError, AttributeError, msgspec.ValidationError) as error:
            raise InvalidInput(f"the {manifest['kind']} is not valid: {error}") from error
    return found


def _templates(manifest: dict[str, Any]) -> Iterator[tuple[dict[str, Any], int, bool]]:
    """(pod template, replicas, together)."""
    kind, spec = manifest["kind"], manifest.get("spec", {})
    if kind == "Pod":
        yield manifest, 1, True
    elif kind == "CronJob":
        yield from _templates({**spec["jobTemplate"], "kind": "Job"})
    elif kind == "Job":
        at_once = min(spec.get("parallelism", 1), spec.get("completions", spec.get("parallelism", 1)))
        peers = spec.get("completionMode") == "Indexed" and "subdomain" in spec["template"]["spec"]
        yield spec["template"], at_once, peers or at_once <= 1
    elif kind in ("Deployment", "StatefulSet", "ReplicaSet"):
        yield spec["template"], spec.get("replicas", 1), True
    elif kind == "Service" and "knative" in manifest.get("apiVersion", ""):
        notes = spec["template"].get("metadata", {}).get("annotations", {})
        scales = ("min-scale", "minScale", "initial-scale", "initialScale")
        least = max(int(notes.get(f"autoscaling.knative.dev/{key}", 1)) for key in scales)
        yield spec["template"], least, True
    else:
        for key in filter(lambda key: key.endswith("ReplicaSpecs"), spec):
            for role in spec[key].values():
                if role.get("replicas", 1):
                    yield role["template"], role.get("replicas", 1), True


def _pods(template: dict[str, Any], replicas: int, together: bool, namespace: str) -> Pods:
    metadata = msgspec.convert({**template.get("metadata", {}), "namespace": namespace}, Metadata)
    spec = msgspec.convert(template["spec"], PodSpec)
    if not spec.containers:
        raise KeyError("containers")
    return Pods(
        metadata=metadata,
        spec=spec,
        replicas=max(1, msgspec.convert(replicas, int)),
        together=together,
        exists="phase" in template.get("status", {}),
        requests={name: amount for name, amount in pod_total(spec).items() if amount},
        limits=pod_total(spec, limits=True),
    )
