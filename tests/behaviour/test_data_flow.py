"""What passes between the command line, steps and templates, and what is kept of it."""

import json
import re
from pathlib import Path
from unittest.mock import ANY

from tests.behaviour.reading import assert_explained, outputs, reason, states
from tests.support import write

MIB = 1024 * 1024


def test_values_and_files_pass_between_steps(lab, jobcube):
    write("data/base.txt", "10\n")
    write("not-listed.txt", "")
    lab.pipeline("""
        name: flow
        params:
          width: 1
          gate: {type: number, default: 0.9, maximum: 1}
        files: [data]
        steps:
          plan:
            run: |
              test "$PWD" = "$JOBCUBE_WORKSPACE" && test "$PWD" = {{ run.workspace }}
              test ! -e not-listed.txt
              echo "planned $(cat data/base.txt)" | tee plan.txt
              echo 'items=["a b", "c"]' >>"$JOBCUBE_OUTPUTS"
              echo "width={{ params.width + 1 }}" >>"$JOBCUBE_OUTPUTS"
              echo run={{ run.id }} >>"$JOBCUBE_OUTPUTS"
            outputs: {width: integer}
          each:
            for_each: "{{ steps.plan.outputs.items }}"
            run: |
              echo {{ index }}:{{ item }} >"$JOBCUBE_STEP_DIR/item"
              echo size={{ item | length }} >>"$JOBCUBE_OUTPUTS"
            outputs: {size: integer}
          grid:
            for_each: {lr: [1e-3], width: [64, 256]}
            run: echo cell={{ item.lr * 1000 * item.width }} >>"$JOBCUBE_OUTPUTS"
            outputs: {cell: number}
          never:
            when: "{{ steps.plan.outputs.width > 100 }}"
            run: $LAB/note
          after-never: {needs: [never], run: $LAB/note}
          report:
            when: "{{ steps.each.outputs.size | max > params.gate }}"
            needs: [grid]
            workdir: data
            env: {CELLS: "{{ steps.grid.outputs.cell | sum | int }}"}
            run: |
              word=four
              cat ../plan.txt {{ steps.each.results[0].dir }}/item >report.txt
              echo "${#word} $CELLS" {{ steps.each.outputs.size }} {{ params.gate < 1 }} >>report.txt
              printf 'results=%s\\n' {{ steps.each.results }} >>"$JOBCUBE_OUTPUTS"
              echo to stderr >&2
            outputs: {results: array}
    """)
    run = lab.run("-p", "width=41")

    succeeded = dict.fromkeys(["plan", "each[0]", "each[1]", "grid[0]", "grid[1]", "report"], "succeeded")
    assert states(run) == succeeded | {"never": "skipped", "after-never": "skipped"}
    assert (run["pipeline"], run["state"], lab.notes()) == ("flow", "succeeded", [])
    assert outputs(run, "plan") == {"items": '["a b", "c"]', "width": 42, "run": run["id"]}
    results = outputs(run, "report")["results"]
    assert results[0]["dir"] != results[1]["dir"]
    assert results == [
        {"index": 0, "item": "a b", "outputs": {"size": 3}, "dir": ANY},
        {"index": 1, "item": "c", "outputs": {"size": 1}, "dir": ANY},
    ]
    assert_explained(run)
    assert "never" in reason(run, "after-never")

    plan, report = run["steps"]["plan"], run["steps"]["report"]
    assert (plan["attempts"], plan["gpu_type"], "queue" in plan) == (1, None, True)
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}(Z|[+-]\d\d:\d\d)", plan["started_at"])
    assert plan["started_at"] <= plan["finished_at"] <= report["started_at"]
    assert lab.leftovers() == []

    assert jobcube.json("status", run["id"][:-1]) == run
    assert run["id"] in jobcube("runs").stdout
    assert jobcube("logs", "last", "plan").stdout == "planned 10\n"
    assert re.search(r"report.*to stderr", jobcube("logs", "last").stdout)

    copied = Path(jobcube("download", "last", "data/report.txt", "--out", "one").stdout.strip())
    *files, values = copied.read_text().splitlines()
    assert (files, values.replace(", ", ",")) == (["planned 10", "0:a b"], "4 320 [3,1] true")
    whole = Path(jobcube("download", "last").stdout.strip())
    assert (whole / "plan.txt").read_text() == "planned 10\n"

    workspace = lab.namespace.volume if lab.namespace else Path(run["workspace"])
    assert list(workspace.rglob("plan.txt"))
    jobcube("clean")
    assert list(workspace.rglob("plan.txt")) == []
    assert jobcube.json("runs") == []


def test_a_template_beside_the_pipeline_gets_its_arguments_size_and_secret(lab, jobcube, monkeypatch):
    write(
        "job-template/inspect/template.yaml",
        {
            "image": "python:3.12-slim",
            "env": {"TASK_RESOURCE_CPU": 0.5, "TASK_RESOURCE_MEMORY": "1G"},
            "outputs": {"seen": "object"},
        },
    )
    types = {"version": "string", "count": "integer", "on": "boolean", "off": "boolean", "sizes": "array"}
    properties = {name: {"type": kind} for name, kind in types.items()}
    properties["rate"] = {"type": "number", "default": 0.5}
    write("job-template/inspect/schema.json", json.dumps({"type": "object", "properties": properties}))
    write("job-template/inspect/beside.py", "WORD = 'travelled'")
    write(
        "job-template/inspect/launcher.py",
        """
        import os, sys
        import beside, jobcube_launcher

        task = jobcube_launcher.task()
        print("the token is", os.environ["TOKEN"])
        task.output(seen={
            "args": task.args, "argv": sys.argv[1:], "word": beside.WORD, "token": len(os.environ["TOKEN"]),
            "size": list(task.resources), "place": [task.rank, task.world_size, os.path.isdir(task.step_dir)],
            "kfj": [os.environ["KFJ_" + key] for key in ("PIPELINE_NAME", "TASK_NAME", "TASK_RESOURCE_CPU")],
        })
        """,
    )
    lab.secret(monkeypatch, "TOKEN", "chat", "token", "s3cret-value")
    lab.pipeline("""
        name: own-template
        steps:
          训练 Step_With.A-very-long-name-that-no-object-of-a-cluster-could-ever-carry-as-it-is:
            template: inspect
            args: {version: 3.10, --count: 0, on: true, off: false, sizes: "{{ [1, 2] }}"}
            resources: {memory: 512Mi}
            secrets: {TOKEN: chat/token}
    """)
    run = lab.run()

    [name] = run["steps"]
    seen = outputs(run, name)["seen"]
    argv = " ".join(seen.pop("argv")).replace(", ", ",")
    assert argv == "--version 3.10 --count 0 --on --sizes [1,2] --rate 0.5"
    assert seen == {
        "args": {"version": "3.10", "count": 0, "on": True, "off": False, "sizes": [1, 2], "rate": 0.5},
        "word": "travelled",
        "token": len("s3cret-value"),
        "size": [0.5, 512 * MIB, 0],
        "place": [0, 1, True],
        "kfj": ["own-template", name, "0.5"],
    }
    log = jobcube("logs", "last", name).stdout
    assert "the token is" in log
    assert "s3cret-value" not in log


def test_outputs_arrive_whole_or_are_refused(lab):
    size = MIB - len("text=\n")
    lab.pipeline(f"""
        steps:
          write:
            for_each: [{size}, {size + 1}]
            allow_failure: true
            run: |
              {{ printf text=; head -c {{{{ item }}}} /dev/zero | tr '\\0' x; echo; }} >>"$JOBCUBE_OUTPUTS"
          pass-on:
            run: $LAB/note; echo {{{{ steps.write.outputs.text[0] }}}}
    """)
    run = lab.run(code=1)

    assert states(run) == {"write[0]": "succeeded", "write[1]": "failed", "pass-on": "failed"}
    assert outputs(run, "write[0]") == {"text": "x" * size}
    assert (outputs(run, "write[1]"), lab.notes()) == ({}, [])
    assert "1 MiB" in reason(run, "write[1]")
    assert re.search("120 KiB.*file", reason(run, "pass-on"))
