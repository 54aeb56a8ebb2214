"""Decides when and where each attempt may start: `placement` judges, `queues` takes turns."""

from jobcube.scheduling.scheduler import Scheduler

__all__ = ["Scheduler"]
