"""Getting files to pods and back."""

import hashlib
import io
import os
import subprocess
import tarfile
from pathlib import Path

from jobcube.backends.kubernetes.archives import unpack
from jobcube.backends.kubernetes.bundles import WORKSPACE_SCRIPT
from tests.kubernetes.steps import pipeline, saved_log, workspace
from tests.support import write
from tests.support.cluster import BUSYBOX, PYTHON

NOT_ROOT = {"securityContext": {"runAsUser": 1000, "runAsGroup": 1000}}


def large_file():
    """Too large for a ConfigMap. Returns what `md5sum` prints for it."""
    Path("large").write_bytes(data := os.urandom(3_000_000))
    return f"{hashlib.md5(data).hexdigest()}  large\n".encode()


def test_a_workspace_from_seeding_to_clean(tenant, namespace, jobcube, home):
    namespace.volume.chmod(0o755)
    digest = large_file()
    write("数据 a/note.txt", "first")
    links = "ln -s out/a latest; ln -s /etc/passwd out/outside; ln -s . out/loop; ln -s ../.. up"
    Path("data").mkdir()
    steps = {
        "user": {
            "run": f"md5sum large; mkdir -p out; echo user >out/a; [ -L up ] || {{ {links}; }}",
            "pod": NOT_ROOT,
        },
        "root": {
            "run": "mkdir -p made; cat */note.txt >made/b; ls /jobcube; touch /data/own",
            "needs": ["user"],
            "volumes": [{"hostpath": os.path.abspath("data"), "path": "/data"}],
        },
        "again": {"run": "echo + >>made/b; touch made/c", "needs": ["root"], "pod": NOT_ROOT},
    }
    jobcube("run", pipeline(steps, files=["large", "数据 a"]))
    assert saved_log(home, "user") == digest
    assert saved_log(home, "root").split() == [b"attempts", b"workspace"]
    assert Path("data/own").stat().st_mode & 0o777 == 0o644

    write("数据 a/note.txt", "second")
    jobcube("resume", "last", "--refresh", "--from", "root")
    jobcube("download", "last", "-o", "copy")
    assert Path("copy/made/b").read_text() == "second+\n"
    assert Path("copy/latest").read_text() == "user\n"
    assert sorted(os.listdir("copy/out")) == ["a"]
    assert not os.path.lexists("copy/up")
    assert "outside" in jobcube("download", "last", "out/outside", "-o", "other", code=2).stderr
    assert "has no absent" in jobcube("download", "last", "absent", code=2).stderr

    folder = workspace(namespace).parent
    jobcube("clean", "last")
    assert not folder.exists()
    assert namespace.objects() == []


def test_a_helper_reaches_no_other_run_and_clean_leaves_no_folder(tenant, namespace, jobcube):
    jobcube("run", pipeline({"a": {"run": "true", "image": PYTHON}}))
    first, runs = jobcube.json("status", "last")["id"], workspace(namespace).parents[1]
    relink = f"ln -s ../../{first} other"
    status = jobcube.json("run", pipeline({"a": {"run": relink, "cache": {"paths": ["other"]}}}))
    assert "not cached: other does not exist" in str(status["steps"]["a"])

    jobcube("clean", first)
    assert os.listdir(runs) == [status["id"]]


def test_with_no_volume_files_come_and_go_through_s3(proxy, namespace, jobcube, home, minio, monkeypatch):
    bucket = minio.bucket()
    namespace.secret("s3", **minio.credentials)
    for name, value in minio.credentials.items():
        monkeypatch.setenv(name, value)
    namespace.configure(storage={"bucket": bucket, "endpoint": minio.endpoint, "secret": "s3"})
    digest = large_file()
    steps = {
        "python": {"run": "md5sum large; echo made >result; ! env | grep ^JOBCUBE_S3", "image": PYTHON},
        "busybox": {"run": "md5sum large; [ ! -e result ]", "needs": ["python"]},
    }
    path = pipeline(steps, files=["large"], workspace="none")

    jobcube("run", path)

    assert (saved_log(home, "python"), saved_log(home, "busybox")) == (digest, digest)
    assert proxy.count("-python-.*/exec") == 0
    assert minio.secret_key not in jobcube("render", path).stdout
    jobcube("download", "last", "-o", "copy")
    assert Path("copy/result").read_text() == "made\n"
    jobcube("clean", "last")
    assert minio.fs.find(bucket) == []
    assert os.listdir(namespace.volume) == []


def test_an_images_own_entry_point_gets_a_private_copy_of_the_files(tenant, jobcube, home):
    write("job-template/entry/template.yaml", {"image": BUSYBOX})
    write("job-template/entry/schema.json", "{}")
    write("note.txt", "seeded\n")
    step = {"template": "entry", "workdir": ".", "pod": {"containers": [{"args": ["cat", "note.txt"]}]}}
    jobcube("run", pipeline({"a": step}, files=["note.txt"], workspace="none"))
    assert saved_log(home, "a") == b"seeded\n"
    assert "'workspace: none'" in jobcube("download", "last", code=2).stderr


def test_a_cached_result_is_dropped_for_a_run_that_has_no_folder(tmp_path):
    entry = write("cache/entry/0", "saved").parent
    subprocess.run(["sh", WORKSPACE_SCRIPT, tmp_path / "runs" / "absent", "drop", "entry"], check=True)
    assert not entry.exists()


def test_an_archive_writes_nothing_outside_its_target(tmp_path):
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as members:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        members.addfile(link)
        for name in ("../up", str(tmp_path / "absolute"), "link/through", "./plain"):
            members.addfile(tarfile.TarInfo(name), io.BytesIO())
    archive.seek(0)

    unpack(archive, ".", tmp_path / "target")

    written = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()}
    assert written == {"target/link/through", "target/plain"}
