"""A pipeline's steps as text and as a Mermaid chart."""

import re
from collections.abc import Iterator

from jobcube.pipelines.graph import in_order
from jobcube.pipelines.model import Pipeline, Step


def stages(pipeline: Pipeline) -> list[list[Step]]:
    """Each step stands one stage after the last that it needs. `finally` comes after all others."""
    steps = pipeline.steps
    depths: dict[str, int] = {}
    for name in in_order({name: step.needs for name, step in steps.items()}):
        peers = (other for other in steps[name].needs if steps[other].final == steps[name].final)
        depths[name] = 1 + max((depths[other] for other in peers), default=0)
    grouped: dict[tuple[bool, int], list[Step]] = {}
    for name, step in steps.items():
        grouped.setdefault((step.final, depths[name]), []).append(step)
    return [grouped[key] for key in sorted(grouped)]


def notes(step: Step) -> list[str]:
    flags = {
        step.template.name: step.template.name != "shell",
        "for each": step.fans_out,
        "conditional": step.body.when is not None,
        "always": step.always,
        "may fail": step.allow_failure,
    }
    return [note for note, applies in flags.items() if applies]


def as_tree(pipeline: Pipeline) -> Iterator[str]:
    yield pipeline.name
    all_stages = stages(pipeline)
    for number, stage in enumerate(all_stages, 1):
        fork, trunk = ("└─", "  ") if number == len(all_stages) else ("├─", "│ ")
        yield f"{fork} {'finally' if stage[0].final else f'stage {number}'}"
        for step in stage:
            remarks = f"  ({', '.join(notes(step))})" if notes(step) else ""
            needs = f"  ← {', '.join(step.needs)}" if step.needs else ""
            yield f"{trunk} {'└─' if step is stage[-1] else '├─'} {step.name}{remarks}{needs}"


def as_mermaid(pipeline: Pipeline) -> Iterator[str]:
    ids = {name: f"s{number}" for number, name in enumerate(pipeline.steps)}
    yield "flowchart TD"
    yield from (f"  {_node(ids[name], step)}" for name, step in pipeline.steps.items() if not step.final)
    if final := [step for step in pipeline.steps.values() if step.final]:
        yield "  subgraph finally"
        yield from (f"    {_node(ids[step.name], step)}" for step in final)
        yield "  end"
    for name, step in pipeline.steps.items():
        arrow = "-->" if step.body.when is None else "-.->"
        yield from (f"  {ids[other]} {arrow} {ids[name]}" for other in step.needs)


def _node(identifier: str, step: Step) -> str:
    lines = filter(None, (step.name, ", ".join(notes(step))))
    label = "<br>".join(re.sub(r"[^\w ,.-]", lambda found: f"#{ord(found[0])};", line) for line in lines)
    return f'{identifier}[["{label}"]]' if step.fans_out else f'{identifier}["{label}"]'
