"""The stand-in operator, and jobcube's reading of a job's status, against what the real operator did."""

import json

import pytest

from jobcube.backends.kubernetes import diagnosis
from tests.support import SHARED_DATA
from tests.training import stand_in

RECORDINGS = {path.stem: json.loads(path.read_text()) for path in sorted(SHARED_DATA.glob("operator/*.json"))}
# jobcube makes no name that is too long for a Service.
CASES = [name for name, case in RECORDINGS.items() if not case.get("refused") and name != "tf-long-name"]


def submitted(case):
    """As the API server stored it."""
    job, first = case["submitted"], case["pods"][0]["metadata"]
    identity = {"namespace": first["namespace"], "uid": first["ownerReferences"][0]["uid"]}
    return job | {"metadata": job["metadata"] | identity}


def essence(made):
    metadata, spec = made["metadata"], made["spec"]
    return {
        **{key: metadata[key] for key in ("name", "labels", "ownerReferences")},
        **{key: spec.get(key) for key in ("restartPolicy", "clusterIP", "selector", "ports")},
        "not_ready": spec.get("publishNotReadyAddresses"),
        "init": [(one["name"], one["resources"]) for one in spec.get("initContainers", ())],
        "containers": [
            [one.get(key) for key in ("name", "image", "command", "ports", "env")]
            for one in spec.get("containers", ())
        ],
    }


@pytest.mark.parametrize("name", CASES)
def test_the_stand_in_creates_what_the_operator_did(name):
    case = RECORDINGS[name]
    job = submitted(case)
    for make, recorded in (stand_in.pod, case["pods"]), (stand_in.service, case["services"]):
        made = [essence(make(job, *member)) for member in sorted(stand_in.members(job))]
        assert made == sorted(map(essence, recorded), key=lambda one: one["name"])


@pytest.mark.parametrize("name", CASES)
def test_the_stand_in_reports_what_the_operator_did(name):
    job, conditions, deleted = submitted(RECORDINGS[name]), [], {}
    for moment in RECORDINGS[name]["timeline"]:
        if "action" in moment:
            deleted[moment["action"].split()[1]] = "Failed"
            continue
        conditions = stand_in.advance(job, conditions, moment["pods"] | deleted)
        last = moment["status"]

    def summary(entries):
        return [(entry["type"], entry["status"], entry["reason"]) for entry in entries]

    assert summary(conditions) == summary(last["conditions"])


@pytest.mark.parametrize("name", [*CASES, "tf-long-name"])
def test_jobcube_reads_the_operators_status(name):
    case = RECORDINGS[name]
    moments = [moment for moment in case["timeline"] if "action" not in moment]
    jobs = [submitted(case) | {"status": moment["status"]} for moment in moments]
    never_finish = ("tf-bad-image", "tf-deadline", "tf-long-name")

    # The operator stamps `completionTime` by itself, apart from the conditions that jobcube reads.
    finished = ["completionTime" in (moment["status"] or {}) for moment in moments]
    assert [diagnosis.owner_has_finished(job) for job in jobs] == finished
    assert finished[-1] == (name not in never_finish)
    untouched = [moment["status"] is None for moment in moments]
    assert ["no operator" in diagnosis.owner_wait(job, None).reason for job in jobs] == untouched
