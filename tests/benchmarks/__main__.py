"""Runs jobcube and its peers side by side: `make bench ARGS=--help`.

Each module here that has a `races()` is a table.
"""

import os
import pkgutil
import platform
import tempfile
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import click
import pytest

from tests.support import isolation

NAMES = [each.name for each in pkgutil.iter_modules([str(Path(__file__).parent)]) if each.name != "__main__"]
TABLES = [name for name in NAMES if hasattr(import_module(f"{__package__}.{name}"), "races")]


@click.command()
@click.argument("tables", nargs=-1, type=click.Choice(TABLES))
@click.option("-k", "word", default="", help="Only the races whose titles hold this.")
@click.option("--without", multiple=True, help="Leave out the runners whose names hold this.")
@click.option("--rounds", type=click.IntRange(1), default=5, show_default=True, help="Times for each runner.")
@click.option("--slow", is_flag=True, help="Add Metaflow, KFP, Prefect and Snakemake.")
@click.option("--size", type=click.IntRange(1), help="Use this many steps. The goals then do not apply.")
def main(tables, word, without, rounds, slow, size):
    """Run the races of these tables, by default all."""
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}; {rounds=}")
    with tempfile.TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        isolation.isolate(patch, Path(home))
        for table in tables or TABLES:
            for race in import_module(f"{__package__}.{table}").races():
                if word not in race.title:
                    continue
                if slow:
                    race.runners |= race.slow_runners
                for name in [name for name in race.runners if any(each in name for each in without)]:
                    del race.runners[name]
                if size and race.work:
                    race.title += f", as {size}"
                    race.work, race.goals = replace(race.work, size=size), {}
                race.report(race.run(rounds))


main()
