"""`template build`, and the shared bases."""

import os
import secrets
import subprocess

import pytest

from tests.support import REPO, write
from tests.support.cluster import BUSYBOX, PYTHON, builder, offline_build_options


@pytest.fixture
def tag():
    program, name = builder(), f"localhost/test-{secrets.token_hex(4)}:1"
    yield name
    subprocess.run([program, "rmi", name], capture_output=True)


def buildah(*args):
    return subprocess.check_output([builder(), *map(str, args)], text=True).strip()


def template(dockerfile):
    write("job-template/mine/launcher.sh", "echo mine\n")
    write("job-template/mine/Dockerfile", dockerfile)


@pytest.mark.cluster
@pytest.mark.parametrize("base", ["cpu", "cuda"])
def test_a_shared_base_builds_on_another_image(base, tag):
    options = [
        f"--build-context=jobcube={REPO}",
        f"--build-arg=BASE_IMAGE={PYTHON}",
        *offline_build_options(),
    ]
    buildah("build", "--quiet", "--tag", tag, *options, REPO / "images" / base)
    container = buildah("from", "--pull-never", tag)
    try:
        script = "import jobcube_launcher; print(jobcube_launcher.task().world_size)"
        assert buildah("run", "--isolation=chroot", container, "python3", "-c", script) == "1"
    finally:
        buildah("rm", container)


@pytest.mark.cluster
def test_a_built_image_can_be_pushed(jobcube, tag, tmp_path):
    """There is no registry here, so this `buildah` turns a push into a copy to a folder."""
    template("ARG BASE_IMAGE=scratch\nFROM ${BASE_IMAGE}\nRUN true\nCOPY . /opt/template/\n")
    real = builder()
    write(
        "bin/buildah", f'#!/bin/sh\n[ $1 != push ] || set -- "$@" dir:{tmp_path}/pushed\nexec {real} "$@"\n'
    ).chmod(0o755)
    options = [
        "--builder",
        "buildah",
        "--tag",
        tag,
        "--base-image",
        BUSYBOX,
        "--push",
        "--",
        "--isolation=chroot",
    ]
    done = jobcube(
        "template", "build", "mine", *options, env={"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    )

    assert done.stdout == f"{tag}\n"
    assert (tmp_path / "pushed" / "manifest.json").exists()


def test_a_failed_build_is_not_pushed(jobcube, tmp_path):
    template("FROM scratch\n")
    write("bin/podman", f"#!/bin/sh\necho $1 >> {tmp_path}/calls; exit 3\n").chmod(0o755)
    done = jobcube(
        "template", "build", "mine", "-t", "localhost/a:1", "--push", env={"PATH": f"{tmp_path}/bin"}, code=1
    )

    assert "podman build failed with exit code 3" in done.stderr
    assert (tmp_path / "calls").read_text() == "build\n"


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["mine", "--builder", "podman"], "needs podman on the PATH"),
        (["mine", "--push"], "--push needs a --tag"),
        (["mine", "--base-image", "other"], "has no ARG BASE_IMAGE"),
        (["bare"], "has no Dockerfile"),
        (["mien"], "did you mean 'mine'"),
    ],
)
def test_a_build_that_cannot_work_is_refused(jobcube, tmp_path, args, cause):
    template("FROM scratch\n")
    write("job-template/bare/launcher.sh", "true\n")
    write("bin/docker", "#!/bin/sh\n").chmod(0o755)

    assert cause in jobcube("template", "build", *args, env={"PATH": f"{tmp_path}/bin"}, code=2).stderr
