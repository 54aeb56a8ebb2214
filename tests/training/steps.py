"""Training steps, and the three ways in which they run."""

import re
from collections import defaultdict
from dataclasses import dataclass

import psutil

from tests.support import write
from tests.support.cli import Cli
from tests.support.cluster import BUSYBOX, KINDS, Namespace

TORCH, TF = "pytorch_distributed_train_k8s", "tf_distributed_train_k8s"
FOREVER = "sleep 600"
OPERATOR_PODS = ("pods", "--all-namespaces", "-l", "control-plane=kubeflow-training-operator")


def step(template, command, args=None, **keys):
    size = {"cpu": 0.1, "memory": "64Mi"}
    return {
        "template": template,
        "image": BUSYBOX,
        "resources": size,
        "args": {"command": command} | (args or {}),
    } | keys


def pipeline(steps, **keys):
    return write("pipeline.yaml", {"name": "training", "parallelism": 8, "steps": steps} | keys)


@dataclass
class Way:
    name: str
    jobcube: Cli
    namespace: Namespace | None

    def run(self, steps, code=0, **keys):
        return self.jobcube.json("run", pipeline(steps, **keys), code=code)["steps"]

    def logs(self, step):
        """The lines of each replica, as `logs` shows them."""
        lines = defaultdict(list)
        for replica, line in re.findall(
            r"(?m)^(?:.*?(\w+-\d+)[^|\n]*\| )?(.+)$", self.jobcube("logs", "last", step).stdout
        ):
            lines[replica].append(line)
        return dict(lines)

    def assert_nothing_is_left(self):
        if self.namespace:
            kinds = KINDS + (",tfjobs,pytorchjobs" if self.name == "operator" else "")
            assert self.namespace.objects(kinds) == []
        assert not self.processes()

    def processes(self):
        """Those of the last run's replicas, with their variables. The test cluster's pods show here too."""
        run = self.jobcube.json("status", "last", code=None)["id"]
        everyone = psutil.process_iter(["environ", "cmdline"])
        return [one for one in everyone if (one.info["environ"] or {}).get("JOBCUBE_RUN_ID") == run]
