"""Hera runs nothing itself: it checks a workflow while it builds the manifest."""

import work
from hera.workflows import DAG, Container, Task, Workflow

with Workflow(name="bench", entrypoint="main") as workflow:
    shell = Container(name="shell", image="busybox:1", command=["sh", "-c", work.COMMAND])
    with DAG(name="main"):
        for step in range(work.SIZE):
            Task(name=f"s{step}", template=shell, dependencies=[f"s{other}" for other in work.needs(step)])

assert len(workflow.to_dict()["spec"]["templates"][-1]["dag"]["tasks"]) == work.SIZE
