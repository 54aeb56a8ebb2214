"""Short ways into a run's JSON."""


def states(run):
    return {name: step["state"] for name, step in run["steps"].items()}


def outputs(run, step):
    return run["steps"][step]["outputs"]


def reason(run, step):
    return run["steps"][step]["reason"]


def assert_explained(run):
    """A step that is not running or succeeded has a reason."""
    steps = run["steps"].items()
    assert [
        n for n, step in steps if step["state"] not in ("running", "succeeded") and not step["reason"]
    ] == []
