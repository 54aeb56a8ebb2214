import subprocess
import sys

import msgspec
import pytest

from jobcube.config import Config, load_config
from jobcube.errors import InvalidInput
from tests.support import write


def problems(*args):
    with pytest.raises(InvalidInput) as caught:
        load_config(*args)
    return str(caught.value).splitlines()


def test_with_no_file_the_defaults_hold_and_yaml_is_not_imported():
    assert load_config() == Config()
    code = "import sys; from jobcube.config import load_config; load_config(); print('yaml' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.skipif(sys.platform != "linux", reason="the folders are the XDG ones only on Linux")
def test_each_file_is_merged_over_the_ones_before(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path / "site"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "user"))
    monkeypatch.setenv("JOBCUBE_CONFIG", "variable.yaml")
    files = [
        "site/jobcube/config.yaml",
        "user/jobcube/config.yaml",
        "jobcube.yaml",
        "variable.yaml",
        "flag.yaml",
    ]
    for number, file in enumerate(files):
        write(
            file, {"images": {f"image-{later}": file for later in range(number, 5)}, "backend": "kubernetes"}
        )
    config = load_config("flag.yaml", backend="local")
    assert list(config.images.values()) == files
    assert config.backend == "local"


def test_sections_merge_by_key_while_lists_and_nulls_replace():
    write(
        "jobcube.yaml", "redis: redis://a\nstorage: {bucket: b}\ngpu_types: {V: {aliases: [a], memory: 16Gi}}"
    )
    config = load_config(
        write("over.yaml", "redis: null\nstorage: {secret: s}\ngpu_types: {V: {aliases: [b]}}")
    )
    assert (config.redis, config.storage.bucket, config.storage.secret) == (None, "b", "s")
    assert (config.gpu_types["V"].aliases, config.gpu_types["V"].memory) == (("b",), 16 << 30)


def test_paths_are_relative_to_the_file_that_names_them(tmp_path):
    write("my site/v100.yaml", "spec: {priorityClassName: low, hostIPC: false}")
    file = write(
        "my site/c.yaml", "template_paths: [mine]\nstop_grace: 1m\ngpu_types: {V: {overlay: v100.yaml}}"
    )
    config = load_config(file)
    assert config.template_paths == (str(tmp_path / "my site" / "mine"),)
    assert config.gpu_types["V"].overlay == {"spec": {"priorityClassName": "low", "hostIPC": False}}
    assert msgspec.json.decode(msgspec.json.encode(config), type=Config) == config


def test_the_mistakes_of_every_file_are_reported_together():
    write("jobcube.yaml", "backend: k8s\nkubernetes:\n  namspace: ml\n")
    write("more.yaml", "gpu_types:\n  V: {overlay: absent.yaml}\n  W: {memory: 16}\nredis: a\nredis: b\n")
    starts = [
        "jobcube.yaml:1: backend: expected one of local, kubernetes, not 'k8s'",
        "jobcube.yaml:3: kubernetes: unknown key 'namspace'; did you mean 'namespace'?",
        "more.yaml:2: overlay: there is no file",
        "more.yaml:3: gpu_types.W.memory:",
        "more.yaml:5: duplicate key 'redis'",
    ]
    assert [line[: len(start)] for line, start in zip(problems("more.yaml"), starts, strict=True)] == starts


def test_a_named_file_must_exist_and_a_required_key_must_be_set():
    assert problems("absent.yaml") == ["absent.yaml: cannot be read: No such file or directory"]
    assert "required key `bucket`" in problems(write("c.yaml", "storage: {secret: s}"))[0]


def test_an_image_is_rewritten_by_its_name_or_its_longest_prefix():
    images = {
        "hub.example/": "mirror.example/hub",
        "hub.example/ml/": "mirror.example/ml/",
        "hub.example/ml/old:1": "new:2",
        "python": "unused",
        "own.example/": "own.example/copies/",
    }
    pulled = {
        "hub.example/tools/a:1": "mirror.example/hub/tools/a:1",
        "hub.example/ml/b:1": "mirror.example/ml/b:1",
        "hub.example/ml/old:1": "new:2",
        "hub.example.org/c:1": "hub.example.org/c:1",
        "own.example/d:1": "own.example/copies/d:1",
        "own.example/copies/d:1": "own.example/copies/d:1",
        None: "python:3.12-slim",
    }
    config = load_config(write("settings.yaml", {"images": images}))
    assert {written: config.image_for(written) for written in pulled} == pulled
