"""Gets the result of a brief step from its container, before the kubelet has noticed that it ran.

A kubelet looks at its containers once a second, and serves no log until it has. It does announce a start at
once, and lets a command in. So in a chain of brief steps, each container stays a moment to be asked.
"""

from contextlib import suppress

from msgspec.structs import replace

from jobcube.backends.kubernetes.api import ApiError, Object
from jobcube.backends.kubernetes.client import Client
from jobcube.backends.kubernetes.pods import MAIN
from jobcube.backends.kubernetes.remote import execute
from jobcube.backends.kubernetes.report import Report, from_base64, parse_report
from jobcube.backends.kubernetes.watches import Events, Feed, Watches
from jobcube.errors import JobcubeError
from jobcube.workload import Outcome, Workload

BRIEF_SECONDS = 0.5
# With more under way, the Job controller's pace is the limit, and asking would gain nothing.
_MOST_AT_ONCE = 2
_OWN = f"spec.containers{{{MAIN}}}"
# The wrapper ends with a TERM to all that is left in its container.
_ASK = 'trap "" TERM; fifo=/dev/shm/.$K8S_POD_NAME.answer; mkfifo "$fifo"; exec cat "$fifo"'


class Briefs:
    """A step is expected to be brief if the one before it was, so a run of long steps is never asked."""

    def __init__(self, client: Client, watches: Watches) -> None:
        self._client, self._watches = client, watches
        self._expected, self._allowed = False, True
        self._lingering: set[str] = set()

    def prepare(self, workload: Workload, under_way: int) -> Workload:
        attempt = workload.attempt
        plain = attempt.kind == "job" and not attempt.placement.slot  # Lingering would hold a slot.
        if not (plain and self._expected and self._allowed and under_way <= _MOST_AT_ONCE):
            return workload
        self._watches.start(Events.STARTS)
        self._lingering.add(attempt.name)
        return replace(workload, env=workload.env | {"JOBCUBE_POD_LINGER": "1"})

    def learn_from(self, attempt: str, outcome: Outcome) -> None:
        self._lingering.discard(attempt)
        started, finished = outcome.started_at, outcome.finished_at
        self._expected = bool(started and finished and finished - started < BRIEF_SECONDS)

    def lingers(self, attempt: str) -> bool:
        return attempt in self._lingering

    async def ask(self, feed: Feed) -> tuple[Report, bytes] | None:
        """The report and the whole log of a success. For anything else the kubelet's word is awaited."""
        while not ((pod := feed.pod("main", 0)) and (pod["metadata"]["uid"], _OWN) in feed.started):
            await feed.changed()
        words, _, log = (await self._answer_of(pod)).partition(b"\n")
        report = parse_report(words.decode(errors="replace"))
        if not (report and report.is_success and report.size == len(log)):
            return None
        return None if report.verified(from_base64(report.inline_outputs)) is None else (report, log)

    async def _answer_of(self, pod: Object) -> bytes:
        answer = bytearray()
        with suppress(JobcubeError):
            try:
                await execute(self._client, pod, ["sh", "-c", _ASK], answer.extend)
            except ApiError:
                self._allowed = False
        return bytes(answer)
