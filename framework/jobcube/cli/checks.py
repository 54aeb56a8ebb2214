"""Commands that look at a pipeline without running it."""

import gc
import sys

import click

from jobcube.cli.options import current_config, json_option, params_option, print_json
from jobcube.errors import InvalidInput, Problem

pipeline_argument = click.argument("file", metavar="PIPELINE", type=click.Path())


@click.command()
@pipeline_argument
@params_option
@json_option
def validate(file: str, params: dict[str, str], as_json: bool) -> None:
    """Report every mistake in a pipeline, as far as its params decide it."""
    from jobcube.pipelines import load
    from jobcube.pipelines.instances import mistakes_with
    from jobcube.pipelines.params import missing_params

    gc.disable()  # Nothing here becomes garbage, and looking for it takes a third of the time.
    problems: list[Problem] = []
    name = steps = None
    try:
        pipeline = load(file, current_config(), params=params)
        name, steps = pipeline.name, len(pipeline.steps)
        problems += pipeline.warnings
        problems += [problem._replace(warning=True) for problem in missing_params(pipeline, params)]
        problems += mistakes_with(pipeline, params)
    except InvalidInput as error:
        problems += error.problems
    valid = all(problem.warning for problem in problems)

    if as_json:
        listed = [problem._asdict() for problem in problems]
        print_json({"valid": valid, "pipeline": name, "steps": steps, "problems": listed})
    elif valid:
        click.echo(f"{file} is valid: {steps} step{'s' * (steps != 1)}")
    if problems:
        click.echo("\n".join(map(str, problems)), err=True)
    sys.exit(0 if valid else InvalidInput.exit_code)


@click.command()
@pipeline_argument
@click.option(
    "--format", "style", type=click.Choice(["text", "mermaid"]), default="text", help="Default: text."
)
@click.option("--mermaid", is_flag=True, help="Short for --format mermaid.")
@json_option
def graph(file: str, style: str, mermaid: bool, as_json: bool) -> None:
    """Draw a pipeline's steps, and what each one needs."""
    from jobcube.pipelines import drawing, load

    pipeline = load(file, current_config())
    if as_json:
        steps = {
            step.name: {
                "template": step.template.name,
                "needs": step.needs,
                "stage": number,
                "finally": step.final,
            }
            for number, stage in enumerate(drawing.stages(pipeline), 1)
            for step in stage
        }
        print_json({"pipeline": pipeline.name, "steps": steps})
    else:
        draw = drawing.as_mermaid if mermaid or style == "mermaid" else drawing.as_tree
        click.echo("\n".join(draw(pipeline)))
