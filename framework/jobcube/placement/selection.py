"""Which nodes a pod may go to at all: selectors, affinities and taints."""

from collections.abc import Iterable, Mapping

from jobcube.placement.inventory import Node
from jobcube.placement.manifests import Expression, Pods, PodTerm, Selector, Toleration
from jobcube.placement.objects import Metadata, Taint

_CONDITIONS = {
    "node.kubernetes.io/unschedulable": "is cordoned",
    "node.kubernetes.io/not-ready": "is not ready",
    "node.kubernetes.io/unreachable": "is unreachable",
}


def not_selected(pods: Pods, node: Node) -> str | None:
    spec = pods.spec
    if spec.node_name and spec.node_name != node.name:
        return f"is not the pod's nodeName, {spec.node_name}"
    for key, value in spec.node_selector.items():
        if node.labels.get(key) != value:
            return f"lacks the label {key}={value}, which the node selector asks for"
    if required := spec.affinity.node_affinity.required:
        terms = [term for term in required.node_selector_terms if term.match_expressions or term.match_fields]
        if not any(_selects(term, node.labels, node.name) for term in terms):
            return f"does not match the node affinity ({' or '.join(map(_describe, terms)) or 'no terms'})"
    return None


def not_tolerated(pods: Pods, node: Node) -> str | None:
    for taint in node.taints:
        bypassed = pods.spec.node_name and taint.effect == "NoSchedule"  # No scheduler sees such a pod.
        if not bypassed and not any(_tolerates(toleration, taint) for toleration in pods.spec.tolerations):
            label = f"{taint.key}={taint.value}" if taint.value else taint.key
            untolerated = f"has the taint {label}:{taint.effect}, and the pod has no toleration for it"
            return _CONDITIONS.get(taint.key, untolerated)
    return None


def _tolerates(toleration: Toleration, taint: Taint) -> bool:
    if toleration.effect not in ("", taint.effect):
        return False
    if toleration.operator == "Exists":
        return toleration.key in ("", taint.key)
    return (toleration.key, toleration.value) == (taint.key, taint.value)


def _selects(selector: Selector, labels: Mapping[str, str], name: str = "") -> bool:
    return (
        selector.match_labels.items() <= labels.items()
        and all(_holds(rule, labels.get(rule.key)) for rule in selector.match_expressions)
        and all(_holds(rule, name) for rule in selector.match_fields)
    )


def _holds(rule: Expression, value: str | None) -> bool:
    if rule.operator in ("Gt", "Lt"):
        try:
            difference = int(value or "") - int(rule.values[0])
        except ValueError, IndexError:
            return False
        return difference > 0 if rule.operator == "Gt" else difference < 0
    return {
        "In": value in rule.values,
        "NotIn": value not in rule.values,
        "Exists": value is not None,
        "DoesNotExist": value is None,
    }.get(rule.operator, False)


def _describe(term: Selector) -> str:
    rules = term.match_expressions + term.match_fields
    return " and ".join(f"{rule.key} {rule.operator} {','.join(rule.values)}".rstrip() for rule in rules)


class Neighbours:
    """Where the pods are that a pod must join or avoid."""

    def __init__(self, pods: Pods, placed: Iterable[tuple[Node, Metadata]]) -> None:
        self._own = pods.metadata
        affinity = pods.spec.affinity
        # Each term, with the domains in which its pods are.
        self._join = [(term, set[str]()) for term in affinity.pod_affinity.required]
        self._avoid = [(term, set[str]()) for term in affinity.pod_anti_affinity.required]
        if self._join or self._avoid:
            for node, metadata in placed:
                self.add(node, metadata)

    def add(self, node: Node, pod: Metadata) -> None:
        for term, domains in self._join + self._avoid:
            if term.topology_key in node.labels and self._means(term, pod):
                domains.add(node.labels[term.topology_key])

    def refusal(self, node: Node, *, may_come: bool) -> str | None:
        """With `may_come`, a pod to join is taken to arrive wherever it is needed."""
        for term, domains in self._avoid:
            if node.labels.get(term.topology_key) in domains:
                return f"shares its {term.topology_key} with a pod that the anti-affinity avoids"
        for term, domains in self._join:
            domain = node.labels.get(term.topology_key)
            anywhere = may_come or (not domains and self._means(term, self._own))  # The first of its kind.
            if domain is None or not (anywhere or domain in domains):
                return f"shares its {term.topology_key} with no pod that the affinity asks for"
        return None

    def _means(self, term: PodTerm, pod: Metadata) -> bool:
        anywhere = term.namespace_selector is not None  # Snapshots hold no namespace labels.
        nearby = anywhere or pod.namespace in (term.namespaces or (self._own.namespace,))
        return nearby and term.label_selector is not None and _selects(term.label_selector, pod.labels)
