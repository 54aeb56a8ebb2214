"""JSON goes through the YAML parser too, which knows lines. This closes the gaps between the two."""

import json
import re

# An unclosed string or comment runs to the end, so that no text is scanned twice.
_STRING = r'"(?:[^"\\]|\\.)*+"?'
# Each matches either a whole stretch to keep, as group 1, or something to blank.
_COMMENT = re.compile(rf'((?:[^"/]++|{_STRING})++)|//[^\r\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_TRAILING_COMMA = re.compile(rf'((?:[^",]++|{_STRING}|,(?!\s*+[\]}}]))++)|,', re.DOTALL)
_SURROGATE_PAIR = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..")
# JSON allows these raw in a string. YAML refuses them, or takes them for line ends.
_NOT_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def json_as_yaml(text: str) -> str:
    """The same value on the same lines. Comments and trailing commas, which editors allow, are accepted."""
    if not _is_json(text):
        text = _TRAILING_COMMA.sub(_blank, _COMMENT.sub(_blank, text))
        _check(text)
    text = text.replace("\t", " ").replace(r"\\", r"\x5c")  # Every backslash now starts an escape.
    return _NOT_YAML.sub(_escape, _SURROGATE_PAIR.sub(_escape, text))


def _check(text: str) -> None:
    try:
        json.loads(text, parse_int=len, object_pairs_hook=len)  # Only the syntax matters: build little.
    except RecursionError:
        return  # The reader refuses it by its own limit.


def _is_json(text: str) -> bool:
    try:
        _check(text)
    except json.JSONDecodeError:
        return False
    return True


def _blank(match: re.Match[str]) -> str:
    return match[1] or re.sub(r"[^\r\n]", " ", match[0])


def _escape(match: re.Match[str]) -> str:
    character = json.loads(f'"{match[0]}"')
    return f"\\U{ord(character):08x}"
