"""Holds what cannot be run to the code: links, commands, settings, pipelines and quoted messages."""

import ast
import re
from pathlib import Path

import click
import pytest
import yaml

import jobcube
from jobcube.cli import main
from jobcube.config import Config, load_config
from tests.docs.manual import MANUAL, PAGES, anchors, blocks, code_spans, links, name
from tests.support import REPO, write

DOCS = REPO / "docs"
each_page = pytest.mark.parametrize("page", PAGES, ids=name)


def leaves(command=main, path=()):
    """Every command, by its words. What follows `template run` is a template's name."""
    if not isinstance(command, click.Group) or path == ("template", "run"):
        return {path: command}
    context, found = click.Context(command), {}
    for word in command.list_commands(context):
        found |= leaves(command.get_command(context, word), (*path, word))
    return found


@each_page
def test_links_lead_somewhere(page):
    broken = []
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_the_readme_lists_every_page():
    listed = {REPO / link for link in links(REPO / "README.md")}
    assert set(MANUAL) - listed == {REPO / "README.md"}


def test_the_reference_lists_every_command():
    spans = code_spans(DOCS / "reference.md")
    listed = {tuple(word for word in span.split() if word.islower()) for span in spans}
    assert not leaves().keys() - listed


@each_page
def test_commands_that_are_only_shown_exist_with_their_options(page):
    shown = [line for block in blocks(page) if block.language == "console" for line in block.text.split("\n")]
    commands = leaves()
    for line in (*shown, *code_spans(page)):
        if not (written := re.match(r"(?:\$ )?jobcube ([a-z][^#|]*)", line)):
            continue
        words = tuple(written[1].split())
        matches = [path for path in commands if path[: len(words)] == words[: len(path)]]
        assert matches, line
        if matches != [("template", "run")]:
            options = {flag for path in matches for one in commands[path].params for flag in one.opts}
            assert {word for word in words if re.match(r"-+\w", word)} <= options | {"--help"}, line


@each_page
def test_every_block_says_how_it_is_checked(page):
    for block in blocks(page):
        assert block.language in ("sh", "python", "console", "text", "yaml", "json", "dockerfile"), block
        assert all(
            re.fullmatch(r"install|cluster|server|background|output|exit=\d+", mark) for mark in block.marks
        ), block


@each_page
def test_pipelines_and_settings_are_valid(page):
    for block in blocks(page):
        if block.language != "yaml":
            continue
        keys = yaml.load(block.text.partition("\n---\n")[0], yaml.BaseLoader) or {}  # Allows duplicates.
        if "steps" in keys:
            for file in keys.get("files", ()):
                Path(file).touch()
            jobcube.load(write("pipeline.yaml", block.text))
        elif keys.keys() & set(Config.__struct_fields__) and "settings" not in keys:  # Not the chart's.
            load_config(write("settings.yaml", block.text))


def spoken():
    """Every string in the package, with `…` for what is filled in."""
    for file in (REPO / "framework" / "jobcube").rglob("*.sh"):
        yield file.read_text()
    for file in (REPO / "framework" / "jobcube").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            parts = node.values if isinstance(node, ast.JoinedStr) else [node]
            if isinstance(node, ast.JoinedStr | ast.Constant):
                yield "".join(str(part.value) if isinstance(part, ast.Constant) else "…" for part in parts)


def test_troubleshooting_quotes_real_messages():
    text = (DOCS / "troubleshooting.md").read_text(encoding="utf-8")
    quoted = re.findall(r"(?m)^\| `([^`]+)` \|", text)
    said = "\n".join(spoken())
    assert len(quoted) > 20
    assert not [one for one in quoted if not re.search(".*".join(map(re.escape, one.split("…"))), said)]
