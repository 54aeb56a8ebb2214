"""Right-sizing: what to ask for next time, when a request was far from what the step used."""

import math

from jobcube.units import MIB, describe_memory, format_cpu, format_memory
from jobcube.workload import Task, Usage

HEADROOM = 1.4
FAR_OFF = 3  # Times the use.
NEARLY_FULL = 0.9
LEAST_SECONDS = 1  # A shorter step has no average use of the CPU worth the name.
LEAST_WASTED_MEMORY = 1024 * MIB
LEAST_WASTED_CORES = 1


def right_size(task: Task, usage: Usage, seconds: float) -> str | None:
    """One line of advice for an attempt that ran for `seconds`, or None if its request was fair."""
    if "NO_RESOURCE_CHECK" in task.env:
        return None
    asked = task.own_resources or task.resources
    found, better = [], []
    if asked.memory and (peak := usage.peak_memory):
        wasteful = asked.memory > max(FAR_OFF * peak, peak + LEAST_WASTED_MEMORY)
        if wasteful or peak > NEARLY_FULL * asked.memory:
            unit = 1024 * MIB if peak > 2048 * MIB else 128 * MIB
            # Rounded, so that the instances of a fan-out share one line of advice.
            most = min(math.ceil(peak / unit) * unit, max(peak, asked.memory))
            found.append(f"up to {describe_memory(most)} of its {describe_memory(asked.memory)} of memory")
            better.append(f"memory: {format_memory(math.ceil(HEADROOM * peak / unit) * unit)}")
    if asked.cpu and usage.cpu_seconds is not None and seconds >= LEAST_SECONDS:
        cores = usage.cpu_seconds / seconds
        enough = max(1, math.ceil(2 * HEADROOM * cores)) / 2
        if asked.cpu > max(FAR_OFF * cores, cores + LEAST_WASTED_CORES) or cores > 2 * asked.cpu:
            found.append(f"{cores:.1f} of its {format_cpu(asked.cpu)} cores on average")
            better.append(f"cpu: {format_cpu(enough)}")
    return f"used {' and '.join(found)}; try resources: {{{', '.join(better)}}}" if found else None
