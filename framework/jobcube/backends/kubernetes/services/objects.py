"""The objects of a service: a Deployment and a Service, or a Knative Service."""

from jobcube.backends.base import Manifest
from jobcube.backends.kubernetes import labels
from jobcube.backends.kubernetes.api import Object, Resource
from jobcube.backends.kubernetes.merge import merged
from jobcube.backends.kubernetes.pods import PodBuilder
from jobcube.backends.services import Service, endless
from jobcube.errors import InvalidInput
from jobcube.kinds.service import Serving, serving
from jobcube.workload import Workload

DEPLOYMENTS = Resource("apps/v1", "deployments")
REPLICA_SETS = Resource("apps/v1", "replicasets")
KNATIVE = Resource("serving.knative.dev/v1", "services")
SERVICE = "jobcube.io/service"  # A label, with the service's name.
_DRAIN_SECONDS = 2  # A replica serves on until every node has stopped sending it requests.


def resource_for(service: Service) -> Resource:
    return KNATIVE if service.knative else DEPLOYMENTS


def url_of(service: Service, owner: Object) -> str | None:
    reported: str | None = owner.get("status", {}).get("url")
    return reported if service.knative else f"http://{service.name}.{owner['metadata']['namespace']}.svc"


def manifests(workload: Workload, pods: PodBuilder) -> list[Manifest]:
    """The ConfigMaps are this version's own copies, since the run's go when it ends."""
    wanted, attempt = serving(workload.task), workload.attempt
    if pods.bundles.files_size and not (pods.bundles.files or pods.volume or pods.bucket):
        raise InvalidInput(
            "the pipeline's files are too large to reach replicas that start after the run; "
            "a service then needs a workspace volume or S3"
        )
    template = pods.template(endless(workload), attempt.roles[0], env={"JOBCUBE_POD_SERVICE": "1"})
    template["metadata"] = _lasting(template["metadata"], wanted.name)
    config_maps = pods.config_maps(workload)
    names = {each["metadata"]["name"]: f"{attempt.name}-{number}" for number, each in enumerate(config_maps)}
    for each in config_maps:
        name = names[each["metadata"]["name"]]
        each["metadata"] = _lasting(pods.run_metadata(name), wanted.name)
        each["metadata"]["labels"][labels.ATTEMPT] = attempt.name
    for volume in template["spec"]["volumes"]:
        if volume["name"] == "jobcube":
            sources = [source["configMap"] for source in volume["projected"]["sources"]]
            renamed = [{"configMap": source | {"name": names[source["name"]]}} for source in sources]
            volume["projected"] = volume["projected"] | {"sources": renamed}
    metadata = _lasting(pods.metadata(attempt, wanted.name), wanted.name)
    if wanted.knative:
        return [*config_maps, _knative(wanted, metadata, template)]
    return [*config_maps, _deployment(wanted, metadata, template), front(wanted.name, pods)]


def front(name: str, pods: PodBuilder) -> Manifest:
    """It names the replicas' port, so neither it nor the URL changes when a version moves to another."""
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": _lasting(pods.run_metadata(name), name),
        "spec": {"selector": {SERVICE: name}, "ports": [{"name": "http", "port": 80, "targetPort": "http"}]},
    }


def _lasting(metadata: Object, name: str) -> Object:
    """Without what makes an object end with its run."""
    lasting: Object = merged(metadata, {"labels": {labels.RUN: None, SERVICE: name}, "ownerReferences": None})
    return lasting


def _with_defaults(template: Object, wanted: Serving, own: Object) -> Object:
    """The step's `pod` patch may bring its own probe."""
    spec, port = template["spec"], {"port": wanted.port}
    ask = {"httpGet": port | {"path": wanted.health_path}} if wanted.health_path else {"tcpSocket": port}
    probe = ask | {"periodSeconds": 1, "timeoutSeconds": 3, "failureThreshold": 5}
    main, *sidecars = spec["containers"]
    main = {"readinessProbe": probe} | own | main
    if "ports" in own:
        main["ports"] = merged(main["ports"], own["ports"], "ports")
    spec = {key: value for key, value in spec.items() if key != "restartPolicy"}
    return spec | {"containers": [main, *sidecars]}


def _deployment(wanted: Serving, metadata: Object, template: Object) -> Manifest:
    own = {
        "ports": [{"name": "http", "containerPort": wanted.port}],
        "lifecycle": {"preStop": {"exec": {"command": ["sleep", str(_DRAIN_SECONDS)]}}},
    }
    spec = _with_defaults(template, wanted, own)
    spec["terminationGracePeriodSeconds"] = spec.get("terminationGracePeriodSeconds", 30) + _DRAIN_SECONDS
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": metadata,
        "spec": {
            "replicas": wanted.replicas,
            "revisionHistoryLimit": 0,  # What an older version mounted is gone.
            "selector": {"matchLabels": {SERVICE: wanted.name}},
            "strategy": _strategy(wanted),
            "template": template | {"spec": spec},
        },
    }


def _strategy(wanted: Serving) -> Object:
    if wanted.replace_in_place and wanted.replicas == 1:
        return {"type": "Recreate"}  # A rolling update would not wait until the old replica has ended.
    return rolling(surge=0, unavailable=1) if wanted.replace_in_place else rolling(surge=1, unavailable=0)


def rolling(*, surge: int, unavailable: int) -> Object:
    return {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}


def _knative(wanted: Serving, metadata: Object, template: Object) -> Manifest:
    spec = _with_defaults(template, wanted, {"ports": [{"containerPort": wanted.port}]})
    spec.pop("terminationGracePeriodSeconds", None)
    for container in (*spec["containers"], *spec.get("initContainers", ())):
        # Knative sets PORT itself, and allows the downward API only behind a feature flag.
        container["env"] = [
            entry
            for entry in container.get("env", ())
            if entry["name"] != "PORT"
            and not {"fieldRef", "resourceFieldRef"} & {*entry.get("valueFrom", ())}
        ]
    scaling = {
        "class": "kpa.autoscaling.knative.dev",
        "metric": "concurrency",
        "target": wanted.concurrency,
        "min-scale": wanted.replicas,
        "initial-scale": 1,
        "max-scale": wanted.max_replicas,
        "scale-down-delay": wanted.scale_down_delay,
    }
    annotations = {f"autoscaling.knative.dev/{key}": str(value) for key, value in scaling.items()}
    return {
        "apiVersion": KNATIVE.api_version,
        "kind": "Service",
        "metadata": metadata,
        "spec": {
            "template": {
                "metadata": merged(template["metadata"], {"annotations": annotations}),
                "spec": spec | {"containerConcurrency": wanted.concurrency},
            }
        },
    }
