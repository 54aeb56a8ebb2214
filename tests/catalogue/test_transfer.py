import hashlib
import os
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import s3fs

from tests.support import wait_for, write

TREE = {"a.txt": b"a", "empty": b"", "sub/名 [1].bin": b"\0\xff"}
SHA256_OF_A = "sha256:" + hashlib.sha256(b"a").hexdigest()


@pytest.fixture
def website(tmp_path):
    """Serves the test's folder. /cut breaks off, and /stall stops sending."""
    finished = threading.Event()

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.path not in ("/cut", "/stall"):
                return super().do_GET()
            self.send_response(200)
            self.send_header("Content-Length", "1000")
            self.end_headers()
            self.wfile.write(b"half")
            if self.path == "/stall":
                finished.wait()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        finished.set()
        server.shutdown()


def step(source, destination, **args):
    return {"template": "transfer", "args": {"source": str(source), "destination": str(destination), **args}}


def run(jobcube, steps, code=0):
    write("p.yaml", {"name": "p", "steps": steps})
    return jobcube("run", "p.yaml", "--json", code=code).json["steps"]


def signed_for_put(minio, path):
    keys = {"key": minio.access_key, "secret": minio.secret_key}
    s3 = s3fs.S3FileSystem(**keys, endpoint_url=minio.endpoint, config_kwargs={"signature_version": "s3v4"})
    return s3.url(path, client_method="put_object")


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_files_arrive_whole_in_every_direction(jobcube, minio, bucket, website, tmp_path):
    tree = TREE | {"large": os.urandom(33 * 2**20)}  # Three parts.
    for name, data in tree.items():
        write(f"data/{name}", "").write_bytes(data)
    minio.fs.pipe_file(f"{bucket}/copy/marker/", b"")
    out = tmp_path / "out"
    steps = run(
        jobcube,
        {
            "up": step(tmp_path / "data", "storage://up", checksum="sha256"),
            "across": step("{{ steps.up.outputs.path }}", f"s3://{bucket}/copy", checksum="sha256"),
            "down": step("{{ steps.across.outputs.path }}", out / "tree", checksum="sha256"),
            "web": step(f"{website}/data/sub/名 [1].bin?v=1", "got/"),
            "web-to-s3": step(f"{website}/data/a.txt", "storage://web/", checksum=SHA256_OF_A),
            "to-web": step(tmp_path / "data/a.txt", signed_for_put(minio, f"{bucket}/web/put")),
            "pattern": step(tmp_path / "data/*.txt", out / "texts"),
        },
    )
    assert contents(out / "tree") == tree
    assert contents(out / "texts") == {"a.txt": b"a"}
    assert minio.fs.cat(f"{bucket}/web/a.txt") == minio.fs.cat(f"{bucket}/web/put") == b"a"
    assert steps["web"]["outputs"] == {"path": "got/名 [1].bin", "files": 1, "bytes": 2}
    assert (steps["up"]["outputs"]["files"], steps["up"]["outputs"]["bytes"]) == (4, 33 * 2**20 + 3)
    assert len({steps[name]["outputs"]["checksum"] for name in ("up", "across", "down")}) == 1


def test_a_broken_transfer_leaves_what_was_there(jobcube, minio, bucket, website, tmp_path):
    kept, other = write("out/kept", "old"), write("b.txt", "b")
    minio.fs.pipe_file(f"{bucket}/kept", b"old")
    cases = {
        "cut": (step(f"{website}/cut", kept), "not completed"),
        "cut-to-s3": (step(f"{website}/cut", "storage://kept"), "cannot copy"),
        "wrong": (step(f"{website}/b.txt", kept, checksum=SHA256_OF_A), "checksum is 3e23e816"),
        "wrong-to-s3": (step(other, "storage://kept", checksum=SHA256_OF_A), "checksum is 3e23e816"),
        "absent": (step("storage://absent", kept), f"s3://{bucket}/absent does not exist"),
        "signed": (step(f"{website}/absent?signature=private", kept), "/absent to"),
    }
    steps = run(jobcube, {name: case[0] for name, case in cases.items()}, code=1)
    for name, (_, cause) in cases.items():
        assert cause in steps[name]["reason"]
    assert "private" not in steps["signed"]["reason"]
    assert contents(kept.parent) == {"kept": b"old"}
    assert minio.fs.cat(minio.fs.find(bucket)) == {f"{bucket}/kept": b"old"}


def test_a_cancelled_transfer_cleans_up(jobcube, website, tmp_path):
    write("p.yaml", {"name": "p", "steps": {"stall": step(f"{website}/stall", tmp_path / "out/file")}})
    runner = jobcube.start("run", "p.yaml")
    [partial] = wait_for(lambda: list(Path("out").glob("*")), "the download to begin")
    assert partial.name != "file"
    jobcube("cancel", "last")
    assert runner.wait() == 1
    assert os.listdir("out") == []
