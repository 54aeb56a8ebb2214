"""The one pod builder. `render` and `run` both use it, for every kind of step."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import msgspec
from msgspec.structs import replace

from jobcube.backends.base import Manifest, RunInfo
from jobcube.backends.kubernetes import labels, layout, variables
from jobcube.backends.kubernetes.api import Object
from jobcube.backends.kubernetes.bucket import Bucket
from jobcube.backends.kubernetes.bundles import Bundle, Bundles
from jobcube.backends.kubernetes.merge import check_shape, merged
from jobcube.backends.kubernetes.variables import literal
from jobcube.backends.replica import command_line, wrapper_settings
from jobcube.config import Config
from jobcube.errors import InvalidInput
from jobcube.resources import PodNeeds
from jobcube.units import format_cpu, format_memory
from jobcube.workload import Attempt, Role, Volume, Workload

MAIN = "main"  # What patches call the step's container, whatever its final name.
JOB_INDEX = f"metadata.annotations['{labels.JOB_INDEX}']"
OPERATOR_INDEX = f"metadata.labels['{labels.OPERATOR_INDEX}']"

_START = ("sh", f"{layout.BUNDLE_MOUNT}/pod.sh")
_REPORT_SECONDS = 5  # After the wrapper's own KILL, for it to finish the log and report.


class PodBuilder:
    def __init__(self, config: Config, run: RunInfo) -> None:
        self.config, self.settings, self.run = config, config.kubernetes, run
        self.bundles = Bundles(run)

    @cached_property
    def volume(self) -> Volume | None:
        return layout.workspace_volume(self.settings, self.run)

    @cached_property
    def bucket(self) -> Bucket | None:
        storage = self.config.storage
        return Bucket(storage, self.run) if storage and storage.secret and not self.volume else None

    def image(self, written: str | None) -> str:
        return self.config.image_for(written)

    def run_metadata(self, name: str) -> Object:
        metadata: Object = {"name": name, "labels": labels.MANAGED | {labels.RUN: self.run.id}}
        if self.settings.namespace:
            metadata["namespace"] = self.settings.namespace
        if self.settings.owner:
            metadata["ownerReferences"] = [self.settings.owner]
        return metadata

    def metadata(self, of: Workload | Attempt, name: str | None = None) -> Object:
        """For each object of an attempt."""
        attempt = of.attempt if isinstance(of, Workload) else of
        placement = replace(attempt.placement, pods={}, overlay={}, note=None)
        annotations = {
            labels.PIPELINE: self.run.pipeline,
            labels.STEP: attempt.step,
            labels.USER: self.run.user,
            labels.QUEUE: placement.queue,
            labels.GPU_TYPE: placement.gpu_type,
            labels.HOLDER: msgspec.json.encode(replace(attempt, placement=placement, handle=None)).decode(),
        }
        metadata = self.run_metadata(name or attempt.name)
        metadata["labels"][labels.ATTEMPT] = attempt.name
        return metadata | {"annotations": {key: value for key, value in annotations.items() if value}}

    def config_maps(self, workload: Workload) -> list[Manifest]:
        """What the pods of this workload mount. Steps of one run share them."""
        head = {"apiVersion": "v1", "kind": "ConfigMap"}
        return [
            head | {"metadata": self.run_metadata(bundle.name), "immutable": True} | bundle.content
            for bundle in self._bundles(workload)
        ]

    def template(
        self,
        workload: Workload,
        role: Role,
        container: str = MAIN,
        index_field: str | None = None,
        env: Mapping[str, str] | None = None,
        gate: str = "",
    ) -> Object:
        """A finished pod template. `gate` is shell text that holds the command back: see pod.sh."""
        task, attempt = workload.task, workload.attempt
        needs = attempt.placement.pods.get(role.name, PodNeeds())
        volumes, mounts = self._volumes(workload)
        own: Object = {
            "name": MAIN,
            "image": task.image or self.config.default_image,
            "env": self._environment(workload, role, index_field, env or {}, gate),
            "resources": _resources(role, needs),
            "volumeMounts": mounts,
            "securityContext": {"allowPrivilegeEscalation": False},
        }
        spec: Object = {
            "containers": [own],
            "volumes": volumes,
            "automountServiceAccountToken": task.service_account is not None,
            "enableServiceLinks": False,  # A Service named `minio` would otherwise set MINIO_PORT.
            "terminationGracePeriodSeconds": round(self.config.stop_grace) + _REPORT_SECONDS,
        }
        optional = {
            "serviceAccountName": task.service_account,
            "imagePullSecrets": [{"name": name} for name in task.image_pull_secrets],
            "nodeSelector": task.node_selector | needs.node_selector,
            "tolerations": list(needs.tolerations),
            "runtimeClassName": needs.runtime_class,
        }
        spec |= {key: value for key, value in optional.items() if value}
        if command := command_line(task, layout.TEMPLATE_DIR):
            own |= {"command": [*_START], "args": list(map(literal, command))}
        else:
            if task.workdir:
                own["workingDir"] = wrapper_settings(workload, layout.WORKSPACE, 0)["JOBCUBE_WRAP_WORKDIR"]
            if task.argv:
                own["args"] = list(map(literal, task.argv))
        template: Object = {"metadata": {"annotations": needs.annotations}, "spec": spec}
        for patch in ({"spec": self.settings.pod}, _on_pod(attempt.placement.overlay), {"spec": task.pod}):
            template = merged(template, _addressed(patch, container))
        identity = self.metadata(attempt)
        identity["labels"][labels.ROLE] = role.name
        identity["annotations"][labels.CONTAINER] = container
        template = merged(template, {"metadata": {key: identity[key] for key in ("labels", "annotations")}})
        spec = self._finished(template["spec"], container)
        if not command and self._bundles(workload):
            spec["initContainers"] = [_unpacker(spec["containers"][0]), *spec.get("initContainers", ())]
        return {"metadata": template["metadata"], "spec": spec}

    def for_site(self, spec: Object) -> Object:
        """The spec of a pod that is no step's, with the site's patch."""
        return self._finished(merged(spec, _addressed({"spec": self.settings.pod}, MAIN)["spec"]), MAIN)

    def _finished(self, spec: Object, container: str) -> Object:
        """A patched pod spec with its images rewritten, and with what no patch may change put back."""
        check_shape(spec)
        spec = spec | {"restartPolicy": "Never"}
        for key in ("initContainers", "containers"):
            if entries := spec.get(key):
                spec[key] = [
                    entry | {"image": self.image(entry["image"])} if "image" in entry else entry
                    for entry in entries
                ]
        if not spec.get("containers") or spec["containers"][0].get("name") != MAIN:
            raise InvalidInput(f"a pod patch may not remove the step's container, '{MAIN}'")
        for entry in spec["containers"]:
            if "image" not in entry:
                raise InvalidInput(
                    f"a pod patch adds the container '{entry.get('name')}' with no image; "
                    f"the step's own container is named '{MAIN}'"
                )
        spec["containers"][0] |= {"name": container}
        return spec

    def _bundles(self, workload: Workload) -> list[Bundle]:
        if not command_line(workload.task, ""):  # With no wrapper, only a private copy of `files` needs any.
            if self.volume or self.bundles.files_size is None:
                return []
            if not self.bundles.files:
                raise InvalidInput(
                    "its image's own entry point cannot be given files this large with 'workspace: none'; "
                    "give the template a command, or use a workspace volume"
                )
        return list(filter(None, (self.bundles.program(workload.task.program), self.bundles.files)))

    def _volumes(self, workload: Workload) -> tuple[list[Object], list[Object]]:
        volumes: list[Object] = [{"name": "jobcube-workspace"} | layout.workspace_source(self.volume)]
        mounts: list[Object] = [{"name": "jobcube-workspace", "mountPath": layout.RUN_MOUNT}]
        if self.volume:
            mounts[0]["subPath"] = layout.run_folder(self.run)
        if sources := [bundle.source for bundle in self._bundles(workload)]:
            volumes.append({"name": "jobcube", "projected": {"sources": sources, "defaultMode": 0o755}})
            mounts.append({"name": "jobcube", "mountPath": layout.BUNDLE_MOUNT, "readOnly": True})
        if all(volume.path != "/dev/shm" for volume in workload.task.volumes):
            volumes.append({"name": "shm", "emptyDir": {"medium": "Memory"}})
            mounts.append({"name": "shm", "mountPath": "/dev/shm"})
        for volume in workload.task.volumes:
            if f"{volume.path}/".startswith((f"{layout.RUN_MOUNT}/", f"{layout.BUNDLE_MOUNT}/")):
                raise InvalidInput(
                    f"a volume cannot be mounted at {volume.path}, where jobcube's own files are"
                )
            # A pod that lists one claim twice never starts.
            source = layout.volume_source(volume)
            same = [old["name"] for old in volumes if volume.kind == "pvc" and source.items() <= old.items()]
            if not same:
                volumes.append({"name": f"volume-{len(volumes)}"} | source)
            mount = {"name": (same or [volumes[-1]["name"]])[0], "mountPath": volume.path}
            options = {"subPath": volume.sub_path, "readOnly": volume.read_only}
            mounts.append(mount | {key: value for key, value in options.items() if value})
        return volumes, mounts

    def _may_write_elsewhere(self, workload: Workload) -> bool:
        """Whether the step may have a volume, besides the workspace, on which files outlast its pod."""
        task, overlay = workload.task, _on_pod(workload.attempt.placement.overlay)
        patches = (self.settings.pod, overlay.get("spec") or {}, task.pod)
        return any("volumes" in patch for patch in patches) or any(
            volume.kind in layout.LASTING and not volume.read_only for volume in task.volumes
        )

    def _environment(
        self, workload: Workload, role: Role, index_field: str | None, group: Mapping[str, str], gate: str
    ) -> list[Object]:
        own = variables.of_a_replica(workload, role, bool(index_field)) | dict(group)
        secrets = workload.task.secrets
        if command_line(workload.task, ""):
            if self.bucket:
                own, secrets = own | self.bucket.variables, secrets | self.bucket.secrets
            own |= variables.of_the_scripts(
                workload,
                role,
                own,
                self.config.stop_grace,
                gate=gate,
                files=self.bundles.files_size is not None,
                volumes=self._may_write_elsewhere(workload),
            )
        return variables.entries(workload.env, own, secrets, index_field)


def _resources(role: Role, needs: PodNeeds) -> Object:
    cpu, memory = role.resources.cpu, role.resources.memory
    sizes = ({"cpu": format_cpu(cpu)} if cpu else {}) | ({"memory": format_memory(memory)} if memory else {})
    limits = sizes | {name: str(count) for name, count in needs.limits.items()}
    return {key: value for key, value in (("requests", sizes), ("limits", limits)) if value}


def init_container(own: Object, name: str, command: Sequence[str]) -> Object:
    """One that runs in the step's own image, as the step's own user, and sees no GPU."""
    kept = {key: own[key] for key in ("image", "imagePullPolicy", "securityContext") if key in own}
    # A quota may insist on sizes. Up to the step's own, they reserve nothing more.
    sizes = {
        bound: {resource: amount for resource, amount in amounts.items() if resource in ("cpu", "memory")}
        for bound, amounts in own.get("resources", {}).items()
        if bound in ("requests", "limits")
    }
    env = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]
    return {"name": name, "command": list(command), "env": env, "resources": sizes} | kept


def _unpacker(own: Object) -> Object:
    """Unpacks `files` for an image whose entry point runs with no wrapper."""
    unpacker = init_container(own, "workspace", _START)
    unpacker["env"].append({"name": "JOBCUBE_WORKSPACE", "value": layout.WORKSPACE})
    return unpacker | {"volumeMounts": own["volumeMounts"]}


def _on_pod(overlay: Object) -> Object:
    """A GPU type's overlay may be written against a Job, a pod or a pod's spec."""
    if not {"spec", "metadata"} & overlay.keys():
        return {"spec": overlay}
    spec = overlay.get("spec") or {}
    template: Object = spec.get("template") or {"metadata": overlay.get("metadata") or {}, "spec": spec}
    return template


def _addressed(patch: Object, container: str) -> Object:
    """A container of a patch that has no name, or the final name of the step's own, means the step's own."""
    entries = (patch.get("spec") or {}).get("containers")
    if not isinstance(entries, list):
        return patch
    entries = [
        entry | {"name": MAIN}
        if isinstance(entry, dict) and entry.get("name") in (None, container)
        else entry
        for entry in entries
    ]
    return patch | {"spec": patch["spec"] | {"containers": entries}}
