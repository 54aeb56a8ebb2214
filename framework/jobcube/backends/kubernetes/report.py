"""What pod.sh reports about a finished replica, and the outcome that follows from it."""

import base64
import binascii
import hashlib

from msgspec import Struct
from msgspec.structs import replace

from jobcube.backends.kubernetes import diagnosis
from jobcube.backends.kubernetes.api import Object
from jobcube.backends.record import Record, describe_exit, judge, parse_record
from jobcube.workload import Ending, Outcome, Usage


class Report(Struct, frozen=True):
    record: Record
    lines: int  # This and `size` measure the log.
    size: int
    outputs_size: int
    outputs_md5: str
    inline_outputs: str  # In base64, when they are small.
    oom_kills: int | None  # None where the container cannot see its cgroup.
    usage: Usage
    started_at: float | None
    finished_at: float | None

    @property
    def is_success(self) -> bool:
        """Beyond doubt: nothing that the kubelet may say of the container can change it."""
        return self.oom_kills == 0 and judge(self.record, None).ending is Ending.SUCCEEDED

    def verified(self, outputs: bytes | None) -> bytes | None:
        """The outputs, if these are they."""
        if not self.outputs_size:
            return b""
        digest = hashlib.md5(outputs or b"", usedforsecurity=False).hexdigest()
        return outputs if digest == self.outputs_md5 else None


def from_base64(text: str | bytes) -> bytes | None:
    try:
        return base64.b64decode(text)
    except binascii.Error, ValueError:
        return None


def parse_report(text: str) -> Report | None:
    """None when the wrapper did not live to write one."""
    words = dict(word.partition("=")[::2] for word in text.split())
    numbers = {key: int(value) for key, value in words.items() if value.isdecimal()}
    record = parse_record(text)
    if not record.ending or "bytes" not in numbers:
        return None
    return Report(
        record=record,
        lines=numbers.get("lines", 0),
        size=numbers["bytes"],
        outputs_size=numbers.get("outputs", 0),
        outputs_md5=words.get("md5", ""),
        inline_outputs=words.get("inline", ""),
        oom_kills=numbers.get("oom_kill"),
        usage=Usage(numbers.get("memory"), numbers.get("usage_usec", 0) / 1e6 or None),
        started_at=diagnosis.seconds(f"{words.get('started')}Z"),
        finished_at=diagnosis.seconds(f"{words.get('finished')}Z"),
    )


def outcome_of(
    pod: Object | None, report: Report | None, interruption: Outcome | None, timeout: float | None
) -> Outcome:
    """`interruption` is what began to end the pod from outside. A command that had already ended wins."""
    ended = diagnosis.state(pod).get("terminated", {}) if pod else {}
    code = ended.get("exitCode")
    if interruption and not (report and report.record.ending != "term"):
        outcome = replace(interruption, exit_code=interruption.exit_code or code)
    elif refusal := pod and diagnosis.failed_start(pod):
        outcome = refusal
    elif ended.get("reason") == "OOMKilled" or (report and report.oom_kills):
        # Under cgroup v1 only one process dies, and a shell may carry on to exit 0 without its work.
        outcome = Outcome(Ending.FAILED, diagnosis.out_of_memory(pod), code or 137)
    elif report:
        outcome = judge(report.record, timeout)
    elif code == 0:
        outcome = Outcome(Ending.SUCCEEDED, exit_code=0)
    elif code is None or ended.get("reason") in ("ContainerStatusUnknown", "Unknown"):
        outcome = Outcome(Ending.DISRUPTED, "its pod ended without a result")
    else:
        outcome = Outcome(Ending.FAILED, describe_exit(code), code)
    return replace(
        outcome,
        usage=report.usage if report else Usage(),
        started_at=report.started_at if report else None,
        finished_at=(report and report.finished_at) or diagnosis.seconds(ended.get("finishedAt")),
    )
