"""Follows one replica, from before its pod exists until its log and outputs are saved."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from jobcube.backends.kubernetes import diagnosis, labels
from jobcube.backends.kubernetes.api import PODS, Cut, Object, Unreachable
from jobcube.backends.kubernetes.briefs import Briefs
from jobcube.backends.kubernetes.client import Client
from jobcube.backends.kubernetes.helper import Helper
from jobcube.backends.kubernetes.logfile import LogFile
from jobcube.backends.kubernetes.logs import PodLog
from jobcube.backends.kubernetes.pods import PodBuilder
from jobcube.backends.kubernetes.report import Report, from_base64, outcome_of, parse_report
from jobcube.backends.kubernetes.watches import Events, Watches, replica_of
from jobcube.backends.kubernetes.workspace import Workspace
from jobcube.backends.record import OUTPUTS_TOO_LARGE, Record, judge
from jobcube.errors import JobcubeError
from jobcube.folders import RunFolder
from jobcube.workload import MAX_OUTPUT_BYTES, Attempt, Ending, Outcome, Replica

STOPPED = Outcome(Ending.STOPPED, "was stopped")
_SLOW_SECONDS = 1.0  # Most pods have started by then, and their run never watches warnings.
_WAITS = {
    "needs access": "making the workspace writable for its user",
    "needs files": "receiving the pipeline's files",
}


class Parts(NamedTuple):
    """What the attempts of one run share."""

    client: Client
    watches: Watches
    pods: PodBuilder
    helper: Helper
    workspace: Workspace
    briefs: Briefs


class ReplicaFollower:
    def __init__(self, parts: Parts, attempt: Attempt, replica: Replica, changed: Callable[[], None]) -> None:
        self.name = replica.name
        self.reason: str | None = None  # Why it has not started, or why it runs with no progress.
        self.started_at: float | None = None
        self.must_end: Outcome | None = None  # Set when the runner has to end it, and so the whole attempt.
        self._parts, self._attempt, self._replica, self._changed = parts, attempt, replica, changed
        self._client, self._feed = parts.client.patient(), parts.watches.feed(attempt.name)
        self._record = f"{attempt.name}.{replica.role.name}-{replica.index}"
        self._interruption: Outcome | None = None
        self._held: str | None = None
        self._report: Report | None = None
        self._log: PodLog | None = None
        self._file: LogFile | None = None

    def interrupt(self) -> None:
        """The runner is about to delete its pod. An eviction that had begun before remains the cause."""
        self._notice_disruption()
        self._interruption = self._interruption or self.must_end or STOPPED
        self._feed.wake()

    async def follow(self, adopted: bool) -> Outcome:
        """Returns once its container has ended, and all that needs the pod has been read."""
        listings = self._feed.listings
        if self._parts.briefs.lingers(self._attempt.name):
            if outcome := await self._ask_while_starting():
                return outcome
        else:
            await self._wait_for_start()
        if not (pod := self._pod) or not diagnosis.has_started(pod):
            if pod:
                unwatched = not diagnosis.has_ended(pod) and "deletionTimestamp" not in pod["metadata"]
            else:
                unwatched = not self._interruption and (adopted or listings != self._feed.listings)
                unwatched |= adopted and not self._feed.owners  # A stop must not throw its result away.
            if unwatched:
                await self._consult_record()
            vanished = None if pod else Outcome(Ending.DISRUPTED, "its Job or pod was deleted")
            return outcome_of(pod, self._report, self._interruption or vanished, self._attempt.timeout)
        self.started_at = time.time()
        self._say(None)
        now = diagnosis.state(pod)
        stated = diagnosis.seconds((now.get("running") or now["terminated"]).get("startedAt"))
        if stated and stated + 3 < self.started_at:  # Whole seconds, so of use only to an adopter.
            self.started_at = stated
        self._log = log = await self._open_log(pod)
        if not self.is_over():
            await self._wait_for_end(log)
        pod = self._pod or pod
        self._notice_disruption()
        ended = diagnosis.state(pod).get("terminated", {})
        if self._is_wrapped(pod):
            self._report = parse_report(ended.get("message", "")) or log.report
        if self._report:
            self._parts.helper.learn_from(pod)
        await log.drain(self._report)
        if not ended and self._is_wrapped(pod) and not self._report:
            with suppress(JobcubeError):
                self._report = await self._read_report()
        outcome = outcome_of(pod, self._report, self._interruption, self._attempt.timeout)
        started_at = outcome.started_at or min(self.started_at, outcome.finished_at or self.started_at)
        return replace(outcome, started_at=started_at)

    async def complete(self, outcome: Outcome) -> Outcome:
        """Fetch from the workspace what the pod no longer had. It is slow, so the group is stopped first."""
        report, log, file = self._report, self._log, self._file
        if file and not (log and log.whole):
            with suppress(OSError):
                try:
                    if file.has_gap or not self._parts.pods.volume or (log and not log.has_record):
                        raise JobcubeError("there is no copy to continue from")
                    await self._parts.workspace.finish_log(self._record, file, self._image)
                except JobcubeError:
                    file.mark_gap()
        if not report or not report.outputs_size:
            return outcome
        too_large = report.outputs_size > MAX_OUTPUT_BYTES
        outputs = None if too_large else await self._outputs(report)
        if outputs or outcome.ending is not Ending.SUCCEEDED:
            return replace(outcome, outputs=outputs or b"")
        if too_large:
            return replace(outcome, ending=Ending.FAILED, reason=OUTPUTS_TOO_LARGE)
        return replace(outcome, ending=Ending.DISRUPTED, reason="its outputs were lost with its pod")

    async def _outputs(self, report: Report) -> bytes | None:
        for copy in (from_base64(report.inline_outputs), self._log.outputs if self._log else None):
            if outputs := report.verified(copy):
                return outputs
        if self._parts.pods.volume:
            with suppress(JobcubeError):
                return report.verified(
                    await self._parts.workspace.read_record(self._record, "outputs", self._image)
                )
        return None

    @property
    def _pod(self) -> Object | None:
        return self._feed.pod(self._replica.role.name, self._replica.index)

    @property
    def _image(self) -> str | None:
        return diagnosis.own_container(self._pod)["image"] if self._pod else None

    def is_over(self) -> bool:
        pod = self._pod
        return bool(pod and (diagnosis.has_ended(pod) or pod["metadata"]["uid"] in self._feed.gone))

    def _is_wrapped(self, pod: Object) -> bool:
        return any(word.endswith("/pod.sh") for word in diagnosis.own_container(pod).get("command", ()))

    def _notice_disruption(self) -> None:
        if not self._interruption and (pod := self._pod):
            self._interruption = diagnosis.disruption(pod)
            if (
                not self._interruption
                and pod["metadata"]["uid"] in self._feed.gone
                and not diagnosis.has_ended(pod)
            ):
                self._interruption = Outcome(Ending.DISRUPTED, "its pod was deleted")

    def _ending(self) -> str | None:
        if self._interruption is STOPPED:
            return "stopping"
        return f"{self._interruption.reason}; waiting for its pod to end" if self._interruption else None

    def _say(self, reason: str | None) -> None:
        self.reason = reason
        self._changed()

    def _end_with(self, outcome: Outcome) -> None:
        self.must_end = self.must_end or outcome
        self._changed()

    async def _ask_while_starting(self) -> Outcome | None:
        """None once the kubelet has spoken first."""
        asking = asyncio.create_task(self._parts.briefs.ask(self._feed))
        starting = asyncio.create_task(self._wait_for_start())
        try:
            await asyncio.wait((asking, starting), return_when=asyncio.FIRST_COMPLETED)
            if not (asking.done() and (answer := asking.result())):
                await starting
                return None
        finally:
            asking.cancel()
            starting.cancel()
        self._report, log = answer
        file = await self._open_file()
        with suppress(OSError):
            file.append(log)
            self._file = None  # Nothing is left to fetch.
        return outcome_of(self._pod, self._report, None, self._attempt.timeout)

    async def _wait_for_start(self) -> None:
        role = self._replica.role.name
        slow_at = time.monotonic() + _SLOW_SECONDS
        grace = diagnosis.Grace(self._parts.pods.settings.start_grace)
        while not self.is_over() and not ((pod := self._pod) and diagnosis.has_started(pod)):
            self._notice_disruption()
            if pod:
                wait = diagnosis.pod_wait(pod, self._feed.warnings.get(pod["metadata"]["uid"]))
            elif self._interruption:
                return
            elif (owner := self._feed.owner(role)) and not diagnosis.owner_has_finished(owner):
                wait = diagnosis.owner_wait(owner, self._feed.warnings.get(owner["metadata"]["uid"]))
            elif await self._has_unseen_pod():
                await self._feed.changed(1)
                continue
            else:
                return
            until_refused, until_slow = grace.left(wait), max(0, slow_at - time.monotonic())
            if until_refused == 0:
                self._end_with(Outcome(Ending.REFUSED, wait.reason))
            if until_slow == 0:
                self._parts.watches.start(Events.WARNINGS)
            if self._interruption:
                self._say(self._ending())
            elif self.reason or not wait.routine or until_slow == 0:
                self._say(wait.reason)
            await self._feed.changed(min(filter(None, (until_refused, until_slow)), default=None))
        self._notice_disruption()

    async def _has_unseen_pod(self) -> bool:
        """The watch on pods may be behind the one on their owners."""
        listed = await self._client.list(PODS, labels=f"{labels.ATTEMPT}={self._attempt.name}")
        replicas = map(replica_of, filter(self._feed.is_own_pod, listed))
        return bool(self._pod) or (self._replica.role.name, self._replica.index) in replicas

    async def _wait_for_end(self, log: PodLog) -> None:
        following = asyncio.create_task(log.follow())
        following.add_done_callback(lambda _: self._feed.wake())
        alone = len(self._attempt.replicas) == 1
        try:
            while (pod := self._pod) and not self.is_over():
                if alone and log.report and log.report.is_success:
                    return
                self._notice_disruption()
                within = None if self._is_wrapped(pod) else self._enforce_timeout()
                self._say(diagnosis.lost_node(pod) or self._ending() or self._held)
                await self._feed.changed(within)
            # A pod deleted by force goes before its container, and only its open log tells when that ends.
            vanished = not diagnosis.has_ended(self._pod or {})
            await log.settle(following, self._parts.pods.config.stop_grace if vanished else 0.5)
        finally:
            following.cancel()

    def _enforce_timeout(self) -> float | None:
        """Where there is no wrapper to do it. Returns the seconds that are left."""
        if timeout := self._attempt.timeout:
            if (left := (self.started_at or 0) + timeout - time.time()) > 0:
                return left
            self._end_with(judge(Record(ending="timeout"), timeout))
        return None

    async def _open_log(self, pod: Object) -> PodLog:
        record = self._record if self._is_wrapped(pod) else None
        return PodLog(
            self._client, pod, await self._open_file(), record, bool(self._parts.pods.volume), self._on_wait
        )

    async def _open_file(self) -> LogFile:
        run = self._parts.pods.run
        path = RunFolder(run.home, run.id).log(self._attempt.name, self.name)
        self._file = await asyncio.to_thread(LogFile, path) if path.exists() else LogFile(path)
        return self._file

    async def _on_wait(self, said: str | None) -> None:
        """pod.sh has said what it is waiting for, or that it has started."""
        reason = said.removeprefix("waiting ") if said and said.startswith("waiting ") else None
        self._held = _WAITS.get(said or "", reason)
        self._feed.wake()
        if said in _WAITS and self._pod:
            try:
                await self._parts.workspace.supply(said.removeprefix("needs "), self._pod)
            except Cut, Unreachable:
                raise  # The log is opened again, and asks again.
            except JobcubeError as error:
                self._end_with(Outcome(Ending.REFUSED, f"{_WAITS[said]} failed: {error}"))

    async def _read_report(self) -> Report | None:
        if not self._parts.pods.volume:
            return None
        text = await self._parts.workspace.read_record(self._record, "report", self._image)
        return parse_report((text or b"").decode(errors="replace"))

    async def _consult_record(self) -> None:
        """No pod is left. It may have run while nobody watched, and then its record still counts."""
        if self._parts.pods.volume:
            self._say("looking in the workspace for the result of a pod that is gone")
            with suppress(JobcubeError):
                self._report = await self._read_report()
                await self._open_file()
