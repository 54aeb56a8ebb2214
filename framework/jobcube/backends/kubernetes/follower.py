"""Follows the replicas of one attempt to a verdict, and stops those that outlast it."""

import asyncio
import time
from collections.abc import Coroutine, Iterable, Sequence
from contextlib import suppress
from typing import Any

from jobcube.backends import group
from jobcube.backends.base import Observer
from jobcube.backends.kubernetes import cleanup, labels
from jobcube.backends.kubernetes.api import JOBS, PODS, ApiError, Object, Resource, resource_of
from jobcube.backends.kubernetes.replicas import STOPPED, Parts, ReplicaFollower
from jobcube.workload import Attempt, Ending, Outcome

# After success, replicas that do not decide get this long from the last start to end by themselves.
_BYSTANDER_SECONDS = 5
_STALL_SECONDS = 30  # By then a watch that stalled has been opened again.
_READING_SECONDS = 5  # For the logs of pods that have ended, before the deletion that stops the rest.


class Follower:
    def __init__(self, parts: Parts, attempt: Attempt, observer: Observer) -> None:
        self.stopping = False
        self._parts, self._attempt, self._observer = parts, attempt, observer
        self._client, self._feed = parts.client.patient(), parts.watches.feed(attempt.name)
        self._woken = asyncio.Event()
        self._replicas = [ReplicaFollower(parts, attempt, each, self._woken.set) for each in attempt.replicas]
        self._peers_released = len(self._replicas) == 1
        self._shown: tuple[bool, str | None] | None = None

    def stop(self) -> None:
        self.stopping = True
        self._woken.set()
        self._feed.wake()

    def expect(self, owners: Iterable[Object]) -> None:
        """Take note of objects that exist, which the watch may not have reported yet."""
        for owner in owners:
            self._feed.owners.setdefault(owner["metadata"]["uid"], owner)

    def show(self, reason: str | None = None) -> None:
        """Tell the observer the most pressing reason of any replica."""
        waiting = [replica for replica in self._replicas if not replica.started_at]
        if not reason and (
            replica := next((each for each in waiting or self._replicas if each.reason), None)
        ):
            reason = f"{replica.name}: {replica.reason}" if len(self._replicas) > 1 else replica.reason
        reason = self._client.connection.outage or reason
        if self._shown != (shown := (bool(waiting), reason)):
            self._shown = shown
            if not waiting:
                self._observer.running(reason)
            elif reason:
                self._observer.pending(reason)

    async def watch(self, resources: Sequence[Resource]) -> None:
        """Watches start before anything is created, so that no short-lived pod is missed."""
        listings = [self._parts.watches.start(resource) for resource in resources]
        if not all(listing.done() for listing in listings):
            await self.while_showing(asyncio.wait(listings))
        for resource in resources:
            await self._parts.watches.ready(resource)

    async def while_showing[T](self, work: Coroutine[Any, Any, T]) -> T:
        """Do work that comes before `follow`, with any outage that holds it up as the step's reason."""

        async def show_outages() -> None:
            while True:
                if self._client.connection.outage:
                    self.show()
                await self._feed.changed()

        showing = asyncio.create_task(show_outages())
        try:
            return await work
        finally:
            showing.cancel()

    async def follow(self, adopted: bool = False) -> Outcome:
        tasks = {replica: asyncio.create_task(replica.follow(adopted)) for replica in self._replicas}
        for task in tasks.values():
            task.add_done_callback(lambda _: self._woken.set())
        checking = asyncio.create_task(self._check_owners())
        try:
            await self._until_decided(tasks)
            if reading := [task for replica, task in tasks.items() if replica.is_over() and not task.done()]:
                await asyncio.wait(reading, timeout=_READING_SECONDS)
            if self.stopping and len(self._feed.pods) < len(self._replicas):
                await self._catch_up()
            if not all(task.done() for task in tasks.values()):
                for replica in self._replicas:
                    replica.interrupt()
                await self._end_pods(tasks.values())
            outcomes = await asyncio.gather(
                *(replica.complete(task.result()) for replica, task in tasks.items())
            )
        finally:
            for each in (checking, *tasks.values()):
                each.cancel()
        # Kubelets report up to a second apart, so only now is it known which replica failed first.
        ended = {
            replica.name: outcome
            for replica, outcome in zip(self._replicas, outcomes, strict=True)
            if outcome.ending is not Ending.STOPPED
        }
        return group.verdict(self._attempt, ended) or STOPPED

    async def _until_decided(self, tasks: dict[ReplicaFollower, asyncio.Task[Outcome]]) -> None:
        while not self.stopping and not any(replica.must_end for replica in self._replicas):
            self._woken.clear()
            ended = {replica.name: task.result() for replica, task in tasks.items() if task.done()}
            if ended and not self._peers_released and all(replica.started_at for replica in self._replicas):
                await self._release_peers()
            within = None
            if verdict := group.verdict(self._attempt, ended):
                last_start = max(replica.started_at or 0 for replica in self._replicas)
                within = last_start + _BYSTANDER_SECONDS - time.time()
                if len(ended) == len(tasks) or verdict.ending is not Ending.SUCCEEDED or within <= 0:
                    return
            self.show()
            with suppress(TimeoutError):
                async with asyncio.timeout(within):
                    await self._woken.wait()

    async def _catch_up(self) -> None:
        """A stalled watch may hide a pod that has already run, whose result would go with it."""
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(_STALL_SECONDS):
                pods = await self._client.list(PODS, labels=f"{labels.ATTEMPT}={self._attempt.name}")
                while any(pod["metadata"]["uid"] not in self._feed.pods for pod in pods):
                    await self._feed.changed()

    async def _end_pods(self, tasks: Iterable[asyncio.Task[Outcome]]) -> None:
        async def delete() -> None:
            await cleanup.delete(self._client, await cleanup.objects_of(self._client, self._attempt))
            await asyncio.gather(*(cleanup.delete_pod(self._client, pod) for pod in self._feed.live_pods()))

        deleting = asyncio.create_task(delete())
        deleting.add_done_callback(lambda _: self._woken.set())
        try:
            while not deleting.done() or (
                deleting.result() is None and not all(task.done() for task in tasks)
            ):
                self._woken.clear()
                self.show()
                await self._woken.wait()
        finally:
            deleting.cancel()

    async def _check_owners(self) -> None:
        """An owner that was made and deleted while its watch was down is never reported at all."""
        checked = self._feed.listings
        while True:
            await self._feed.changed()
            self._woken.set()  # An outage may have begun or ended.
            if checked == self._feed.listings:
                continue
            checked = self._feed.listings
            for uid, owner in list(self._feed.owners.items()):
                if not self._parts.watches.has_seen(uid) and uid not in self._feed.gone:
                    resource = resource_of(owner) if "kind" in owner else JOBS
                    if not await self._client.get(resource, owner["metadata"]["name"]):
                        self._feed.gone.add(uid)
                        self._feed.wake()

    async def _release_peers(self) -> None:
        from jobcube.backends.kubernetes import training

        self._peers_released = True
        with suppress(ApiError):  # An earlier runner has done it.
            await training.release_peers(self._client, self._parts.pods, self._attempt)
