"""The page of GPUs and queues."""

import re

from playwright.sync_api import expect

from tests.server.harness import held


def test_an_administrator_adds_changes_disables_and_deletes_a_type(site):
    page = site.start().sign_in()

    def expect_choices(*types):
        site.open("templates/shell")
        options = page.get_by_label("GPU", exact=True).get_by_role("option")
        expect(options).to_have_text(["None", "Any type", *types])
        site.open("gpus")

    page.get_by_role("link", name="GPUs").click()
    site.press("Add a GPU type")
    values = {"Name": "NVIDIA-V100-16GB", "Aliases": "V100", "Memory": "16", "Most steps at once": "1"}
    for label, value in (values | {"Node labels": "gpu-type=v100"}).items():
        page.get_by_role("dialog").get_by_label(label).fill(value)
    site.press("Save")
    expect(page.get_by_label("Memory")).to_have_attribute("aria-invalid", "true")
    page.get_by_label("Memory").fill("16Gi")
    site.press("Save")
    tile = page.get_by_role("region", name="NVIDIA-V100-16GB")
    expect(tile).to_contain_text("1 of 1 slot free")
    expect_choices("NVIDIA-V100-16GB · 16 GiB · 1 of 1 slot free")

    site.press("Change NVIDIA-V100-16GB")
    page.get_by_label("Most steps at once").clear()
    page.get_by_label("Most GPUs at once").fill("4")
    site.press("Save")
    expect(tile).to_contain_text("4 of 4 GPUs free")
    [stored] = site.api.get("/admin/gpus").json()
    assert (stored["aliases"], stored["node_selector"]) == (["V100"], {"gpu-type": "v100"})

    site.press("Disable NVIDIA-V100-16GB")
    expect(tile).to_contain_text("disabled")
    expect_choices()
    site.press("Delete NVIDIA-V100-16GB")
    site.press("Delete")
    expect(tile).to_be_hidden()
    assert site.api.get("/admin/gpus").json() == []


def test_who_holds_and_who_is_next(site, tmp_path):
    page = site.start(queues={"cpu-queue": {"max_concurrent": 1}}, gpu_types={"A40": {}}).sign_in()
    site.submit({"first": {"run": held(tmp_path / "gate")}})
    site.open("gpus")
    holding, waiting = (page.locator(".card", has_text=title) for title in ("Holding", "Next in line"))
    expect(holding).to_contain_text("first")
    site.submit({"second": {"run": "true"}})
    expect(waiting).to_contain_text(re.compile("admin.*second.*#1 in cpu-queue"))
    waiting.get_by_role("link", name="second").click()
    expect(site.details).to_contain_text(re.compile("queued.*cpu-queue"))

    site.press("Sign out")
    expect(page.get_by_label("Token")).to_be_visible()
    site.sign_in(site.server.token("student"))
    site.open("gpus")
    expect(holding).to_contain_text(re.compile("admin.*private"))
    expect(page.get_by_role("region", name="A40")).to_be_visible()
    expect(page.get_by_role("main").get_by_role("button")).to_have_count(0)
    (tmp_path / "gate").touch()
    expect(holding).to_contain_text("No step holds a slot.")
