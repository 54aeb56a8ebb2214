"""What users and templates write stays text, and other sites cannot act for a visitor."""

import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import Error, expect

from tests.server.harness import held
from tests.support import write
from tests.web.visit import notebook

SCRIPT = "document.documentElement.id=`ran`"
MARKUP = f'<img id=planted src=x onerror="{SCRIPT}"><script>{SCRIPT}</script>'
FILE_NAME = "<img id=planted src=x>.txt"


def expect_as_text(place, text=MARKUP):
    expect(place).to_contain_text(text)
    assert place.page.locator("#planted, #ran").count() == 0


def test_markup_in_logs_reasons_outputs_names_and_schemas_is_text(site, tmp_path):
    spec = {"type": "enum", "label": MARKUP, "describe": f"about {MARKUP}", "choice": [MARKUP], "require": 0}
    write("catalogue/odd/schema.json", json.dumps({MARKUP: {"--a": spec}}))
    write("catalogue/odd/template.yaml", {"description": MARKUP})
    write("catalogue/odd/launcher.sh", "true")
    page = site.start(template_paths=[str(tmp_path / "catalogue")]).sign_in()
    site.open("templates")
    expect_as_text(page.get_by_role("link", name="odd"))
    site.open("templates/odd")
    for selector in ("legend", "label", ".help", "select"):
        expect_as_text(page.locator(selector).first)

    common = {"env": {"TEXT": MARKUP, "FILE": FILE_NAME}}
    says = 'echo "$TEXT"; echo "said=$TEXT" >> $JOBCUBE_OUTPUTS; touch "$JOBCUBE_STEP_DIR/$FILE"'
    steps = {
        "says": common | {"for_each": [MARKUP], "run": says},
        "fails": common | {"run": 'echo "reason=$TEXT" >> $JOBCUBE_OUTPUTS; false'},
    }
    run = site.finished(site.submit(steps, name=MARKUP, params={"p": MARKUP}))
    site.open("runs")
    expect_as_text(page.get_by_role("table"))
    site.open(f"runs/{run}")
    expect_as_text(page.get_by_role("heading", level=1))
    expect_as_text(site.details)
    site.box("says").click()
    expect_as_text(site.details, MARKUP[:30])
    site.row("says[0]").click()
    expect_as_text(site.log)
    expect_as_text(site.tab("Outputs"))
    expect_as_text(site.tab("Files"), FILE_NAME)

    # A later slip in the pages' own code would be stopped by the browser.
    with pytest.raises(Error, match="TrustedHTML"):
        page.evaluate("text => { document.body.innerHTML = text }", MARKUP)


def test_a_notebooks_output_is_shown_but_never_runs(site):
    page = site.start().sign_in()
    site.open("notebook")
    page.get_by_label("Notebook file").set_input_files(write("script.ipynb", "print(1)"))
    site.press("Run")
    expect(page.locator(".error").first).to_contain_text("script.ipynb is not a notebook")
    shown = f"from IPython.display import HTML; HTML({MARKUP + '<b>the result</b>'!r})"
    page.get_by_label("Notebook file").set_input_files(notebook("x = 1", shown, "1 / 0"))
    site.press("Run")
    site.expect_run("failed")

    frame = site.tab("Notebook").frame_locator("iframe")
    with page.expect_popup() as opened:
        page.get_by_role("link", name="Open in a new tab").click()
    for place in (frame, opened.value):
        expect(place.locator("b", has_text="the result")).to_be_visible()
        expect(place.locator("body")).to_contain_text("ZeroDivisionError")
        expect(place.locator("#planted")).to_be_attached()
        assert place.locator("html").evaluate("root => [root.id, window.origin]") == ["", "null"]


def test_a_page_on_another_port_cannot_use_the_session(site, tmp_path):
    """It is the same site, so the browser does send the cookie."""
    page = site.start().sign_in()
    run = site.submit({"a": {"run": held(tmp_path / "gate")}})
    form = f'<form method=post action="{site.url}/api/v1/runs/{run}/cancel"><button>Go</button></form>'
    write("other/index.html", f'<!doctype html>{form}<iframe src="{site.url}"></iframe>')
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "other")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as other:
        threading.Thread(target=other.serve_forever, args=[0.05], daemon=True).start()
        page.goto(f"http://127.0.0.1:{other.server_port}")
        other.shutdown()
    assert page.frame_locator("iframe").locator("#bar").count() == 0
    with page.expect_response("**/cancel") as answer:
        site.press("Go")
    assert answer.value.status == 403
    (tmp_path / "gate").touch()
    site.api.wait_for(run, "succeeded")
