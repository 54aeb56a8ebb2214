"""Files as people save them, and files past every limit, through the command line."""

import resource
import subprocess
from pathlib import Path

import pytest

from tests.support import write
from tests.support.cli import JOBCUBE

PIPELINE = """\
# Entraînement
name: essai
files: [données brutes/]
steps:
  a: &common
    template: echo
    args: {words: [no, 3.10, 010, 1:30, 2024-01-02], rate: 1e-3}  # As typed.
    resources: {cpu: 500m, memory: 1GB}
    cache: true
  b:
    <<: *common
    needs: [a]
"""
SCHEMA = """{"properties": {
  "words": {"type": "array", "items": {"type": "string"}, "description": "mots à dire"},
  "rate": {"type": "number"}
}}"""
LAUNCHER = 'echo "$@"; cat "données brutes/数据 1.txt"\n'


def test_a_project_saved_on_windows_runs_in_folders_with_spaces(backend, jobcube, monkeypatch):
    project = Path("mon projet (été)").absolute()
    monkeypatch.setenv("JOBCUBE_HOME", str(Path("l'état des runs").absolute()))
    write(project / "données brutes" / "数据 1.txt", "lu\n")
    write(project / "mes modèles" / "echo" / "launcher.sh", LAUNCHER)
    for name, text in {
        "mon essai.yaml": PIPELINE,
        "jobcube.yaml": "# Réglages\ntemplate_paths: [mes modèles]\n",
        "mes modèles/echo/schema.json": SCHEMA,
        "mes modèles/echo/template.yaml": "description: Répète\n",
    }.items():
        (project / name).write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))

    jobcube("run", "mon essai.yaml", cwd=project)

    said = jobcube("logs", "last", "b").stdout.replace('", "', '","')
    assert said == '--words ["no","3.10","010","1:30","2024-01-02"] --rate 0.001\nlu\n'


def one_step(**keys):
    return "steps:\n  a:\n    run: 'true'\n" + "".join(f"    {key}: {value}\n" for key, value in keys.items())


def laughs():
    lines = (f"  l{n + 1}: &l{n + 1} [{', '.join([f'*l{n}'] * 10)}]\n" for n in range(12))
    return "params:\n  l0: &l0 [a]\n" + "".join(lines) + one_step()


TOO_MUCH = {  # The file, and a word of its refusal.
    "size": (lambda: one_step() + "# more\n" * 1_300_000, "8 MiB"),
    "nesting": (lambda: one_step(env="[" * 10**6), "nest"),
    "aliases": (laughs, "values"),
    "values": (lambda: one_step(for_each="[" + "1," * 4 * 10**6 + "]"), "values"),
    "steps": (lambda: "steps:\n" + "".join(f"  s{n}: {{run: x}}\n" for n in range(50_001)), "50,000"),
    "fan-out": (lambda: one_step(for_each={key: list(range(10)) for key in "abcdefghi"}), "100,000"),
    "loop": (lambda: one_step(env='{A: "{{ range(10**9) | sum }}"}'), "too"),
    "power": (lambda: one_step(env='{A: "{{ 9 ** (9 ** 9) }}"}'), "too"),
    "text": (lambda: one_step(env="{A: \"{{ 'x' * 10**10 }}\"}"), "too"),
}


@pytest.mark.parametrize("kind", TOO_MUCH)
def test_input_past_a_limit_is_refused_in_bounded_memory(kind):
    text, word = TOO_MUCH[kind]
    Path("p.yaml").write_text(text())

    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (500 * 10**6, 500 * 10**6))

    done = subprocess.run([JOBCUBE, "run", "p.yaml"], preexec_fn=limit, capture_output=True, text=True)
    assert done.returncode == 2, done.stderr
    assert word in done.stderr
