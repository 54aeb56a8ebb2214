"""`jobcube template build`."""

import click

from jobcube.cli.options import config_option, json_option, print_result
from jobcube.cli.template_run import catalogue
from jobcube.errors import InvalidInput
from jobcube.templates import images


@click.command()
@click.argument("name")
@click.argument("options", nargs=-1, metavar="[-- BUILDER_OPTION...]")
@click.option("-t", "--tag", help="The image's name. Default: localhost/NAME:1.")
@click.option("--base-image", help="Build on this image in place of the Dockerfile's BASE_IMAGE.")
@click.option("--builder", type=click.Choice(images.BUILDERS), help="Default: the first that is installed.")
@click.option("--push", is_flag=True, help="Push the image to the registry in its name.")
@json_option
@config_option
def build(
    name: str,
    options: tuple[str, ...],
    tag: str | None,
    base_image: str | None,
    builder: str | None,
    push: bool,
    as_json: bool,
) -> None:
    """Build a template's image from its Dockerfile."""
    folder = catalogue().folder(name)
    if push and not tag:
        raise InvalidInput(
            "--push needs a --tag that names the registry, such as registry.example/ml/train:1"
        )
    tag = tag or f"localhost/{name.lower()}:1"
    builder = images.find_builder(builder)
    images.build_image(builder, folder, tag, base_image=base_image, options=options)
    if push:
        images.push_image(builder, tag)
    print_result(as_json, {"image": tag, "builder": builder, "pushed": push}, tag)
