"""The order of steps."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence

Needs = Mapping[str, Sequence[str]]


def in_order(needs: Needs) -> list[str]:
    """Each step after those that it needs. Steps in or behind a cycle are left out."""
    waiting = {name: len(needed) for name, needed in needs.items()}
    dependants: dict[str, list[str]] = {name: [] for name in needs}
    for name, needed in needs.items():
        for other in needed:
            dependants[other].append(name)
    order = [name for name, count in waiting.items() if not count]
    for name in order:
        for dependant in dependants[name]:
            waiting[dependant] -= 1
            if not waiting[dependant]:
                order.append(dependant)
    return order


def cycles(needs: Needs) -> Iterator[list[str]]:
    """Paths such as [a, b, a], in which each step needs the next. No two share a step."""
    done = set(in_order(needs))
    for start in needs:
        if start in done:
            continue
        path = {start: deque(needs[start])}  # What is left to visit from each step on the way here.
        while path:
            name = next(reversed(path))
            if not path[name]:
                done.add(path.popitem()[0])
            elif (other := path[name].popleft()) in path:
                cycle = [other]
                while other in path:
                    cycle.append(path.popitem()[0])
                done.update(cycle)
                yield cycle[::-1]
            elif other not in done:
                path[other] = deque(needs[other])
