"""Read a whole pipeline, and report every mistake in it at once."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from jobcube.config import Config
from jobcube.documents import describe, leaves, line_of, parse, read_bytes
from jobcube.errors import InvalidInput, Problem
from jobcube.pipelines.body import Findings
from jobcube.pipelines.files import find_files
from jobcube.pipelines.graph import cycles
from jobcube.pipelines.instances import mistakes_with
from jobcube.pipelines.interpolation import Mistake
from jobcube.pipelines.keys import PipelineKeys
from jobcube.pipelines.limits import MAX_EXPRESSIONS, MAX_STEPS
from jobcube.pipelines.model import Pipeline, Step
from jobcube.pipelines.params import declare_params, usable_params
from jobcube.pipelines.references import Names
from jobcube.pipelines.schedule import Schedule
from jobcube.pipelines.steps import StepReader
from jobcube.templates import Catalogue, search_paths

_NOT_PIPELINES = {
    ".py": "shell --command 'python {}'",
    ".sh": "shell --command 'sh {}'",
    ".ipynb": "notebook --notebook {}",
}


def load(
    source: str | Path | Mapping[str, Any],
    config: Config,
    *,
    base: Path | None = None,
    template_paths: Sequence[Path] | None = None,
    params: Mapping[str, Any] | None = None,
) -> Pipeline:
    """`base` replaces the folder that `files` are found in, and `template_paths` the search path.

    With the `params` that a run would get, a refusal also lists the mistakes that depend on them.
    """
    file = None if isinstance(source, Mapping) else str(source)
    data = read_source(source)
    base = Path(os.path.abspath(base or os.path.dirname(file or "")))
    findings = Findings(file, previewing=True)
    document = parse(data, file, findings.problems)
    if not isinstance(document, Mapping):
        raise InvalidInput(Problem(f"expected a pipeline with `steps`, not {describe(document)}", file, 1))

    findings.previewing = False
    keys = findings.decode(document, PipelineKeys)
    declared = declare_params(keys.get("params", {}), findings)
    files = find_files(keys.get("files", ()), base, findings)
    findings.previewing = True
    catalogue = Catalogue(search_paths(base, config) if template_paths is None else template_paths)
    reader = StepReader(keys.get("defaults"), catalogue, findings)
    steps = _read_steps(keys, reader)
    names = Names(declared, steps, findings)
    for name, step in steps.items():
        if needs := names.needs_of(step, reader.needs_nodes[name]):
            steps[name] = replace(step, needs=needs)
    for cycle in cycles({name: step.needs for name, step in steps.items()}):
        names.unresolved.update(cycle)
        message = f"steps need each other in a cycle: {' -> '.join(cycle)}"
        findings.problems.append(Problem(message, file, steps[cycle[0]].line, cycle[0]))

    schedule = _schedule(keys.get("schedule"), document, findings)
    pipeline = Pipeline(
        name=keys.get("name") or (Path(file).stem if file else "pipeline"),
        file=file,
        base=base,
        source=data,
        params=declared,
        param_lines={str(name): line_of(name) for name in document["params"]} if declared else {},
        files=files,
        parallelism=keys.get("parallelism"),
        private_workspaces="workspace" in keys,
        steps=steps,
        schedule=schedule,
    )
    if params is not None:
        _add_mistakes_with(params, pipeline, names.unresolved, findings.problems)
    findings.problems[:] = _once_for_defaults(findings.problems, keys.get("defaults"), steps)
    findings.finish()
    return replace(pipeline, warnings=tuple(findings.problems))


def _add_mistakes_with(
    params: Mapping[str, Any], pipeline: Pipeline, unresolved: set[str], problems: list[Problem]
) -> None:
    """Only to a refusal: whoever gets a pipeline previews it anyway, with more at hand."""
    if all(problem.warning for problem in problems) and not usable_params(pipeline, params)[1]:
        return
    steps = {
        name: replace(step, needs=tuple(other for other in step.needs if other not in unresolved))
        for name, step in pipeline.steps.items()
        if name not in unresolved
    }
    known = set(problems)
    problems += [
        found for found in mistakes_with(replace(pipeline, steps=steps), params) if found not in known
    ]


def _schedule(written: Any, document: Mapping[str, Any], findings: Findings) -> Schedule | None:
    if not isinstance(written, dict):
        return written and Schedule(cron=written)
    if "cron" not in document["schedule"]:
        findings.report(document["schedule"], "the key 'cron' is required", "schedule")
    return Schedule(**written) if "cron" in written else None


def read_source(source: str | Path | Mapping[str, Any]) -> bytes:
    if isinstance(source, Mapping):
        return _as_json(source)
    if way := _NOT_PIPELINES.get(Path(source).suffix):
        name = source if re.fullmatch(r"[\w./-]+", str(source)) else "FILE"
        message = f"is not a pipeline; to run it: jobcube template run {way.format(name)}"
        raise InvalidInput(Problem(message, str(source)))
    return read_bytes(source)


def _as_json(source: Mapping[str, Any]) -> bytes:
    """A dict takes the same way in as a file, so it meets the same limits and can be stored."""

    def convert(value: object) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, Mapping):
            return dict(value)
        raise TypeError(f"it holds a {type(value).__name__}")

    try:
        return json.dumps(source, default=convert, allow_nan=False, indent=1).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"a pipeline must be plain data that JSON can hold: {error}") from None


def _read_steps(keys: Mapping[str, Any], reader: StepReader) -> dict[str, Step]:
    findings = reader.findings
    sections = {}
    for key in ("steps", "finally"):
        section = keys.get(key, {})
        if isinstance(section, Mapping):
            sections[key] = section
        else:
            message = f"{key}: expected each step under its name, as in `train:`, not {describe(section)}"
            findings.add(Mistake(message, line_of(section)))
    if sections.get("steps") == {}:
        findings.add(Mistake("the pipeline has no steps; add them under `steps`", 1))
    if (count := sum(map(len, sections.values()))) > MAX_STEPS:
        findings.add(Mistake(f"{count:,} steps are over the limit of {MAX_STEPS:,}", 1, costly=True))
    if _expressions(sections) + count * _expressions(reader.defaults) > MAX_EXPRESSIONS:
        findings.add(
            Mistake(
                f"the pipeline has more than the limit of {MAX_EXPRESSIONS:,} expressions", 1, costly=True
            )
        )

    steps: dict[str, Step] = {}
    for key, section in sections.items():
        for name, node in section.items():
            step = reader.read(name, node, final=key == "finally")
            if (first := steps.setdefault(step.name, step)) is not step:
                findings.add(Mistake(f"the step on line {first.line} already has this name", step.line))
    return steps


def _expressions(node: Any) -> int:
    count, pending = 0, [node]
    for node in pending:
        if isinstance(node, str):
            count += node.count("{{")
        else:
            pending += node.values() if isinstance(node, dict) else node
    return count


def _once_for_defaults(problems: list[Problem], defaults: Any, steps: Mapping[str, Step]) -> list[Problem]:
    """A mistake under `defaults` is found again in every step."""
    if not problems:
        return problems
    lines = set(map(line_of, leaves(defaults))) - {step.line for step in steps.values()}
    unique: dict[Problem, Problem] = {}
    for problem in problems:
        unique.setdefault(problem._replace(step=None) if problem.line in lines else problem, problem)
    return list(unique.values())
