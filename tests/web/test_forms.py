"""Forms made from schemas, and the notebook's."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.support import write
from tests.support.cluster import SCIENCE
from tests.web.visit import notebook

JSON_SCHEMA = {
    "required": ["label"],
    "$defs": {"cores": {"type": "integer"}},
    "properties": {
        "label": {"type": "string", "title": "Label", "x-group": "Data"},
        "version": {"type": "string", "title": "Version", "default": "1", "x-group": "Data"},
        "epochs": {"type": "integer", "title": "Epochs", "default": 3, "maximum": 9, "x-group": "Training"},
        "rate": {"type": "number", "maximum": 2**63, "title": "Rate", "x-group": "Training"},
        "depth": {"enum": [18, 50], "title": "Depth", "default": 18, "x-group": "Training"},
        "shuffle": {"type": "boolean", "title": "Shuffle", "default": True, "x-group": "Training"},
        "metrics": {
            "type": "array",
            "items": {"enum": ["auc", "f1"]},
            "title": "Metrics",
            "default": ["auc"],
        },
        "layers": {"type": "array", "title": "Layers"},
        "size": {"type": "object", "title": "Size", "properties": {"cores": {"$ref": "#/$defs/cores"}}},
    },
}
CUBE_STUDIO = {
    "数据": {
        "--label": {"type": "str", "label": "标签", "require": 1, "describe": "the <b>target</b> column"}
    },
    "训练": {
        "--epochs": {"type": "int", "label": "轮数", "require": 0, "default": 3, "range": "1,10"},
        "--solver": {
            "type": "enum",
            "label": "求解器",
            "require": 0,
            "choice": ["sgd", "adam"],
            "default": "sgd",
        },
        "--columns": {"type": "list", "label": "列", "require": 0, "default": "a,b"},
    },
}


@pytest.fixture
def form_for(site, tmp_path):
    def open_form(schema):
        write("catalogue/echo/schema.json", json.dumps(schema))
        write("catalogue/echo/launcher.sh", 'printf "%s\\n" "$JOBCUBE_ARGS"')
        page = site.start(template_paths=[str(tmp_path / "catalogue")]).sign_in()
        page.get_by_role("link", name="Templates", exact=True).click()
        page.get_by_label("Find a template").fill("ech")
        expect(page.locator(".tile")).to_have_count(1)
        page.locator(".tile").click()
        return page

    return open_form


def expect_error(control, pattern):
    expect(control).to_have_accessible_description(re.compile(pattern))
    expect(control).to_have_attribute("aria-invalid", "true")


def arguments_received(site):
    site.press("Run")
    site.expect_run("succeeded")
    expect(site.log).to_contain_text("}")
    return json.loads(site.log.text_content())


def test_a_form_from_json_schema(site, form_for):
    page = form_for(JSON_SCHEMA)
    expect(page.locator("legend")).to_have_text(["Data", "Training", "Arguments", "Resources", "Workspace"])
    expect(page.get_by_label("Epochs")).to_have_value("3")
    page.get_by_label("Layers").fill("[1,")
    site.press("Run")
    expect_error(page.get_by_label("Label"), "required")
    expect(page.get_by_label("Label")).to_be_focused()
    expect_error(page.get_by_label("Layers"), "not valid JSON")

    text = "{{ 6 * 7 }} $(echo no)"
    for label, value in {
        "Label": text,
        "Version": "3.10",
        "Epochs": "10",
        "Rate": "1e-3",
        "Layers": "[1]",
    }.items():
        page.get_by_label(label).fill(value)
    page.get_by_text("Size", exact=True).click()
    page.get_by_label("cores").fill("many")
    page.get_by_label("Memory").fill("lots")
    site.press("Run")
    expect_error(page.get_by_label("Epochs"), "^[^:]*9")
    expect_error(page.get_by_label("cores"), "many")
    expect_error(page.get_by_label("Memory"), "lots")

    for label, value in {"Epochs": "", "cores": "2", "Memory": "1G"}.items():
        page.get_by_label(label).fill(value)
    page.get_by_label("Depth").select_option("50")
    page.get_by_label("Shuffle").uncheck()
    page.get_by_role("group", name="Metrics").get_by_label("f1").check()
    assert arguments_received(site) == {
        "label": text,
        "version": "3.10",
        "epochs": 3,
        "rate": 0.001,
        "depth": 50,
        "shuffle": False,
        "metrics": ["auc", "f1"],
        "layers": [1],
        "size": {"cores": 2},
    }


def test_a_form_from_cube_studios_dialect(site, form_for):
    page = form_for(CUBE_STUDIO)
    label = page.get_by_role("group", name="数据").get_by_label("标签")
    expect(label).to_have_accessible_description("the target column")
    expect(page.get_by_label("列")).to_have_value("a, b")
    label.fill("y")
    page.get_by_label("轮数").fill("10")
    site.press("Run")
    expect_error(page.get_by_label("轮数"), "10")
    page.get_by_label("轮数").fill("9")
    page.get_by_label("求解器").select_option("adam")
    page.get_by_label("列").fill("c, d")
    assert arguments_received(site) == {"label": "y", "epochs": 9, "solver": "adam", "columns": ["c", "d"]}


def test_every_upstream_schema_makes_a_form_that_starts_unchanged(site, jobcube, shared_data, tmp_path):
    samples = shared_data / "cube-studio"
    jobcube(
        "import", *samples.glob("templates/*.json"), *samples.glob("bare-args/*.json"), "--out", "imported"
    )
    page = site.start(template_paths=[str(tmp_path / "imported" / "job-template")]).sign_in()
    forms = page.evaluate("""async () => {
        const { schemaForm } = await import("./static/forms/schema.js");
        const { templates } = await (await import("./static/api.js")).templates();
        return templates.map(({ name, schema }) => {
            const { fields, values } = schemaForm(schema);
            const lacking = Object.keys(schema.properties).length > fields.length;
            return { name, lacking, changed: Object.keys(values()) };
        });
    }""")
    assert len(forms) > 50
    assert [form for form in forms if form["lacking"] or form["changed"]] == []


@pytest.mark.alone
def test_a_user_runs_a_notebook_on_a_gpu_from_one_page(site, namespace):
    types = {
        "V100": {"node_selector": {"nvidia.com/gpu.product": "Tesla-V100-SXM2-16GB"}},
        "T4": {"enabled": False},
    }
    settings = {
        "images": {"python:3.12-slim": SCIENCE},
        "serve": {"policy": {"registries": ["docker.io", "localhost"]}},
    }
    page = site.start(gpu_types=types, **namespace.settings | settings).sign_in(site.server.token("student"))
    site.open("notebook")
    cells = (
        "version = '1'",
        "import os; print('got', version, os.environ['TASK_RESOURCE_GPU'], open('data.txt').read())",
    )
    page.get_by_label("Notebook file").set_input_files(notebook(*cells))
    expect(page.get_by_text("version = '1'")).to_be_visible()
    page.get_by_label("Parameters").fill("version=3.10")
    page.get_by_label("Files").set_input_files(write("data.txt", "digits"))
    menu = page.get_by_label("GPU", exact=True)
    expect(menu.get_by_role("option")).to_have_text(["None", "Any type", "V100 · 2 of 2 GPUs free"])
    menu.select_option("V100")
    page.get_by_label("GPU count").fill("3")
    site.press("Run")
    expect_error(menu, "V100")
    page.get_by_label("GPU count").fill("2")
    site.press("Run")
    site.expect_run("succeeded")
    expect(site.details).to_contain_text("V100")
    expect(site.tab("Notebook").frame_locator("iframe").locator("body")).to_contain_text("got 3.10 2 digits")
