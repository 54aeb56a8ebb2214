"""When a group of replicas is done, and whose result counts. Both backends judge by this."""

from collections.abc import Mapping

from msgspec.structs import replace

from jobcube.workload import Attempt, Ending, Outcome, Usage


def verdict(attempt: Attempt, ended: Mapping[str, Outcome]) -> Outcome | None:
    """The attempt's outcome, or None while it is open. The replicas still running must then be stopped.

    `ended` holds the replicas that ended by themselves, by name.
    """
    replicas = attempt.replicas
    deciders = [ended.get(replica.name) for replica in replicas if replica.role.decides]
    successes = [outcome for outcome in deciders if outcome and outcome.ending is Ending.SUCCEEDED]
    failures = {name: outcome for name, outcome in ended.items() if outcome.ending is not Ending.SUCCEEDED}
    if len(successes) == len(deciders):
        result = successes[0]
    elif failures:
        # A disrupted replica takes a while to end, and its peers often notice and fail before it has.
        name = min(
            failures, key=lambda n: (failures[n].ending is not Ending.DISRUPTED, failures[n].finished_at or 0)
        )
        reason = f"{name}: {failures[name].reason}" if len(replicas) > 1 else failures[name].reason
        result = replace(failures[name], replica=name, reason=reason)
    else:
        return None
    if len(replicas) == 1:
        return result
    outcomes = ended.values()
    return replace(
        result,
        usage=Usage(
            max((outcome.usage.peak_memory or 0 for outcome in outcomes), default=0) or None,
            max((outcome.usage.cpu_seconds or 0 for outcome in outcomes), default=0) or None,
        ),
        started_at=min((outcome.started_at for outcome in outcomes if outcome.started_at), default=None),
        finished_at=max((outcome.finished_at for outcome in outcomes if outcome.finished_at), default=None),
    )
