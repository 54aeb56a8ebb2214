"""The cube-studio templates that a built-in replaces. Each turns a task's arguments into step keys."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from jobcube.cubestudio.fields import Converter
from jobcube.templates.values import as_text

# What sh reads differently from bash, or at which our shell's `set -e` would stop where bash goes on.
_NEEDS_BASH = re.compile(
    r"[\n;\[\]{}()\\`!]|&>|\|&|<<|\$'|\+=|==|\$(RANDOM|SECONDS|BASH|E?UID|HOSTNAME)|\becho\s+-"
    r"|(^|[&|])\s*(source|pushd|popd|shopt|declare|let|set|time|ulimit|disown)\b"
)
_EXPRESSION = re.compile(r"(\{\{ .*? \}\})")
_DEFAULT_VOLUME = "kubeflow-user-workspace(pvc):/mnt"


class Given:
    """A task's arguments. Those that are set and never taken are reported."""

    def __init__(self, args: dict[str, Any], convert: Converter) -> None:
        self.convert = convert
        self._left = {
            key.lstrip("-"): (key, as_text(value)) for key, value in args.items() if value is not None
        }

    def raw(self, name: str, default: str = "") -> str:
        return self._left.pop(name, (name, default))[1].strip()

    def text(self, name: str, required: bool = False) -> str:
        flag = self._left.get(name, (f"--{name}",))[0]
        text: str = self.convert.value(self.raw(name))
        if required and not text:
            self.convert.note(f"the required argument {flag} is empty")
        return text

    def finish(self) -> None:
        self.convert.drop([flag for flag, text in self._left.values() if text])


def _custom_image(given: Given) -> dict[str, Any]:
    command = given.text("command", required=True)
    pieces = _EXPRESSION.split(command)  # Text, expression, text, and so on.
    if _NEEDS_BASH.search(" ".join(pieces[::2])):
        pieces[::2] = [text.replace("'", r"'\''") for text in pieces[::2]]
        command = f"bash -c '{''.join(pieces)}'"
    return {"run": command, "image": given.text("images"), "workdir": given.text("workdir")}


def _training(given: Given) -> dict[str, Any]:
    args: dict[str, Any] = {
        name: text for name in ("image", "working_dir", "num_worker") if (text := given.text(name))
    }
    if args.get("num_worker", "").isdecimal():
        args["num_worker"] = int(args["num_worker"])
    return {"args": args | {"command": given.text("command", required=True)}}


def _service(given: Given) -> dict[str, Any]:
    convert = given.convert
    model, image = given.text("model_name", required=True), given.text("images", required=True)
    name = model if "{{" in model else re.sub("[^a-z0-9]+", "-", model.lower()).strip("-")
    if model and not name.startswith("{{") and not name[:1].isalpha():
        name = f"model-{name}".rstrip("-")
    if name != model:
        convert.note(f"the service for the model '{model}' is named {name}")
    # An empty one keeps upstream's name, so that `validate` reports it under that name.
    args: dict[str, Any] = {"name" if name else "model_name": name, "image" if image else "images": image}
    if command := given.text("command"):
        args["command"] = command
    port, *other_ports = re.findall(r"\d{1,5}", given.raw("ports")) or ["80"]
    convert.drop([f"port {other}" for other in other_ports])
    replicas = given.text("replicas") or "1"
    args |= {"port": int(port), "replicas": int(replicas) if replicas.isdecimal() else replicas}
    if health := given.text("health"):
        if found := re.fullmatch(f"(?:{port}:)?(/.*)", health):
            args["health_path"] = found[1]
        else:
            convert.drop([f"--health, which is not a path on port {port}"])
    sizes = [
        given.raw(f"resource_{what}") or size for what, size in (("cpu", "2"), ("memory", "2G"), ("gpu", "0"))
    ]
    # Upstream's services read the model's details from these.
    env = {"KUBEFLOW_MODEL_NAME": model, "KUBEFLOW_MODEL_VERSION": given.text("model_version")}
    env |= {
        "KUBEFLOW_MODEL_PATH": given.text("model_path"),
        "RESOURCE_GPU": convert.value(re.split("[(（]", sizes[2])[0]),
    }
    return {
        "args": args,
        "workdir": given.text("working_dir"),
        "env": {key: value for key, value in env.items() if value} | convert.env(given.raw("env")),
        "resources": convert.resources(*sizes),
        "volumes": convert.volumes(given.raw("volume_mount", _DEFAULT_VOLUME)),
    }


class BuiltIn(NamedTuple):
    template: str
    keys: Callable[[Given], dict[str, Any]]


BUILT_INS = {
    "自定义镜像": BuiltIn("shell", _custom_image),
    "customize": BuiltIn("shell", _custom_image),
    "tfjob": BuiltIn("tf_distributed_train_k8s", _training),
    "pytorchjob": BuiltIn("pytorch_distributed_train_k8s", _training),
    "deploy-service": BuiltIn("deploy-service", _service),
}
