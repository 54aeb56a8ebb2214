"""What a template's launcher knows about its step.

    task = jobcube_launcher.task()
    task.output(words=len(open(task.args["path"]).read().split()))

This file travels with every step into images that users choose. It needs only the standard library of
Python 3.6. Started without jobcube (by hand, cube-studio or Argo), a launcher gets its arguments from the
command line, typed and completed by the schema.json beside it, and its outputs are printed.
"""

import json
import math
import os
import re
import sys
import time
from typing import Any, Dict, Mapping, NamedTuple, Optional

__all__ = ["Resources", "Submission", "Task", "limit_threads", "task"]

Values = Dict[str, Any]


class Resources(NamedTuple):
    """The size of the container that the launcher is in."""

    cpu: float
    memory: int  # Bytes.
    gpu: int  # Visible cards.


class Task:
    def __init__(self, args: Values) -> None:
        variable = os.environ.get
        self.args = args
        self.resources = _resources()
        self.rank = int(variable("JOBCUBE_RANK") or 0)
        self.world_size = int(variable("JOBCUBE_WORLD_SIZE") or 1)
        self.role = variable("JOBCUBE_ROLE") or "main"
        self.attempt = int(variable("JOBCUBE_ATTEMPT") or 1)
        self.workspace = variable("JOBCUBE_WORKSPACE") or os.getcwd()
        self.step_dir = variable("JOBCUBE_STEP_DIR") or self.workspace

    def output(self, **values: Any) -> None:
        """Set outputs. Text is written as it is, and anything else as JSON."""
        lines = "".join(_output_line(name, value) for name, value in values.items())
        path = os.environ.get("JOBCUBE_OUTPUTS")
        if path:
            with open(path, "a", encoding="utf-8") as outputs:
                outputs.write(lines)
        else:
            print(lines, end="", flush=True)


class Submission:
    """Where a step's files go in the bucket, and who is told of its result."""

    RETRY_DELAYS = (0.25, 0.5, 1, 2, 4, 8)

    def __init__(self, env: Mapping[str, str] = os.environ) -> None:
        self._env = env
        self.id = env.get("SUBMISSION_ID") or env.get("JOBCUBE_RUN_ID") or "local"
        self.bucket = env.get("MINIO_BUCKET")
        self.endpoint = env.get("MINIO_ENDPOINT") or None
        self.callback = env.get("CALLBACK_BASE_URL")
        submitted = env.get("JOBCUBE_SUBMITTED_AT") or time.strftime("%Y%m%d%H%M%S", time.gmtime())
        # With the time alone, the steps of a fan-out would overwrite each other's files.
        parts = (re.sub(r"\D", "", submitted)[:14], env.get("JOBCUBE_RUN_ID"), env.get("JOBCUBE_STEP"))
        self.timestamp = env.get("TIMESTAMP") or "-".join(filter(None, parts)).replace("[", ".").rstrip("]")
        self.user = env.get("USER_ID") or env.get("JOBCUBE_USER") or "anonymous"

    def url(self, folder: str, name: str) -> str:
        return f"s3://{self.bucket}/submissions/{self.user}/{self.timestamp}_{folder}/{name}"

    def post(self, status: str, result: Optional[str] = None, error: Optional[str] = None) -> bool:
        """False if there is no receiver. Raises OSError once the retries are used up."""
        if not self.callback:
            return False
        from http.client import HTTPException
        from urllib import parse, request

        body = {"submissionId": self.id, "status": status, "resultPath": result}
        if error:
            body["error"] = error
        # Not the default opener: it would follow a redirect with the token and without the body.
        opener = request.OpenerDirector()
        for handler in (
            request.ProxyHandler,
            request.HTTPHandler,
            request.HTTPSHandler,
            request.UnknownHandler,
        ):
            opener.add_handler(handler())
        headers = {"Content-Type": "application/json"}
        if self._env.get("CALLBACK_TOKEN"):
            headers["Authorization"] = "Bearer " + self._env["CALLBACK_TOKEN"].strip()
        url = self.callback.rstrip("/") + "/" + parse.quote(self.id, safe="")
        for delay in (0, *self.RETRY_DELAYS):
            time.sleep(delay)
            try:
                with opener.open(
                    request.Request(url, json.dumps(body).encode(), headers), timeout=10
                ) as reply:
                    if reply.status < 300:
                        return True
                    cause = f"the receiver answered {reply.status} {reply.reason}"
                    if reply.status < 500 and reply.status not in (408, 429):
                        break
            except ValueError:  # Its text could hold the token.
                cause = "CALLBACK_BASE_URL or CALLBACK_TOKEN is malformed"
                break
            except (OSError, HTTPException) as failure:
                cause = str(getattr(failure, "reason", failure))
        raise OSError(f"the callback was not delivered: {cause}")


def task() -> Task:
    """The step that this process belongs to."""
    if "JOBCUBE_ARGS" not in os.environ:
        return Task(_command_line_args())
    # A variable holds at most 128 KiB, so long arguments come in numbered pieces.
    pieces = [os.environ["JOBCUBE_ARGS"]]
    while f"JOBCUBE_ARGS_{len(pieces)}" in os.environ:
        pieces.append(os.environ[f"JOBCUBE_ARGS_{len(pieces)}"])
    return Task(json.loads(os.fsencode("".join(pieces))))


def limit_threads(cpu: float) -> None:
    """Keep numeric libraries that load from now on, here or in a child, to this many cores.

    They would otherwise start a thread for each core of the node. A value that the user set stays.
    """
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, int(cpu))))


def _output_line(name: str, value: Any) -> str:
    if not isinstance(value, (str, os.PathLike)):
        return f"{name}={json.dumps(value, default=_plain)}\n"
    text = os.fspath(value)
    if "\n" in text or "\r" in text:
        raise ValueError(f"output {name} has more than one line; write a file and output its path")
    return f"{name}={text}\n"


def _plain(value: Any) -> Any:
    """Paths, and the numbers and arrays of NumPy and PyTorch."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"an output cannot hold a {type(value).__name__}")


def _resources() -> Resources:
    cpu, memory, gpu = (_quantity("TASK_RESOURCE_" + name) for name in ("CPU", "MEMORY", "GPU"))
    return Resources(
        cpu or float(os.cpu_count() or 1),
        int(memory or os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")),
        math.ceil(gpu),
    )


def _quantity(variable: str) -> float:
    """The last size in `2`, `500m`, `4G`, `4Gi`, `1(V100)` or `10G,0.5`; 0 if there is none."""
    text = re.split("[(\uff08]", os.environ.get(variable, ""))[0].split(",")[-1]
    match = re.match(r"\s*(\d*\.?\d+)\s*(?:(m)|([kKMGTP])(i?))?", text)
    if not match:
        return 0.0
    number, milli, prefix, binary = match.groups()
    power = "KMGTP".index(prefix.upper()) + 1 if prefix else 0
    return float(number) * math.pow(1024 if binary else 1000, power) / (1000 if milli else 1)


def _command_line_args() -> Values:
    import argparse

    parser = argparse.ArgumentParser(allow_abbrev=False, argument_default=argparse.SUPPRESS)
    schema = _schema()
    if schema is None:
        # With nothing to go by, every `--name` in argv is an argument, and its value is text.
        names = {word[2:].partition("=")[0] for word in sys.argv[1:] if word.startswith("--")}
        for name in names - {"", "help"}:
            parser.add_argument("--" + name, dest=name, nargs="?", const=True)
        return vars(parser.parse_known_args()[0])
    args = {}
    for name, rule in schema["properties"].items():
        kind = rule.get("type", "string")
        options: Values = {"type": {"string": str, "integer": int, "number": float}.get(str(kind), _json)}
        if kind == "boolean":
            options = {"type": boolean, "nargs": "?", "const": True}
        if "default" in rule:
            args[name] = rule["default"]
        parser.add_argument(
            "--" + name,
            dest=name,
            required=name in schema.get("required", ()) and name not in args,
            help=rule.get("description", "").replace("%", "%%"),
            **options,
        )
    args.update(vars(parser.parse_args()))
    return args


def _schema() -> Optional[Values]:
    """The JSON Schema beside the launcher, if there is one."""
    try:
        with open(os.path.join(os.path.dirname(sys.argv[0]), "schema.json"), "rb") as file:
            schema = json.load(file)
    except FileNotFoundError:
        return None
    return schema if "properties" in schema else None


def boolean(text: str) -> bool:
    """argparse shows this function's name when it refuses a value."""
    return bool(("false", "true").index(text.lower()))


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text
