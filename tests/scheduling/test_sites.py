"""A backend that scheduling knows nothing of, such as a newer release's on a shared Redis."""

from types import SimpleNamespace

import pytest

from jobcube.backends.base import RunInfo
from jobcube.config import Config
from jobcube.errors import InvalidInput
from jobcube.resources import GpuRequest, Placement, Resources
from jobcube.scheduling import Scheduler, holders
from jobcube.scheduling.sites import Place
from jobcube.workload import Attempt, Program, Role, Task


def attempt(**size):
    return Attempt(run="r", step="a", number=1, roles=(Role("main", 1, Resources(**size)),))


async def test_it_runs_only_the_steps_that_need_no_slot(home):
    run = RunInfo(id="r", pipeline="p", user="nlp", home=home)
    scheduler = Scheduler(Config(backend="slurm"), run, SimpleNamespace(has_nodes=False))
    task = Task(program=Program("shell", "."))
    assert await scheduler.admit(attempt(cpu=2), task, print) == Placement()
    with pytest.raises(InvalidInput, match="the backend slurm has no queues"):
        await scheduler.admit(attempt(gpu=GpuRequest(1)), task, print)


async def test_its_work_never_passes_for_ended():
    ticket = holders.ticket_for(attempt(), "nlp", Place("slurm", "cluster", "partition"))
    assert await holders.has_ended(Config(), ticket) is False
