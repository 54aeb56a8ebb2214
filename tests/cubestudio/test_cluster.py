import getpass
import json

from tests.cubestudio.test_import import convert, pipeline, registration, task
from tests.support.cluster import BUSYBOX


def test_imported_templates_run_in_their_own_images_and_share_the_users_folder(jobcube, namespace):
    sized = "TASK_RESOURCE_CPU=0.1\nTASK_RESOURCE_MEMORY=64M\nTASK_RESOURCE_GPU=0"
    small = {"resource_cpu": "0.1", "resource_memory": "64M", "volume_mount": "work(pvc):/mnt"}
    # A relative command, which only the image's own working directory makes valid.
    launcher = registration("launcher", command="bin/sh", env=sized) | {
        "image_name": "hub.example/ml/busybox:1"
    }
    namespace.configure(images={"hub.example/ml/": "localhost/"})
    script = (
        'echo "$KFJ_TASK_RESOURCE_CPU $KFJ_TASK_RESOURCE_MEMORY $TASK_RESOURCE_CPU" > /mnt/{{creator}}/size'
    )
    convert(
        launcher,
        pipeline(
            task("write", "launcher", args={"-c": script}, **small | {"resource_cpu": "0.3"}),
            task(
                "read",
                "customize",
                args={"images": BUSYBOX, "workdir": "/mnt/{{creator}}", "command": "cat size"},
                **small,
            ),
            dag_json=json.dumps({"read": {"upstream": ["write"]}}),
        ),
    )
    jobcube("run", "out/pipelines/demo.yaml")
    assert jobcube("logs", "last", "read").stdout == "0.3 64M 0.1\n"
    assert (namespace.volume / getpass.getuser() / "size").exists()
