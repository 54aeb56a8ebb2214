import os
import subprocess

import pytest

from jobcube.errors import JobcubeError
from tests.support import write


def listing(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir())


async def test_a_cache_entry_is_a_copy_that_moves_between_workspaces(local):
    data = write(local.workspace / "data/a 文.txt", "saved").parent
    (data / "latest").symlink_to(data / "a 文.txt")
    os.mkfifo(data / "pipe")
    await local.backend.files.save_cache("entry", ["data/"], None)
    (data / "a 文.txt").write_text("changed")

    other = type(local)(local.home)
    write(other.workspace / "data/stale", "")
    for _ in range(2):
        assert await other.backend.files.restore_cache("entry", ["data/"], None)
        assert listing(other.workspace) == ["data/a 文.txt", "data/latest"]
        assert (other.workspace / "data/latest").read_text() == "saved"
        (other.workspace / "data/latest").write_text("changed again")

    await other.backend.files.drop_cache(["entry", "never saved"], None)
    assert not await other.backend.files.restore_cache("entry", ["data/"], None)


async def test_the_cache_never_reaches_outside_the_workspace(local):
    precious = write("datasets/raw/a", "precious")
    write(local.workspace / "data/raw/a", "saved")
    await local.backend.files.save_cache("entry", ["data/raw"], None)
    other = type(local)(local.home)
    (other.workspace / "data").symlink_to(precious.parent.parent)
    assert not await other.backend.files.restore_cache("entry", ["data/raw"], None)
    assert precious.read_text() == "precious"
    for path, mistake in (
        ("data/raw", "leads outside"),
        (".", "leads outside"),
        ("gone", "gone does not exist"),
    ):
        with pytest.raises(JobcubeError, match=mistake):
            await other.backend.files.save_cache("other", [path], None)
    assert os.listdir(local.home / "cache") == ["entry"]


async def test_download_follows_only_links_that_stay_inside(local, tmp_path):
    model = write(local.workspace / "models/1.bin", "weights")
    (local.workspace / "out").mkdir()
    for name, target in {
        "best": model,
        "outside": write("private", "x"),
        "loop": ".",
        "broken": "gone",
    }.items():
        (local.workspace / "out" / name).symlink_to(target)
    await local.backend.files.download("out", tmp_path / "got", None)
    assert listing(tmp_path / "got") == ["out/best"]
    assert (tmp_path / "got/out/best").read_text() == "weights"
    for path, mistake in (("out/outside", "outside"), ("../attempts", "outside"), ("gone", "has no gone")):
        with pytest.raises(JobcubeError, match=mistake):
            await local.backend.files.download(path, tmp_path / "got", None)


async def test_seeding_again_replaces_links_and_deleting_opens_read_only_folders(local):
    precious = write("precious", "mine")
    (local.workspace / "train.py").symlink_to(precious)
    write(local.workspace / "kept/checkpoint", "").parent.chmod(0o500)
    backend = local.new_runner(files=write("files/train.py", "new").parent)
    await backend.files.seed(None)
    assert listing(local.workspace) == ["kept/checkpoint", "train.py"]
    assert ((local.workspace / "train.py").read_text(), precious.read_text()) == ("new", "mine")
    await backend.files.delete(None)
    assert not local.workspace.exists()


def test_a_download_that_may_not_read_a_file_says_so(jobcube):
    jobcube("template", "run", "shell", "--command", "mkdir out; touch out/model; chmod 444 out")
    as_owner = [] if os.geteuid() else ["setpriv", "--bounding-set", "-dac_override,-dac_read_search"]
    done = subprocess.run([*as_owner, "jobcube", "download", "last", "out"], capture_output=True, text=True)
    assert (done.returncode, "Permission denied" in done.stderr) == (1, True), done.stderr
