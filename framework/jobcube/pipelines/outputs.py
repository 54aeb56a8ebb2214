"""Read what a step appended to $JOBCUBE_OUTPUTS."""

from typing import Any

from jobcube.documents import describe
from jobcube.errors import InvalidInput
from jobcube.pipelines.model import Step
from jobcube.templates.values import typed
from jobcube.workload import MAX_OUTPUT_BYTES


def read_outputs(step: Step, raw: bytes) -> dict[str, Any]:
    """Declared outputs are typed and must be there; the others are text. A name's last line wins."""
    if len(raw) > MAX_OUTPUT_BYTES:
        raise InvalidInput(
            f"the outputs are over the limit of {MAX_OUTPUT_BYTES >> 20} MiB; write a file instead"
        )
    try:
        lines = raw.decode("utf-8-sig").split("\n") if raw else []
    except UnicodeDecodeError:
        raise InvalidInput("the outputs are not UTF-8 text; write binary data to a file instead") from None

    problems = []
    outputs: dict[str, Any] = {}
    for number, line in enumerate(lines, 1):
        name, equals, text = line.removesuffix("\r").partition("=")
        if equals and name.strip():
            outputs[name.strip()] = text
        elif line.strip():
            problems.append(
                f"line {number} of the outputs is not name=value: {describe(line)}; a value cannot span lines"
            )
            break
    others = outputs.keys() - step.outputs.keys()
    for name, schema in step.outputs.items():
        if name in outputs:
            try:
                outputs[name] = typed(outputs[name], schema)
            except ValueError as error:
                problems.append(f"output '{name}': {error}")
        elif "default" in schema:
            outputs[name] = schema["default"]
        else:
            wrote = f"; it wrote {', '.join(sorted(others)[:10])}" if others else ""
            problems.append(f"the declared output '{name}' was not written to $JOBCUBE_OUTPUTS{wrote}")
    if problems:
        raise InvalidInput(*problems)
    return outputs
