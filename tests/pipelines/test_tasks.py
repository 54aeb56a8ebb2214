"""What a sound pipeline becomes."""

from pathlib import Path

import msgspec
import pytest

from jobcube import pipelines
from jobcube.config import Config
from jobcube.errors import InvalidInput
from jobcube.resources import GpuRequest, Resources
from jobcube.workload import Cache, SecretRef, Task, Volume
from tests.pipelines.helpers import finished, load, mistakes, previewed, scope, task_of
from tests.support import write

TYPES = {
    "image": "string",
    "label": "string",
    "n": "integer",
    "rate": "number",
    "tags": "array",
    "fast": "boolean",
}


@pytest.fixture(autouse=True)
def tool():
    write("job-template/tool/launcher.sh", "")
    write(
        "job-template/tool/template.yaml",
        "image: tool:1\nenv: {TASK_RESOURCE_CPU: 2, TASK_RESOURCE_MEMORY: 4G, A: t}",
    )
    properties = {name: {"type": kind} for name, kind in TYPES.items()}
    properties["image"]["default"] = "unwritten:1"
    Path("job-template/tool/schema.json").write_bytes(
        msgspec.json.encode({"type": "object", "properties": properties})
    )


def test_every_key_reaches_the_task():
    task = task_of("""
        params: {size: 8, tags: [x]}
        defaults:
          retries: 2
          env: {B: no, C: default, TOKEN: plain}
          resources: {gpu: 1（V100）}
          pod: {securityContext: {runAsUser: 1, runAsGroup: 2}}
        steps:
          a:
            template: tool
            args: {--label: 3.10, n: "{{ params.size }}", rate: 1e-3, tags: "{{ params.tags }}", fast: no}
            env: {C: 010, D: "{{ params.tags }}"}
            secrets: {TOKEN: chat/token}
            resources: {memory: "{{ params.size }}Gi"}
            workdir: src
            volumes: ["data(pvc):/data/{{ run.user }}"]
            node_selector: {ssd: true}
            image_pull_secrets: hub
            service_account: trainer
            pod: {securityContext: {runAsUser: "{{ params.size }}"}}
            install: true
            queue: quick
            priority: -1
            timeout: 2h
            backoff: 500ms
            cache: {paths: [data/], key: "v{{ params.size }}", ttl: 1d}
        """)
    assert task == Task(
        program=task.program,
        args={"image": "unwritten:1", "label": "3.10", "n": 8, "rate": 0.001, "tags": ["x"], "fast": False},
        argv=("--image", "unwritten:1", "--label", "3.10", "--n", "8", "--rate", "0.001", "--tags", '["x"]'),
        env={"A": "t", "B": "no", "C": "010", "D": '["x"]'},
        secrets={"TOKEN": SecretRef("chat", "token")},
        image="tool:1",
        resources=Resources(2, 8 << 30, GpuRequest(1, ("V100",))),
        workdir="src",
        volumes=(Volume("pvc", "data", "/data/owner"),),
        node_selector={"ssd": "true"},
        image_pull_secrets=("hub",),
        service_account="trainer",
        pod={"securityContext": {"runAsUser": 8, "runAsGroup": 2}},
        install=True,
        queue="quick",
        priority=-1,
        timeout=7200,
        retries=2,
        backoff=0.5,
        cache=Cache(("data",), "v8", 86400),
    )
    assert msgspec.json.decode(msgspec.json.encode(task), type=Task) == task


def test_which_image_wins():
    tasks = previewed("""
        defaults: {image: "default:1"}
        steps:
          argument: {template: tool, image: "step:1", args: {image: "argument:1"}}
          step: {template: tool, image: "step:1"}
          template: {template: tool}
          default: {run: x}
        """)
    assert [task.image for task in tasks.values()] == ["argument:1", "step:1", "tool:1", "default:1"]
    assert task_of("steps: {a: {run: x}}").image is None


def test_needs_come_from_the_key_from_defaults_and_from_references():
    pipeline = load("""
        defaults: {needs: setup, template: tool}
        steps:
          setup:
          b: {run: x, for_each: "{{ steps.c.outputs.list }}", env: {A: "{{ steps.d.dir }}"}}
          c: {needs: []}
          d: {when: "{{ steps.c.state == 'x' }}"}
        finally:
          e: {run: "x {{ steps.f.state }} {{ run.failures }}", needs: [b]}
          f:
        """)
    needs = {name: set(step.needs) for name, step in pipeline.steps.items()}
    assert needs == {
        "setup": set(),
        "b": {"setup", "c", "d"},
        "c": set(),
        "d": {"setup", "c"},
        "e": {"b", "f"},
        "f": {"setup"},
    }
    assert pipeline.steps["b"].template.name == "shell"


def test_params():
    pipeline = load("""
        params:
          n: 3
          rate: 1e-3
          word: no
          tags: [a]
          gate: {type: number, default: 0.90, maximum: 1}
          code: {type: string, default: 010}
          day:
        steps: {a: {run: x}}
        """)
    bound = pipelines.bind_params(pipeline, {"n": "4", "tags": '["b"]', "day": "2024-01-02"})
    assert bound == {
        "n": 4,
        "rate": 0.001,
        "word": "no",
        "tags": ["b"],
        "gate": 0.9,
        "code": "010",
        "day": "2024-01-02",
    }
    assert pipelines.bind_params(pipeline, bound) == bound
    with pytest.raises(InvalidInput) as raised:
        pipelines.bind_params(pipeline, {"n": "x", "gate": 2, "rat": "1"})
    assert [problem.line for problem in raised.value.problems] == [None, 2, 6, 8]
    assert "did you mean 'rate'?" in str(raised.value)
    assert "-p day=VALUE" in str(raised.value)


def test_numbers_that_no_schema_typed_print_as_written_and_still_count():
    source = """
        params: {version: 3.10}
        steps:
          a:
            template: tool
            for_each: {python: [3.1, 3.10], code: "{{ range(2) }}", lr: [1e-3]}
            args: {label: "{{ item.python }}", rate: "{{ item.lr }}"}
            env: {V: "{{ params.version }} {{ params.version * 2 }} {{ item.lr }} {{ item.code }}"}
        """
    tasks = previewed(source).values()
    assert [(task.args["label"], task.args["rate"]) for task in tasks] == [("3.1", 0.001)] * 2 + [
        ("3.10", 0.001)
    ] * 2
    assert [task.env["V"] for task in tasks] == ["3.10 6.2 1e-3 0", "3.10 6.2 1e-3 1"] * 2
    assert (
        task_of(source, params={"version": "3.20"}, item={"python": 3.1, "code": 0, "lr": 0.001}, index=2)
        .env["V"]
        .startswith("3.20 ")
    )
    assert previewed(source, {"version": "3.1"})["a[0]"].env["V"].startswith("3.1 ")


@pytest.mark.parametrize(
    ("for_each", "expected"),
    [
        ("[1, no, {a: 3.10}, '{{ 1 + 1 }}', 'n{{ 1 }}']", [1, "no", {"a": 3.1}, 2, "n1"]),
        ("[]", []),
        ("{a: [1, 2], b: [x, y]}", [{"a": a, "b": b} for a in (1, 2) for b in "xy"]),
        ("'{{ steps.s.outputs.list }}'", ["p", {"q": 1}]),
        ("{a: '{{ steps.s.outputs.list }}', b: [1]}", [{"a": "p", "b": 1}, {"a": {"q": 1}, "b": 1}]),
        ("'{{ steps.s.outputs.word }}'", "is read as JSON: expected a list"),
    ],
)
def test_items(for_each, expected):
    pipeline = load(f"steps: {{s: {{run: x}}, a: {{run: x, for_each: {for_each}}}}}")
    known = scope(pipeline, steps={"s": finished(list='["p", {"q": 1}]', word="p,q")})
    if isinstance(expected, str):
        with pytest.raises(InvalidInput, match=expected):
            pipelines.items(pipeline, pipeline.steps["a"], known)
    else:
        assert msgspec.json.encode(
            pipelines.items(pipeline, pipeline.steps["a"], known)
        ) == msgspec.json.encode(expected)


def test_a_preview_goes_as_far_as_params_decide():
    tasks = previewed("""
        params: {deploy: false}
        steps:
          late:
            template: tool
            for_each: "{{ steps.odd.outputs.n }}"
            args: {n: "{{ item + 1 }}", label: "at {{ run.id }}"}
            resources: {cpu: "{{ item }}", memory: 1G, gpu: {count: "{{ item }}"}}
          odd: {run: x, for_each: [1, 2, 3], when: "{{ item is odd }}"}
          deploy: {run: x, when: "{{ params.deploy }}"}
          after: {run: x, needs: deploy}
          anyway: {run: x, needs: deploy, always: true}
        """)
    assert list(tasks) == ["odd[0]", "odd[2]", "late[0]", "anyway"]
    late = tasks["late[0]"]
    assert (late.args["n"], late.args["label"]) == ("<run-time: item + 1>", "at <run-time: run.id>")
    assert late.resources == Resources(2, 10**9)


def test_text_that_looks_like_a_placeholder_is_checked_in_the_run():
    with pytest.raises(InvalidInput, match="retries"):
        task_of(
            "steps: {s: {run: x}, a: {run: x, retries: '{{ steps.s.outputs.n }}'}}",
            steps={"s": finished(n="<run-time: n>")},
        )


def test_params_are_checked_against_the_arguments_that_they_feed():
    (message,) = mistakes(
        "params: {n: x}\nsteps:\n  a: {template: tool, for_each: [1, 2], args: {n: '{{ params.n }}'}}"
    )
    assert message.startswith("p.yaml:3: step a: argument 'n'")


def test_files_and_the_stored_source():
    for name in ("my code/a.py", "my code/deep/b.py", "数据[1].csv"):
        write(name, "")
    source = {
        "files": ["./my code/", "**/*.py", Path("数据[1].csv")],
        "steps": {"a": {"run": "echo 😀", "retries": 1}},
    }
    pipeline = load(source)
    assert pipeline.files == ("my code", "my code/a.py", "my code/deep/b.py", "数据[1].csv")
    stored = write("elsewhere/pipeline.yaml", pipeline.source.decode())
    again = pipelines.load(stored, Config(), base=pipeline.base)
    assert again.files == pipeline.files
    assert pipelines.evaluate(again, again.steps["a"], scope(again)) == task_of(source)


def test_a_file_saved_on_windows_with_anchors_gives_the_same_tasks():
    clean = "steps:\n  a:\n    retries: 1\n    run: |\n      x {{ 1 }}\n      y\n"
    saved = "# note\nx-base: &base {retries: 1}\n" + clean.replace("retries: 1", "<<: *base\n    env:")
    Path("saved.yaml").write_bytes(saved.replace("\n", "\r\n").encode("utf-8-sig"))
    pipeline = pipelines.load("saved.yaml", Config())
    assert pipelines.evaluate(pipeline, pipeline.steps["a"], scope(pipeline)) == task_of(clean)


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        (
            b"n=1\r\n\nn=2\nnote= a=b \nlist=[1]\ncode=010",
            {"n": 2, "note": " a=b ", "list": [1], "code": "010"},
        ),
        (b"n=2\n", {"n": 2, "list": []}),
        (b"m=2\n", "'n' was not written.*it wrote m"),
        (b"n=two\n", "output 'n'"),
        (b"n=2\nnote=first\nsecond\n", "line 3 .* is not name=value"),
        (b"n=\xff\n", "not UTF-8"),
    ],
)
def test_outputs(raw, expected):
    step = load("steps: {a: {run: x, outputs: {n: integer, list: {type: array, default: []}}}}").steps["a"]
    if isinstance(expected, str):
        with pytest.raises(InvalidInput, match=expected):
            pipelines.read_outputs(step, raw)
    else:
        assert pipelines.read_outputs(step, raw) == expected


def test_an_optional_param_leaves_its_argument_out():
    source = """
        params: {n: {type: integer, default: null}}
        steps: {a: {template: tool, args: {n: "{{ params.n }}"}}}
        """
    assert "n" not in task_of(source, params={"n": None}).args
    assert task_of(source, params={"n": "0"}).args["n"] == 0
    with pytest.raises(InvalidInput, match="has no default"):
        task_of(source.replace("null", ""))


def test_an_imported_template_has_expressions_of_its_own():
    settings = {
        "kind": "launcher",
        "argv": "cube-studio",
        "image": "old:1",
        "unavailable": "it needs the platform",
        "env": {"OUT": "/mnt/{{ run.user }}", "TASK_RESOURCE_CPU": 1},
        "workdir": "/mnt/{{ run.user }}/w",
        "volumes": [{"pvc": "w", "path": "/mnt/{{ run.user }}", "sub_path": "{{ run.user }}"}, "a(pvc):/d"],
    }
    write("job-template/old/template.yaml", settings)
    write("job-template/old/schema.json", '{"g": {"--to": {"type": "str", "default": "/mnt/{{creator}}/m"}}}')
    source = "steps: {a: {template: old, resources: {cpu: 8, gpu: 1}, volumes: ['b(pvc):/d']}}"
    task = task_of(source)
    assert (task.argv, task.env, task.workdir) == (
        ("--to", "/mnt/owner/m"),
        {"OUT": "/mnt/owner"},
        "/mnt/owner/w",
    )
    assert task.volumes == (Volume("pvc", "w", "/mnt/owner", "owner"), Volume("pvc", "b", "/d"))
    assert (task.own_resources, task.resources) == (Resources(1), Resources(8, gpu=GpuRequest(1)))
    (warning,) = load(source).warnings
    assert "it needs the platform" in warning.message


def test_default_arguments_stay_with_the_default_template():
    tasks = previewed("""
        defaults: {template: notebook, args: {notebook: a.ipynb}}
        steps: {a: {}, b: {run: x}}
    """)
    assert (tasks["a"].args["notebook"], tasks["b"].args) == ("a.ipynb", {"command": "x"})


def test_null_in_a_volume_or_a_gpu_request_is_absent():
    task = task_of("""
        params: {folder: {default: null}}
        steps:
          a:
            run: x
            resources: {gpu: {count: 1, types: null}}
            volumes:
              - {pvc: a, path: /a, sub_path: null}
              - {pvc: b, path: /b, sub_path: "{{ params.folder }}"}
    """)
    assert [volume.sub_path for volume in task.volumes] == [None, None]
    assert task.resources.gpu.types == ()
