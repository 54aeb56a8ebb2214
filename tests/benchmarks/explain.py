"""`gpu explain` on 1,000 HAMi nodes and 20,000 pods, against a process that only parses that snapshot."""

import json
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.racing import Race, timed
from tests.placement.builders import container, hami_node, pod, running, snapshot
from tests.support.cli import JOBCUBE

# What the API server adds to every pod, and a snapshot therefore holds.
DEFAULTS = {
    "dnsPolicy": "ClusterFirst",
    "restartPolicy": "Always",
    "schedulerName": "hami-scheduler",
    "serviceAccountName": "default",
    "tolerations": [
        {
            "key": f"node.kubernetes.io/{key}",
            "operator": "Exists",
            "effect": "NoExecute",
            "tolerationSeconds": 300,
        }
        for key in ("not-ready", "unreachable")
    ],
}


def items():
    for number in range(1000):
        name = f"node-{number}"
        yield hami_node(name, *["NVIDIA A40"] * 8, memory=46068)
        for index in range(20):
            memory = 1000 + (number * 20 + index) % 9000
            main = container(gpu=1, gpumem=memory, cpu="250m", memory="1Gi")
            yield running(name, main, allocated=f"{name}-{index % 8},NVIDIA,{memory},10:;", **DEFAULTS)


def races():
    with tempfile.TemporaryDirectory() as folder:
        cluster, manifest = Path(folder, "cluster.json"), Path(folder, "pod.json")
        cluster.write_bytes(snapshot(*items()))
        manifest.write_text(json.dumps(pod(container(gpu=2, gpumem=3000, cpu=1))))
        parse = "import json, sys; json.load(open(sys.argv[1]))"
        runners = {
            "jobcube": lambda work: timed(JOBCUBE, "gpu", "explain", manifest, "--snapshot", cluster),
            "json.load": lambda work: timed(sys.executable, "-c", parse, cluster),
        }
        yield Race("gpu explain, 1,000 nodes", None, runners, {"json.load": 0.5})
