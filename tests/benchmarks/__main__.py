"""Runs jobcube and its peers side by side: `make bench ARGS=--help`."""

import itertools
import os
import platform
import tempfile
from dataclasses import replace
from pathlib import Path

import click
import pytest

from tests.benchmarks import cluster, local
from tests.support import isolation


@click.command()
@click.argument("words", nargs=-1)
@click.option("--rounds", type=click.IntRange(1), default=5, show_default=True, help="Times for each runner.")
@click.option("--slow", is_flag=True, help="Add Metaflow, KFP, Prefect and Snakemake.")
@click.option("--size", type=click.IntRange(1), help="Use this many steps. The goals then do not apply.")
def main(words, rounds, slow, size):
    """Run the races whose titles hold one of WORDS, by default all."""
    print(
        f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, {rounds} rounds"
    )
    with tempfile.TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        isolation.isolate(patch, Path(home))
        for race in itertools.chain(local.races(slow), cluster.races()):
            if words and not any(word in race.title for word in words):
                continue
            if size and race.work:
                race.title, race.work, race.goals = (
                    f"{race.title}, as {size}",
                    replace(race.work, size=size),
                    {},
                )
            race.report(race.run(rounds))


main()
