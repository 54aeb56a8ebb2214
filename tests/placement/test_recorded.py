import json

from jobcube.placement.fit import explain
from jobcube.placement.inventory import read_snapshot
from jobcube.placement.manifests import pods_of


def test_every_verdict_of_the_real_hami_scheduler(shared_data):
    folder = shared_data / "hami"
    cases = [json.loads(line) for line in (folder / "verdicts.jsonl").read_text().splitlines()]
    assert len(cases) == 315
    for case in cases:
        cluster = read_snapshot((folder / "clusters" / f"{case['cluster']}.json").read_bytes())
        found = explain(pods_of([case["pod"]]), cluster)
        assert (found.verdict, found.nodes) == (case["verdict"], sorted(case["nodes"])), case
        assert bool(found.reasons) == (found.verdict != "fits"), case
