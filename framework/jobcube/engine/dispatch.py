"""Which ready instance starts next, within the run's and each step's `parallelism`."""

import heapq
from collections import Counter, defaultdict
from itertools import count

from jobcube.engine.graph import Instance

_Entry = tuple[int, int, Instance]  # Higher priority first, then in the order they became ready.


class Dispatcher:
    def __init__(self, parallelism: int) -> None:
        self.parallelism = parallelism
        self._order = count()
        self._ready: list[_Entry] = []
        self._held: defaultdict[str, list[_Entry]] = defaultdict(list)  # By their own step's limit.
        self._active: Counter[str] = Counter()
        self._total = 0

    def add(self, instance: Instance) -> None:
        heapq.heappush(self._ready, (-instance.task.priority, next(self._order), instance))

    def next(self) -> Instance | None:
        while self._ready and self._total < self.parallelism:
            entry = heapq.heappop(self._ready)
            instance = entry[2]
            if not self._step_is_full(instance):
                self.occupy(instance)
                return instance
            heapq.heappush(self._held[instance.step.name], entry)
        return None

    def occupy(self, instance: Instance) -> None:
        self._active[instance.step.name] += 1
        self._total += 1

    def vacate(self, instance: Instance) -> None:
        self._active[instance.step.name] -= 1
        self._total -= 1
        if held := self._held.get(instance.step.name):
            heapq.heappush(self._ready, heapq.heappop(held))

    def withdraw(self, *, final: bool) -> list[Instance]:
        """Take out all that waits, unless it stands under `finally` and `final` is false."""
        withdrawn = []
        for heap in (self._ready, *self._held.values()):
            withdrawn += [entry[2] for entry in heap if final or not entry[2].step.final]
            heap[:] = sorted(entry for entry in heap if not final and entry[2].step.final)
        return withdrawn

    def reason(self, instance: Instance) -> str:
        if self._step_is_full(instance):
            return f"the step's parallelism is {instance.step.parallelism}"
        return f"the run's parallelism is {self.parallelism}"

    def _step_is_full(self, instance: Instance) -> bool:
        limit = instance.step.parallelism
        return limit is not None and self._active[instance.step.name] >= limit
