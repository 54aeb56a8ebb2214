"""The graph's layout, the time axis, and the pages in each theme and width."""

import random
from itertools import combinations

from playwright.sync_api import expect

LAY_OUT = """async ([needs, finals]) => {
    const { fold } = await import("./static/run/folding.js");
    const { layOut, BOX } = await import("./static/run/layout.js");
    const { places, width, height } = layOut(fold(needs, finals));
    const plain = ({ box, x, y }) => ({ ...box, x, y, needs: box.needs.map((need) => need.id) });
    return { boxes: places.map(plain), width, height, size: BOX };
}"""


def random_graph(chance):
    size, density = chance.randint(1, 40), chance.choice([0.02, 0.1, 0.4])
    needs = {f"s{n}": [f"s{m}" for m in range(n) if chance.random() < density] for n in range(size)}
    return dict(chance.sample(list(needs.items()), size)) | {"last": []}


def test_boxes_never_overlap_and_every_need_is_drawn(site):
    page = site.start().sign_in()
    chance = random.Random(1)
    for needs in [random_graph(chance) for _ in range(40)]:
        drawing = page.evaluate(LAY_OUT, [needs, ["last"]])
        boxes, size = drawing["boxes"], drawing["size"]
        assert sorted(step for box in boxes for step in box["steps"]) == sorted(needs)
        for one, other in combinations(boxes, 2):
            assert abs(one["x"] - other["x"]) > size["width"] or abs(one["y"] - other["y"]) > size["height"]
        upstream = {}
        for box in sorted(boxes, key=lambda box: box["x"]):
            assert 0 < box["x"] < drawing["width"] - size["width"]
            assert 0 < box["y"] < drawing["height"] - size["height"]
            upstream[box["id"]] = set(box["steps"]).union(*(upstream[need] for need in box["needs"]))
            assert all(set(needs[step]) <= upstream[box["id"]] for step in box["steps"])
        assert upstream["last"] == set(needs)

    wide = {"top": []} | {f"s{n}": ["top"] for n in range(1000)}
    assert [box["kind"] for box in page.evaluate(LAY_OUT, [wide, []])["boxes"]] == ["step", "parallel"]
    resumed_next_day = """async () => {
        const { timeAxis } = await import("./static/run/phases.js");
        return [0, 30, 86400, 86410].map(timeAxis([{ from: 0, to: 30 }, { from: 86400, to: 86410 }]).percent);
    }"""
    assert page.evaluate(resumed_next_day) == [0, 75, 75, 100]
    spans = """async (lengths) => lengths.map((await import("./static/ui/format.js")).span)"""
    assert page.evaluate(spans, [0.5, 59.96, 61, 3661, 90000]) == ["500ms", "1m", "1m 1s", "1h 1m", "1d 1h"]


def test_themes_and_a_narrow_window(site):
    page = site.start(gpu_types={"A40": {"max_gpus": 2}}).sign_in()
    light, dark = "rgb(246, 247, 249)", "rgb(15, 17, 21)"
    expect(page.locator("body")).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", dark)
    site.press("Theme: system")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", light)

    page.set_viewport_size({"width": 380, "height": 700})
    run = site.submit({"a": {"run": "seq -s- 500"}, "b": {"run": "true", "needs": ["a"]}})
    titles = {
        f"runs/{run}": "demo",
        "runs": "Runs",
        "submit": "Submit",
        "notebook": "notebook",
        "gpus": "GPUs",
    }
    titles |= {
        "templates": "Templates",
        "templates/tf_distributed_train_k8s": "tf_",
        "schedules": "Schedules",
    }
    unlabelled = (
        "all => all.filter(each => !each.labels.length && !each.ariaLabel).map(each => each.outerHTML)"
    )
    for path, title in titles.items():
        site.open(path)
        expect(page.get_by_role("heading", level=1)).to_contain_text(title)
        assert page.evaluate("document.documentElement.scrollWidth") <= 380, path
        assert page.locator("input, select, textarea").evaluate_all(unlabelled) == []
