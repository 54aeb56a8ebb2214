import select
import socket
import subprocess
import sys

import pytest

from jobcube.config import Config
from jobcube.errors import InvalidInput, NotFound
from jobcube.resources import GpuRequest, Resources
from jobcube.templates import BUILT_IN, Catalogue, checks, search_paths
from jobcube.templates.readme import markdown_table
from tests.support import write


def test_the_nearest_folder_wins(tmp_path):
    places = ["project/job-template", "job-template", "site"]
    for number, place in enumerate(places):
        for name in ["a", "b", "shell"][: number + 1]:
            write(f"{place}/{name}/template.yaml", f"description: {place}")
    write("job-template/notes/README.md", "Not a template.")
    catalogue = Catalogue(
        search_paths(tmp_path / "project", Config(template_paths=(str(tmp_path / "site"),)))
    )
    assert [catalogue.get(name).description for name in ("a", "b", "shell")] == places
    assert "deploy-service" in catalogue.names()
    assert "notes" not in catalogue.names()
    with pytest.raises(NotFound, match="did you mean 'shell'"):
        catalogue.get("shel")


def test_the_size_in_env_becomes_the_default_resources(template):
    found = template(
        {}, "env: {TASK_RESOURCE_CPU: 500m, TASK_RESOURCE_MEMORY: 4G, TASK_RESOURCE_GPU: 1, V: 3.10}"
    )
    assert (found.resources, found.env) == (Resources(0.5, 4 * 10**9, GpuRequest(1)), {"V": "3.10"})


def test_the_mistakes_of_both_files_are_reported_together(template):
    schema = {"properties": {"n": {"type": "integer", "default": "many"}}, "required": ["m"]}
    with pytest.raises(InvalidInput) as caught:
        template(schema, "kind: jobs\noutputs: {a: integr}\nenv:\n  TASK_RESOURCE_CPU: lots\nimag: x\n")
    places = sorted((problem.file.rpartition("/")[2], problem.line) for problem in caught.value.problems)
    assert places == [
        ("schema.json", 5),
        ("schema.json", 8),
        *(("template.yaml", line) for line in (1, 2, 4, 5)),
    ]


def test_a_reference_is_never_fetched(template):
    other = write("other.json", '{"type": "string"}')
    with socket.create_server(("127.0.0.1", 0)) as server:
        for reference in (f"http://127.0.0.1:{server.getsockname()[1]}/a.json", other.as_uri(), "other.json"):
            with pytest.raises(InvalidInput, match="never read"):
                template({"properties": {"a": {"$ref": reference, "default": "x"}}})
        assert select.select([server], [], [], 0)[0] == []


def test_a_plain_shell_step_does_without_jsonschema():
    code = """if True:
        import sys
        from jobcube.templates import BUILT_IN, arguments, load_template, values
        arguments.bind(load_template(BUILT_IN / "shell"), {"command": "true"})
        print(values.typed("3", values.as_schema("integer")), "jsonschema" in sys.modules)
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "3 False\n"


@pytest.mark.parametrize("name", Catalogue([BUILT_IN]).names())
def test_a_built_in_is_sound_and_its_readme_is_current(name):
    template = Catalogue([BUILT_IN]).get(name)
    assert checks.find_problems(template) == []
    assert markdown_table(template) in (BUILT_IN / name / "README.md").read_text("utf-8")
