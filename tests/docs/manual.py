"""Reads the project's Markdown. docs/development.md says how its blocks are marked."""

import re
from dataclasses import dataclass

from markdown_it import MarkdownIt

from tests.support import REPO

MANUAL = [REPO / "README.md", REPO / "CHANGELOG.md", *sorted(REPO.glob("docs/*.md"))]
PAGES = [*MANUAL, *sorted(REPO.glob("job-template/*/README.md"))]


@dataclass
class Block:
    language: str
    marks: list[str]
    text: str
    line: int


def name(page):
    return str(page.relative_to(REPO))


def _tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page):
    fences = [(token, token.info.split() or [""]) for token in _tokens(page) if token.type == "fence"]
    return [Block(words[0], words[1:], token.content, token.map[0] + 1) for token, words in fences]


def _inline(page):
    return [child for token in _tokens(page) for child in token.children or ()]


def links(page):
    found = (token.attrs.get("href") or token.attrs.get("src") for token in _inline(page))
    return [target for target in found if target and "://" not in target]


def code_spans(page):
    return [token.content for token in _inline(page) if token.type == "code_inline"]


def anchors(page):
    """The headings, as GitHub names them."""
    tokens = _tokens(page)
    titles = [tokens[at + 1].content for at, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
