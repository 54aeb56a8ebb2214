import pytest

from jobcube import storage
from jobcube.config import Config
from jobcube.config.storage import CallbackSettings, StorageSettings
from jobcube.runtime.jobcube_launcher import Submission
from jobcube.workload import Attempt, Ending, Outcome, Program, SecretRef, Task, Workload
from tests.support import write

CLUSTER = Config(
    backend="kubernetes",
    storage=StorageSettings(bucket="b", secret="s3"),
    callback=CallbackSettings(url="http://service.invalid", secret="token"),
)


def task(**env):
    return Task(program=Program("t", "."), env=env)


def test_only_steps_that_ask_get_credentials():
    assert storage.connect(task(), CLUSTER) == task()
    connected = storage.connect(task(JOBCUBE_USES="storage", MINIO_BUCKET="mine"), CLUSTER)
    assert connected.env["MINIO_BUCKET"] == "mine"
    assert connected.secrets["AWS_SECRET_ACCESS_KEY"] == SecretRef("s3", "AWS_SECRET_ACCESS_KEY")
    assert "CALLBACK_TOKEN" not in connected.secrets


@pytest.mark.parametrize("configured", [True, False])
async def test_the_runners_token_goes_only_to_the_configured_receiver(receiver, monkeypatch, configured):
    monkeypatch.setenv("CALLBACK_TOKEN", "t0ken")
    config = Config(backend="kubernetes", callback=CallbackSettings(url=receiver.url, secret="token"))
    own = {} if configured else {"CALLBACK_BASE_URL": f"{receiver.url}/own"}
    connected = storage.connect(task(JOBCUBE_USES="callback", **own), config)
    workload = Workload(
        attempt=Attempt(run="r", step="s", number=1), task=connected, env=connected.env, step_dir="."
    )
    assert await storage.report(config, workload, Outcome(Ending.DISRUPTED, "evicted")) is None
    [request] = receiver.requests
    assert (request.json["status"], request.json["error"]) == ("FAILED", "evicted")
    assert ("Authorization" in request.headers) == ("CALLBACK_TOKEN" in connected.secrets) == configured

    receiver.stop()
    monkeypatch.setattr(Submission, "RETRY_DELAYS", (0,))
    assert "not delivered" in await storage.report(config, workload, Outcome(Ending.SUCCEEDED))
    receiver.start()


def test_the_default_timestamp_keeps_instances_apart():
    env = {
        "JOBCUBE_SUBMITTED_AT": "2025-05-04T10:20:30.5+00:00",
        "JOBCUBE_RUN_ID": "r",
        "JOBCUBE_STEP": "s[1]",
    }
    url = Submission(env | {"MINIO_BUCKET": "b", "JOBCUBE_USER": "u"}).url("results", "n")
    assert url == "s3://b/submissions/u/20250504102030-r-s.1_results/n"


def test_a_password_in_a_configured_url_is_refused(jobcube):
    write("jobcube.yaml", {"callback": {"url": "http://user:hunter2@service.invalid"}})
    write("p.yaml", {"name": "p", "steps": {"a": {"run": "true"}}})
    refusal = jobcube("validate", "p.yaml", code=2).stderr
    assert "callback.url" in refusal
    assert "hunter2" not in refusal


def test_a_template_can_require_packages_only_with_a_bucket():
    program = Program("mine", "", requires=("a",), requires_with_storage=("b",))
    task = Task(program=program, env={"JOBCUBE_USES": "storage"})
    assert storage.connect(task, CLUSTER).program.requires == ("a", "b")
    assert storage.connect(task, Config()).program.requires == ("a",)
