import subprocess

from tests.support import program, write

UPLOADS = "^POST /api/v1/(runs|schedules|runs/.run./resume)$"


def test_schemathesis_finds_no_server_error(new_server):
    server = new_server()
    run = server.admin.submit({"steps": {"a": {"run": "echo 1 | tee file; false"}}})
    server.admin.wait_for(run, "failed")
    # So that most calls get past "there is no such run".
    write("schemathesis.toml", f'[parameters]\n"path.run" = "{run}"\n')

    def fuzz(client, *options):
        command = [
            program("schemathesis"),
            "run",
            f"{server.url}/openapi.json",
            "--seed=1",
            "--max-examples=10",
        ]
        command += ["-H", f"Authorization: Bearer {client.token}", "--suppress-health-check=all", *options]
        command += ["--checks=not_a_server_error,response_schema_conformance,content_type_conformance"]
        done = subprocess.run(
            [*command, "--phases=examples,coverage,fuzzing"], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr

    # Made-up commands must never run, so they come from a user whom the local backend refuses once they are
    # parsed. Schemathesis cannot mutate a form that holds a file.
    fuzz(server.user("user"), "--include-name-regex", UPLOADS, "--mode=positive")
    fuzz(
        server.user("fuzzer-7", admin=True),
        "--exclude-name-regex",
        UPLOADS,
        "--exclude-operation-id=delete_run",
    )
