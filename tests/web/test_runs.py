"""Submitting, watching and steering runs."""

import re
from pathlib import Path

from playwright.sync_api import expect

from tests.server.harness import held
from tests.support import write


def test_submit_watch_fail_and_resume(site, tmp_path):
    page = site.start().sign_in()
    gate, mended = tmp_path / "gate", tmp_path / "mended"
    write("project/code/greet.sh", f"echo first line; {held(gate)}; echo second line")
    write("project/.git/config", "left behind")
    source = f"""
        name: sweep
        params: {{scale: 1}}
        files: [.]
        steps:
          prepare:
            run: sh code/greet.sh; ls -A > $JOBCUBE_STEP_DIR/listing.txt
          train:
            needs: [prepar]
            for_each: [3, 1, 2]
            outputs: {{score: integer}}
            run: |
              echo attempt $JOBCUBE_ATTEMPT
              test {{{{ item }}}} != 1 || test -e {mended}
              echo score=$(expr {{{{ item }}}} '*' {{{{ params.scale }}}}) >> $JOBCUBE_OUTPUTS
          report:
            needs: [train]
            outputs: {{id: integer}}
            run: echo id=12345678901234567891 >> $JOBCUBE_OUTPUTS
    """
    page.get_by_role("link", name="Submit a pipeline").click()
    page.get_by_label("Pipeline file").set_input_files(write("sweep.yaml", source))
    page.get_by_label("Folder").set_input_files("project")
    definition = page.get_by_label("Definition")
    expect(definition).to_have_value(re.compile("name: sweep"))
    site.press("Run")
    expect(page.get_by_role("alert")).to_contain_text(
        re.compile("sweep.yaml:8: step train.*did you mean 'prepare'")
    )
    definition.fill(definition.input_value().replace("[prepar]", "[prepare]"))
    page.get_by_role("button", name="Run", exact=True).dblclick()

    expect(site.box("prepare")).to_contain_text("running")
    expect(site.row("train")).to_contain_text("needs prepare")
    expect(site.log).to_have_text("first line")
    gate.touch()

    # Nothing was chosen, so the page moves on to the failure by itself.
    site.expect_run("failed")
    expect(site.details.get_by_role("heading")).to_have_text("train[1]")
    expect(site.details).to_contain_text("exited with code 1")
    expect(site.box("train")).to_contain_text("1 failed, 2 succeeded")
    expect(site.box("report")).to_contain_text("upstream failed")

    site.row("train[1]").click()
    mended.touch()
    site.press("Resume")
    site.expect_run("succeeded")
    expect(site.log).to_have_text("attempt 2")
    page.get_by_role("combobox", name="Attempt").select_option("1")
    expect(site.log).to_have_text("attempt 1")
    expect(site.tab("Attempts").locator("tbody .badge")).to_have_text(["succeeded", "failed"])
    site.box("report").click()
    expect(site.tab("Outputs")).to_contain_text("12345678901234567891")

    site.box("prepare").click()
    site.tab("Logs")
    expect(site.log).to_have_text("first line second line")
    files = site.tab("Files")
    with page.expect_download() as download:
        files.get_by_role("link", name="Download listing.txt").click()
    assert Path(download.value.path()).read_text().split() == ["_steps", "code"]
    site.press("listing.txt")
    expect(files.frame_locator("iframe").locator("body")).to_contain_text("code")

    site.press("Resume with changes…")
    page.get_by_role("textbox", name="Params").fill("scale=10")
    site.press("Resume")
    site.box("train").click()
    site.press("Sort by score")
    expect(site.details.locator("tbody td:nth-child(4)")).to_have_text(["10", "20", "30"])
    assert len(site.api.get("/runs").json()["runs"]) == 1


def test_queued_time_replica_logs_and_cancel(site, tmp_path):
    page = site.start().sign_in()
    gate = tmp_path / "gate"
    args = {"num_worker": 2, "command": "echo I am rank $JOBCUBE_RANK; sleep 600"}
    steps = {"first": {"run": held(gate)}, "train": {"template": "tf_distributed_train_k8s", "args": args}}
    site.open(f"runs/{site.submit(steps, parallelism=1)}?step=train")
    expect(site.details).to_contain_text(re.compile("queued.*parallelism"))
    gate.touch()
    expect(site.log).to_contain_text("I am rank 0")
    page.get_by_role("combobox", name="Replica").select_option("worker-1")
    expect(site.log).to_contain_text("I am rank 1")

    site.press("Cancel…")
    site.press("Cancel the run")
    site.expect_run("cancelled")
    phases = site.row("train").locator(".phase")
    assert phases.evaluate_all("all => all.map(each => each.dataset.phase)") == [
        "queued",
        "pending",
        "running",
    ]
    blocker, wait = (
        site.row("first").locator("[data-phase=running]").bounding_box(),
        phases.first.bounding_box(),
    )
    assert wait["x"] <= blocker["x"] + 1
    assert wait["width"] >= blocker["width"] - 1


def test_by_keyboard_alone(site):
    page = site.start().page
    keys = page.keyboard

    def tab_to(target):
        target.wait_for()
        for _ in range(30):
            keys.press("Tab")
            if target.evaluate("node => node === document.activeElement"):
                expect(target).to_have_css("outline-style", "solid")
                return
        raise AssertionError(f"Tab never reaches {target}")

    page.goto(site.url)
    expect(page.get_by_label("Token")).to_be_focused()
    keys.type(f"{site.token}\n")
    tab_to(page.get_by_role("link", name="Submit a pipeline"))
    keys.press("Enter")
    tab_to(page.get_by_label("Definition"))
    keys.insert_text("steps: {a: {run: echo from a}, b: {needs: [a], run: 'echo from b; sleep 600'}}")
    tab_to(page.get_by_role("button", name="Run", exact=True))
    keys.press("Enter")

    expect(site.log).to_have_text("from b")
    tab_to(site.box("b"))
    keys.press("ArrowLeft")
    expect(site.log).to_have_text("from a")
    tab_to(page.get_by_role("listbox"))
    keys.press("ArrowDown")
    expect(site.log).to_have_text("from b")
    tab_to(page.get_by_role("tab", name="Logs"))
    keys.press("ArrowRight")
    expect(page.get_by_role("tabpanel", name="Attempts")).to_contain_text("running")
    clock = site.details.locator("header .muted")
    expect(clock).not_to_have_text(clock.text_content())
    expect(page.get_by_role("tab", name="Attempts")).to_be_focused()  # Live updates leave it there.

    tab_to(page.get_by_role("button", name="Cancel…"))
    keys.press("Enter")
    expect(page.get_by_role("button", name="Cancel the run")).to_be_focused()
    keys.press("Enter")
    site.expect_run("cancelled")


def test_a_thousand_steps_stay_a_few_boxes(site):
    page = site.start().sign_in()
    chain = {f"s{n}": {"run": "true", "needs": [f"s{n - 1}"] if n else []} for n in range(1000)}
    chain["s20"]["run"] = "false"
    fan = {
        "fan": {
            "for_each": list(range(1000)),
            "when": "{{ item % 100 == 0 }}",
            "run": "test {{ item }} != 700",
        }
    }
    site.open(f"runs/{site.finished(site.submit(chain | fan))}?step=fan[700]")

    expect(site.row("fan[700]")).to_be_in_viewport()
    expect(site.box("s0 … s999")).to_contain_text("1 failed, 979 upstream failed, 20 succeeded")
    assert page.locator(".box").count() == 2
    site.box("fan").click()
    expect(site.details.locator("tbody tr").first).to_contain_text("fan[700]")
    page.get_by_label("State of steps").select_option("failed")
    expect(page.locator(".row .name")).to_have_text(["s20", "fan[700]"])
    page.get_by_label("State of steps").select_option("")
    page.get_by_role("listbox").press("End")
    expect(site.details.get_by_role("heading")).to_have_text("fan[999]")
    assert page.locator("main *").count() < 1000


def test_a_flood_of_log_keeps_only_its_end(site, tmp_path):
    page = site.start().sign_in()
    gate = tmp_path / "gate"
    ending = r"printf '\033[1;31mbold\033[0m\n10%%\r50%%\r100%%\r\nno newline'"
    run = site.submit({"a": {"run": f"echo start; {held(gate)}; seq 2000000; {ending}"}})
    site.open(f"runs/{run}")
    expect(site.log).to_have_text("start")
    gate.touch()
    expect(site.log.locator("span").last).to_have_text("no newline")
    text = site.log.text_content()
    assert text.endswith("2000000\nbold\n100%\nno newline")
    numbers = list(map(int, text.splitlines()[1:-3]))
    assert numbers == list(range(numbers[0], 2_000_001))
    assert 200_000 < len(text) < 600_000
    expect(page.get_by_text("Only the end is shown.")).to_be_visible()
    expect(site.log.locator("span").last).to_be_in_viewport()
    height = site.log.bounding_box()["height"]
    site.press("Enlarge")
    assert site.log.bounding_box()["height"] > height


def test_runs_are_filtered_and_paged(site):
    page = site.start().sign_in()
    site.submit({"a": {"run": "false"}}, name="oldest")
    for _ in range(50):
        site.submit({"a": {"run": "true", "when": False}})
    names = page.locator("tbody td:first-child")
    expect(names).to_have_text(["demo"] * 50)
    site.press("Older")
    expect(names).to_have_text(["oldest"])
    site.press("Newer")
    expect(names).to_have_count(50)
    page.get_by_label("State").select_option("failed")
    expect(names).to_have_text(["oldest"])
    page.reload()
    page.get_by_label("Pipeline name").fill("demo")
    expect(page.get_by_text("No run matches.")).to_be_visible()


def test_a_page_outlives_a_restart_but_not_its_token(site, tmp_path):
    token = site.start().server.token("second", admin=True)
    page = site.sign_in(token)
    run = site.submit({"a": {"run": f"echo before; {held(tmp_path / 'gate')}; echo after"}})
    site.open(f"runs/{run}")
    expect(site.log).to_have_text("before")
    site.server.stop()
    expect(page.get_by_text("The server cannot be reached.")).to_be_visible()
    (tmp_path / "gate").touch()
    site.start()
    site.expect_run("succeeded")
    expect(site.log).to_have_text("before after")
    expect(page.get_by_text("The server cannot be reached.")).to_be_hidden()

    site.api.ok("POST", "/admin/revocations", json={"name": "second"})
    site.open(f"runs/{run}?step=a")
    page.get_by_label("Token").fill(token)
    site.press("Sign in")
    expect(page.get_by_label("Token")).to_have_accessible_description(re.compile("unknown or revoked"))
    page.get_by_label("Token").fill(site.token)
    site.press("Sign in")
    site.expect_run("succeeded")
    site.press("Sign out")
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.reload().status == 401


def test_schedules(site):
    page = site.start().sign_in()
    site.open("schedules")
    page.get_by_role("link", name="Add a schedule").click()
    page.get_by_label("Definition").fill("{name: yearly, schedule: 0 3 29 2 *, steps: {a: {run: 'true'}}}")
    site.press("Add the schedule")
    expect(page.get_by_role("row", name="yearly")).to_contain_text("0 3 29 2 * UTC")
    site.press("Pause yearly")
    expect(page.get_by_role("row", name="yearly")).to_contain_text("paused")
    site.press("Resume yearly")
    expect(page.get_by_role("row", name="yearly")).not_to_contain_text("paused")
    site.press("Remove yearly")
    site.press("Remove")
    expect(page.get_by_text("No schedules yet.")).to_be_visible()
