import io
import re
import signal
import tarfile

import httpx
import pytest

from jobcube.workload import PLACEHOLDER
from tests.server.harness import held
from tests.support import wait_for

TRUE = {"steps": {"a": {"run": "true"}}}


def test_every_call_but_the_health_check_needs_a_token(server):
    assert server.url.startswith("http://127.0.0.1:")
    document = server.admin.get(f"{server.url}/openapi.json").json()
    calls = [(method, path) for path, methods in document["paths"].items() for method in methods]
    assert len(calls) > 30
    with httpx.Client(base_url=server.url) as stranger:
        for method, path in [*calls, ("get", "/"), ("get", "/openapi.json"), ("get", "/docs")]:
            for headers in ({}, {"Authorization": "Bearer jc_guess"}, {"Cookie": "jobcube_session=guess"}):
                status = stranger.request(method, re.sub("{.*?}", "x", path), headers=headers).status_code
                assert status == (200 if path == "/healthz" else 401), path
    user = server.user("plain")
    for method, path in calls:
        if "/admin/" in path:
            assert user.request(method, server.url + re.sub("{.*?}", "x", path)).status_code == 403, path


def test_tokens_are_stored_hashed_and_revoking_one_ends_its_session(server, jobcube):
    token = jobcube("token", "create", "vision", env=server.env).stdout.removesuffix("\n")
    client = server.client(token)
    signed_in = client.post("/session")
    assert {"httponly", "samesite=strict"} <= set(signed_in.headers["set-cookie"].lower().split("; "))
    cookie = signed_in.cookies["jobcube_session"]
    stored = b"".join(path.read_bytes() for path in server.home.glob("jobcube.db*"))
    assert b"vision" in stored
    assert token.encode() not in stored
    assert cookie.encode() not in stored

    with httpx.Client(base_url=client.base_url, cookies={"jobcube_session": cookie}) as browser:
        assert browser.get("/session").json()["user"] == "vision"
        assert browser.post("/runs/none/cancel").status_code == 403
        assert browser.post("/runs/none/cancel", headers={"X-CSRF-Token": "guess"}).status_code == 403
        csrf = {"X-CSRF-Token": signed_in.json()["csrf"]}
        assert browser.post("/runs/none/cancel", headers=csrf).status_code == 404

        [listed] = [
            each for each in jobcube.json("token", "list", env=server.admin.env) if each["user"] == "vision"
        ]
        jobcube("token", "revoke", listed["id"], env=server.admin.env)
        assert browser.get("/session").status_code == client.get("/session").status_code == 401


def test_a_user_reaches_only_their_own_runs(server):
    run = server.admin.submit({"steps": {"a": {"run": "echo private | tee file"}}})
    server.admin.wait_for(run, "succeeded")
    other = server.user("other")
    assert other.ok("GET", "/runs")["runs"] == other.ok("GET", "/runs?user=admin")["runs"] == []
    reads = ("", "/attempts", "/events", "/log?step=a", "/files", "/file?path=file", "/archive")
    for path in reads:
        assert server.admin.get(f"/runs/{run}{path}").status_code == 200
        for name in (run, run[:3], "last"):
            assert other.get(f"/runs/{name}{path}").status_code == 404
    for method, path in (("POST", "/cancel"), ("POST", "/resume"), ("DELETE", "")):
        assert other.request(method, f"/runs/{run}{path}").status_code == 404


def test_only_administrators_run_on_the_servers_machine(server, tmp_path):
    pipeline = {"schedule": "* * * * *", "steps": {"a": {"run": f"touch {tmp_path}/ran"}}}
    for path in ("/runs", "/schedules"):
        refused = server.user("outsider").offer(pipeline, path=path, backend="local")
        assert refused.status_code == 403
        assert "only administrators" in refused.json()["error"]
    run = server.user("demoted", admin=True).submit({"steps": {"a": {"run": "false"}}})
    server.admin.wait_for(run, "failed")
    assert server.user("demoted").post(f"/runs/{run}/resume").status_code == 403
    assert not (tmp_path / "ran").exists()


def archive_of(name, kind=tarfile.REGTYPE, size=0):
    member = tarfile.TarInfo(name)
    member.type, member.linkname, member.size = kind, "../key", size
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(bytes(size)))
    return packed.getvalue()


@pytest.mark.parametrize(
    ("part", "status", "words"),
    [
        (("files", ("../../escaped", b"x")), 422, "not a relative path"),
        (("archive", ("a", archive_of("a/../../../escaped"))), 422, "not a relative path"),
        (("archive", ("a", archive_of("link", tarfile.SYMTYPE))), 422, "neither a file nor a folder"),
        (("archive", ("a", archive_of("link", tarfile.LNKTYPE))), 422, "neither a file nor a folder"),
        (("archive", ("a", archive_of("x", tarfile.GNUTYPE_LONGNAME, 10**6))), 422, "header is too large"),
        (("archive", ("a", b"not a tar")), 422, "not a whole tar"),
        (("archive", ("a", archive_of("zeros", size=3 * 2**20))), 413, "over this server's limit"),
        (("files", ("large", bytes(3 * 2**20))), 413, "over this server's limit"),
    ],
)
def test_an_upload_stays_in_its_folder_and_its_limit(server, part, status, words):
    response = server.admin.post("/runs", files=[part], data={"pipeline": "steps: {a: {run: 'true'}}"})
    assert response.status_code == status
    assert words in response.json()["error"]
    assert not list(server.home.rglob("escaped"))
    assert not list((server.home / "server" / "scratch").iterdir())


def test_a_pipeline_needs_a_file_name(server):
    refused = server.admin.post("/runs", files={"pipeline": (".", b"steps: {a: {run: 'true'}}")})
    assert refused.status_code == 422


def test_a_body_of_unstated_length_is_limited_too(server):
    head = b'--x\r\nContent-Disposition: form-data; name="files"; filename="a"\r\n\r\n'
    headers = {"Content-Type": "multipart/form-data; boundary=x"}
    assert (
        server.admin.post("/runs", content=iter([head, bytes(3 * 2**20)]), headers=headers).status_code == 413
    )


def test_a_pipeline_names_nothing_on_the_server(server):
    (server.home.parent / "job-template" / "nearby").mkdir(parents=True)
    (server.home.parent / "job-template" / "nearby" / "launcher.sh").write_text("true")
    for pipeline in (
        TRUE | {"files": ["../../../key"]},
        TRUE | {"files": ["*/../../../../key"]},
        TRUE | {"files": [str(server.config_file)]},
        TRUE | {"params": {"a": {"type": "string", "$ref": server.config_file.as_uri()}}},
        {"steps": {"a": {"template": "nearby"}}},
        {"steps": {"a": {"template": "../../../../../job-template/nearby"}}},
    ):
        refused = server.admin.offer(pipeline, {"folder/file": b""})
        assert refused.status_code == 422, pipeline
        assert [problem["file"] for problem in refused.json()["problems"]] == ["job.yaml"]


def test_files_never_lead_out_or_run_as_script(server):
    script = f"""
        ln -s {server.config_file} out; ln -s {server.home} outer; mkdir d; echo 1 > d/inner; ln -s d/inner in
        echo '<script>1</script>' | tee page.html code.js
    """
    client = server.admin
    client.wait_for(run := client.submit({"steps": {"a": {"run": script}}}), "succeeded")
    listing = {each["name"]: (each["kind"], each["size"]) for each in client.ok("GET", f"/runs/{run}/files")}
    assert listing.items() >= {"d": ("folder", None), "out": ("link", None), "code.js": ("file", 19)}.items()
    for call in ("file", "files", "archive"):
        for path in ("out", "outer", "outer/jobcube.db", "../owner.lock", str(server.config_file)):
            assert client.get(f"/runs/{run}/{call}", params={"path": path}).status_code in (404, 422)
    with tarfile.open(fileobj=io.BytesIO(client.get(f"/runs/{run}/archive").content)) as archive:
        assert {"out", "outer"}.isdisjoint(archive.getnames())
        assert archive.extractfile("in").read() == b"1\n"

    for call, media in (
        ("file?path=page.html&inline=true", "text/html"),
        ("file?path=code.js&inline=true", "text/plain"),
        ("file?path=page.html", "application/octet-stream"),
        ("log?step=a", "text/plain"),
    ):
        response = client.get(f"/runs/{run}/{call}")
        assert response.text == "<script>1</script>\n"
        assert response.headers["content-type"].startswith(media)
        assert response.headers["content-security-policy"].startswith("sandbox; default-src 'none'")
        assert response.headers["x-content-type-options"] == "nosniff"


def test_a_callback_needs_its_own_attempts_token(new_server, tmp_path):
    server = new_server()
    script = (
        f'echo "$CALLBACK_TOKEN"; echo "$CALLBACK_TOKEN" > {tmp_path}/new; mv {tmp_path}/new {tmp_path}/token'
    )
    step = {"run": f"{script}; {held(tmp_path / 'go', 'exit 1')}", "env": {"JOBCUBE_USES": "callback"}}
    run, other = server.admin.submit({"steps": {"a": step}}), server.admin.submit(TRUE)
    wait_for((tmp_path / "token").exists)
    token = (tmp_path / "token").read_text().strip()
    server.stop(signal.SIGKILL)
    server.start()

    def post(token, to=run):
        body = {"submissionId": to, "status": "COMPLETED", "resultPath": "s3://bucket/result"}
        return server.client(token).post(f"/callback/{to}", json=body).status_code

    assert post(server.admin.token) == post(token[:-1]) == post(f"x{token}") == 401
    assert post(token, other) == 403
    assert server.client(token).get("/runs").status_code == 401
    assert post(token) == 200
    assert (
        server.admin.ok("GET", f"/runs/{run}/attempts")[0]["callback"]["resultPath"] == "s3://bucket/result"
    )

    (tmp_path / "go").touch()
    server.admin.wait_for(run, "failed")
    assert post(token) == 409
    assert server.admin.ok("GET", f"/runs/{run}/attempts")[0]["callback"]["status"] == "FAILED"
    files = [path for path in server.home.rglob("*") if path.is_file()]
    assert not [path for path in files if token.encode() in path.read_bytes()]


def test_only_configured_hosts_are_contacted(new_server, receiver):
    server = new_server()
    step = {"run": "true", "env": {"JOBCUBE_USES": "callback", "CALLBACK_BASE_URL": receiver.url}}
    scheduled = TRUE | {"schedule": {"cron": "@yearly", "webhook": receiver.url}}
    assert "allowed_hosts" in server.admin.offer({"steps": {"a": step}}).json()["error"]
    assert "allowed_hosts" in server.admin.offer(scheduled, path="/schedules").json()["error"]
    disguised = step | {"env": step["env"] | {"CALLBACK_BASE_URL": f"{receiver.url}/#{PLACEHOLDER}x>"}}
    assert "allowed_hosts" in server.admin.offer({"steps": {"a": disguised}}).json()["error"]
    late = {
        "find": {"run": f'echo url={receiver.url} >> "$JOBCUBE_OUTPUTS"'},
        "a": step | {"env": step["env"] | {"CALLBACK_BASE_URL": "{{ steps.find.outputs.url }}"}},
    }
    report = server.admin.wait_for(server.admin.submit({"steps": late}), "failed")
    assert "allowed_hosts" in report["steps"]["a"]["reason"]
    assert not receiver.requests

    server.stop()
    server.start(serve={"allowed_hosts": [httpx.URL(receiver.url).netloc.decode()]})
    server.admin.wait_for(server.admin.submit({"steps": late}), "succeeded")
    [request] = receiver.requests
    assert "Authorization" not in request.headers


def test_a_costly_schema_holds_up_nobody(server):
    pattern, text = {"type": "string", "pattern": "^(a+)+$"}, "a" * 60 + "!"
    doubling = {f"n{n}": {"anyOf": [{"$ref": f"#/$defs/n{n + 1}"}] * 2} for n in range(40)}
    references = {"$defs": doubling | {"n40": {"type": "null"}}, "anyOf": [{"$ref": "#/$defs/n0"}]}
    for schema in (pattern, references):
        refused = server.admin.offer(TRUE | {"params": {"p": schema}}, params={"p": text})
        assert "simplify the schema" in refused.json()["error"]
    step = {
        "run": 'echo "x={{ item }}" >> "$JOBCUBE_OUTPUTS"',
        "for_each": [text, "aa"],
        "outputs": {"x": pattern},
    }
    steps = server.admin.wait_for(server.admin.submit({"steps": {"a": step}}), "failed")["steps"]
    assert "simplify the schema" in steps["a[0]"]["reason"]
    assert steps["a[1]"]["outputs"] == {"x": "aa"}
