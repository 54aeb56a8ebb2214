"""The work that every peer is given, from the environment."""

import os
import subprocess

SHAPE = os.environ["BENCH_SHAPE"]
SIZE = int(os.environ["BENCH_SIZE"])
AT_ONCE = int(os.environ["BENCH_AT_ONCE"])
COMMAND = os.environ["BENCH_COMMAND"]


def needs(step):
    """The numbers of the steps that this one waits for."""
    return {"chain": [step - 1], "fan-out": [], "tree": [(step - 1) // 2]}[SHAPE] if step else []


def run():
    subprocess.run(COMMAND, shell=True, check=True)
