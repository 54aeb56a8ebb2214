"""Kubeflow Pipelines' local runner, in its quickest mode: processes in this environment."""

import work
from kfp import dsl, local

local.init(runner=local.SubprocessRunner(use_venv=False))


@dsl.component(base_image="python:3.12-slim", install_kfp_package=False)
def shell(command: str):
    import subprocess

    subprocess.run(command, shell=True, check=True)


@dsl.pipeline
def main():
    steps = []
    for number in range(work.SIZE):
        steps.append(shell(command=work.COMMAND).after(*(steps[other] for other in work.needs(number))))


main()
