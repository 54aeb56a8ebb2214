"""Starts pipelines on the cluster and reads what they leave."""

from tests.support import wait_for, write

# A step that contains this stays running until `open_gate` is called.
GATE = "until [ -e gate ]; do sleep 0.1; done"


def pipeline(steps, **keys):
    return write("pipeline.yaml", {"name": "test", **keys, "steps": steps})


def workspace(namespace):
    return wait_for(lambda: next(namespace.volume.glob("jobcube/*/runs/*/workspace"), None), "the workspace")


def open_gate(namespace):
    (workspace(namespace) / "gate").touch()


def log_path(home, step, attempt=1):
    return next(home.glob(f"runs/*/attempts/jc-*-{step}-????????-{attempt}.main.log"), None)


def saved_log(home, step, attempt=1):
    path = log_path(home, step, attempt)
    return path.read_bytes() if path else b""


def pod_of(namespace, step):
    def find():
        pods = namespace.get("pods")
        return next(
            (pod for pod in pods if pod["metadata"].get("annotations", {}).get("jobcube.io/step") == step),
            None,
        )

    return wait_for(find, f"the pod of {step}")


def reason_of(jobcube, step, words):
    """Wait until the step's reason has these words."""

    def find():
        result = jobcube("status", "last", "--json", code=None)
        state = result.json["steps"].get(step, {}) if result.stdout else {}
        return state if words in (state.get("reason") or "") else None

    return wait_for(find, f"{step} to say '{words}'", timeout=120)


def numbers(count):
    return "".join(f"{number}\n" for number in range(1, count + 1)).encode()
