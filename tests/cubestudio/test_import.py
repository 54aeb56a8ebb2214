"""Shapes and dirt that other releases of cube-studio produce."""

import getpass
import json
import sys
from pathlib import Path

import pytest

from jobcube.cubestudio import import_files
from jobcube.documents import read, to_data
from jobcube.errors import InvalidInput
from jobcube.templates import load_template
from tests.support import write

OUT = Path("out")


def registration(name="tool", **keys):
    return {"job_template_name": name, "image_name": "tool:1"} | {
        f"job_template_{k}": v for k, v in keys.items()
    }


def pipeline(*tasks, **keys):
    return {"pipeline": {"name": "demo", **keys}, "tasks": list(tasks)}


def task(name, template="tool", **keys):
    return {"name": name, "job_templete": template, **keys}


def convert(*documents, **options):
    """Returns all the notes, as one text."""
    files = [write(f"in-{number}.json", json.dumps(one)) for number, one in enumerate(documents)]
    return "\n".join(note for one in import_files(files, OUT, **options) for note in one.notes)


def converted():
    return to_data(read(OUT / "pipelines" / "demo.yaml"))


def test_an_imported_step_gets_the_argv_and_env_of_upstream(jobcube):
    report = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ)]))"
    specs = {
        "--home": {"default": "/mnt/{{creator}}"},
        "--flag": {},
        "--zero": {"require": 0, "default": "1"},
    }
    tool = registration(
        "my_tool",
        command=f"{sys.executable}  {write('report.py', report)}",
        args=json.dumps({"shell": specs}),
        env="WHO={{creator}}\r\nCUT=a=b\nSHARED=template\n",
    )
    args = {
        "--flag": True,
        "--zero": 0,
        "-x": "5e-5",
        "--json": {"a": ["{{ NAME }}"]},
        "--odd": "{{ 1 + 1 }}",
    }
    notes = convert(
        tool,
        pipeline(
            task("a", "my_tool", args=json.dumps(args)), global_env="SHARED=a=b\nNAME={{pipeline_name}}"
        ),
    )
    jobcube("run", "out/pipelines/demo.yaml")
    argv, env = json.loads(jobcube("logs", "last", "a").stdout)
    user = getpass.getuser()
    assert argv == [
        "--home",
        f"/mnt/{user}",
        "--flag",
        "-x",
        "5e-5",
        "--json",
        '{"a": ["demo"]}',
        "--odd",
        "{{ 1 + 1 }}",
    ]
    assert [env[name] for name in ("WHO", "KFJ_CREATOR", "CUT", "SHARED")] == [user, user, "a", "a=b"]
    assert "the value of CUT is cut" in notes
    assert "step a: the expression {{ 1 + 1 }} has no equivalent" in notes


def test_a_custom_image_command_keeps_the_meaning_that_bash_gives_it(jobcube):
    command = "false; words=(a 'b c')\necho \"${words[1]}\" {{creator}}"
    command += " {{ datetime.datetime.now().strftime('%%') }}"
    convert(pipeline(task("a", "自定义镜像", args={"images": "ubuntu", "workdir": "", "command": command})))
    jobcube("run", "out/pipelines/demo.yaml")
    assert jobcube("logs", "last", "a").stdout == f"b c {getpass.getuser()} %\n"


def test_training_tasks_use_the_built_ins(jobcube):
    args = {
        "--image": "tf:1",
        "--working_dir": "",
        "--command": "python fit.py",
        "--num_worker": "2",
        "--x": "1",
    }
    tasks = [task(name, name, args=args, resource_gpu="1(V100)") for name in ("tfjob", "pytorchjob")]
    assert "step tfjob: not carried over: --x" in convert(pipeline(*tasks))
    assert converted()["steps"]["tfjob"] == {
        "template": "tf_distributed_train_k8s",
        "args": {"image": "tf:1", "num_worker": 2, "command": "python fit.py"},
        "resources": {"cpu": 2, "memory": "2G", "gpu": "1(V100)"},
    }
    jobcube("validate", "out/pipelines/demo.yaml")


def test_a_service_takes_its_size_and_mounts_from_its_arguments():
    args = {"--model_name": "My_Model", "--images": "serve:1", "--ports": "8500,8501", "--health": "8500:/ok"}
    args |= {
        "--resource_gpu": "1(T4)",
        "--volume_mount": "m(pvc-share):/m",
        "--env": "A=1",
        "--metrics": "/m",
    }
    notes = convert(
        pipeline(task("s", "deploy-service", args=args, resource_cpu="9", volume_mount="x(pvc):/x"))
    )
    assert converted()["steps"]["s"] == {
        "template": "deploy-service",
        "args": {"name": "my-model", "image": "serve:1", "port": 8500, "replicas": 1, "health_path": "/ok"},
        "env": {"KUBEFLOW_MODEL_NAME": "My_Model", "RESOURCE_GPU": "1", "A": "1"},
        "resources": {"cpu": 2, "memory": "2G", "gpu": "1(T4)"},
        "volumes": ["m(pvc-share):/m"],
    }
    assert all(name in notes for name in ("port 8501", "--metrics", "named my-model"))


def test_the_graph_is_repaired_as_upstream_repairs_it():
    graph = {"b_1": {"upstream": "a, gone"}, "c": {"upstream": {"b_1": {}}}, "x": {"upstream": ["y"]}}
    graph |= {"y": {"upstream": ["x", "a"]}}
    tasks = [task("c"), task("b_1", skip=True), task("a"), task("x"), task("y")]
    notes = convert({"key": pipeline(*tasks, dag_json=json.dumps(graph))})
    steps = converted()["steps"]
    needs = {name: step.get("needs") for name, step in steps.items()}
    assert needs == {"a": None, "b-1": ["a"], "c": ["a"], "x": None, "y": ["a"]}
    assert steps["b-1"]["when"] is False
    assert all(text in notes for text in ("'gone'", "the cycle", "the template tool is missing"))


def test_the_fields_of_a_database_record_carry_over_or_are_named(jobcube):
    volumes = "w(pvc):/mnt/;w(pvc):/again,4G(memory):/dev/shm,h.example/e(nfs):/n,x(tape):/t"
    first = task(
        "a", "old_tool", resource_cpu="1~2", resource_memory="4", resource_gpu="-1", retry="2", timeout=60
    )
    first |= {"volume_mount": volumes, "resource_rdma": "1", "node_selector": "", "outputs": "{}"}
    second = task(
        "b", command="sh other.sh", working_dir="/w", resource_memory="2G_4G", resource_gpu="10G,0.5"
    )
    record = pipeline(
        first, second, parallelism=3, alert_user="me", schedule_type="crontab", cron_time="0 3 * * *"
    )
    notes = convert(registration(old_names=["old_tool"], command="sh run.sh"), record)
    document = converted()
    assert (document["parallelism"], document["schedule"]) == (3, {"cron": "0 3 * * *"})
    assert document["steps"]["a"] == {
        "template": "tool",
        "resources": {"cpu": 2, "memory": "4G"},
        "volumes": [
            {"pvc": "w", "path": "/mnt/{{ run.user }}", "sub_path": "{{ run.user }}"},
            "4G(memory):/dev/shm",
            "h.example/e(nfs):/n",
        ],
        "retries": 2,
        "timeout": "60s",
    }
    assert document["steps"]["b"]["resources"] == {"cpu": 2, "memory": "4G", "gpu": "10G,0.5"}
    assert load_template(OUT / "job-template" / document["steps"]["b"]["template"]).program.command == (
        "sh",
        "other.sh",
    )
    for name in ("alert_user", "resource_rdma", "the gpu '-1'", "w(pvc):/again", "x(tape):/t"):
        assert name in notes
    assert "outputs" not in notes
    jobcube("validate", "out/pipelines/demo.yaml")


def test_a_dirty_registration_still_makes_a_sound_template():
    specs = {"--n": {"type": "int", "default": "auto"}, "--m": {"type": "slider"}, "--ok": {"default": 1}}
    dirty = registration(
        "shell", args={"g": specs}, env="TASK_RESOURCE_MEMORY=4\nnonsense", expand={"HostNetwork": True}
    )
    notes = convert(dirty | {"privileged": True, "hostAliases": "10.0.0.1 a", "job_template_command": None})
    template = load_template(OUT / "job-template" / "cube-shell")
    assert (template.kind, template.resources.memory, template.program.command) == ("launcher", 4 * 10**9, ())
    assert list(template.schema["properties"]) == ["n", "m", "ok"]
    for name in ("--n", "--m", "nonsense", "privileged", "hostAliases", "HostNetwork", "renamed"):
        assert name in notes


def test_a_name_stays_inside_the_output_folder_and_a_note_stays_a_comment():
    convert(registration("../../up") | {"a\nimage: other": 1})
    assert load_template(OUT / "job-template" / "up").image == "tool:1"


def test_an_edited_file_is_replaced_only_by_force():
    convert(registration())
    convert(registration())
    edited = write(OUT / "job-template/tool/template.yaml", "image: mine")
    with pytest.raises(InvalidInput, match="exists and differs"):
        convert(registration(), registration("other"))
    assert (edited.read_text(), (OUT / "job-template/other").exists()) == ("image: mine", False)
    convert(registration(), force=True)
    assert "tool:1" in edited.read_text()


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"steps": 1}, "expected a cube-studio registration"),
        ("text", "expected a cube-studio registration"),
        ([], "holds nothing"),
        ({"a": registration(), "b": 3}, "b: expected a cube-studio registration"),
        (registration(args="{"), "job_template_args: '{' is not valid JSON"),
        (pipeline(), "no list of tasks"),
        (pipeline({"name": "a"}, 3), "'job_templete' is required"),
        (pipeline(task("a_b"), task("a-b")), "two tasks named a-b"),
    ],
)
def test_a_wrong_file_is_refused_and_nothing_is_written(document, message):
    with pytest.raises(InvalidInput) as caught:
        convert(registration(), document)
    assert message in str(caught.value)
    assert not OUT.exists()


def test_a_folder_stands_for_its_json_files():
    write("export/tool.json", json.dumps(registration()))
    write("export/demo.json", json.dumps(pipeline(task("a"))))
    write("export/notes/README.md", "Not an export.")
    assert [one.name for one in import_files([Path("export")], OUT)] == ["tool", "demo"]
    with pytest.raises(InvalidInput, match=r"has no \.json file"):
        import_files([Path("export/notes")], OUT)
