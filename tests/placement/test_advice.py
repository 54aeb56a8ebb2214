import pytest

from jobcube.placement.advice import right_size
from jobcube.resources import Resources
from jobcube.workload import Program, Task, Usage

GIB = 2**30


def task(**env):
    return Task(program=Program("shell", "."), resources=Resources(cpu=8, memory=16 * GIB), env=env)


@pytest.mark.parametrize(
    ("usage", "advice"),
    [
        (Usage(10 * GIB, 500), None),
        (Usage(), None),
        (Usage(GIB, 500), "used up to 1Gi of its 16Gi of memory; try resources: {memory: 1536Mi}"),
        (Usage(15 * GIB, 500), "used up to 15Gi of its 16Gi of memory; try resources: {memory: 21Gi}"),
        (Usage(10 * GIB, 100), "used 1.0 of its 8 cores on average; try resources: {cpu: 1.5}"),
    ],
)
def test_advice_is_given_only_when_far_off(usage, advice):
    assert right_size(task(), usage, 100) == advice


def test_no_resource_check_counts_by_its_presence():
    assert right_size(task(NO_RESOURCE_CHECK="false"), Usage(GIB, 1), 100) is None
