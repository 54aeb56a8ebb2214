import codecs
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobcube.documents import parse, read, reader, to_data
from jobcube.errors import InvalidInput

CLEAN = 'name: café\nsteps:\n  a:\n    run: |\n      echo 1\n      echo 2\n    args: {x: "1", y: [2]}\n'
MEANING = {"name": "café", "steps": {"a": {"run": "echo 1\necho 2\n", "args": {"x": "1", "y": [2]}}}}


def refusal(data, file="f.yaml"):
    with pytest.raises(InvalidInput) as caught:
        parse(data if isinstance(data, bytes) else data.encode(), file)
    return str(caught.value)


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-16"),
        f"# a comment\n---\n{CLEAN}---\n".encode(),
        json.dumps(MEANING, indent="\t").encode(),
    ],
    ids=["plain", "bom", "crlf", "utf-16", "markers", "json"],
)
def test_a_file_means_the_same_however_it_was_saved(data):
    assert to_data(parse(data)) == MEANING


def test_scalars_keep_their_text_and_line():
    document = parse(b"a: 3.10\n\nb:\n  - '010'\n  - !!str 5\n")
    assert [(node, node.line, node.quoted) for node in (document["a"], *document["b"])] == [
        ("3.10", 1, False),
        ("010", 4, True),
        ("5", 5, True),
    ]


def test_untyped_values_follow_yaml_1_2():
    document = parse(b"[no, 1:30, 2024-01-02, 1e-3, 010, 0x1f, true, ~, .inf, 1e999, '1']")
    assert to_data(document) == ["no", "1:30", "2024-01-02", 0.001, 10, 31, True, None, ".inf", "1e999", "1"]


def test_own_keys_beat_merged_ones_and_earlier_merges_beat_later():
    document = parse(b"a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc:\n  x: 3\n  <<: [*a, *b]\n")
    assert to_data(document["c"]) == {"x": 3, "y": 1, "z": 2}


def test_duplicate_keys_can_be_collected_with_other_mistakes():
    problems = []
    assert parse(b"a: 1\nb: 2\na: 3\n", "f.yaml", problems)["b"] == "2"
    assert list(map(str, problems)) == ["f.yaml:3: duplicate key 'a'; it is already on line 1"]
    assert "f.json:2: duplicate key 'a'" in refusal('{"a": 1,\n"a": 2}', "f.json")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a:\n\tb: 1\n", "f.yaml:2: is indented with a tab"),
        ("a: 1\nb: {{ params.x }}\n", "f.yaml:2: a value that starts with {{ must be in quotes"),
        ("a: 1\nb: {{ params.x }} y\n", "f.yaml:2: a value that starts with {{ must be in quotes"),
        ("run: echo a: b\n", "put a value that contains ': ' in quotes"),
        ("a:\u00a01\nb: 2\n", "f.yaml:1: has the character U+00A0 after a key"),
        ("a: 1\nb：2\nc: 3\n", "f.yaml:2: has the character U+FF1A after a key"),
        ("```yaml\na: 1\n```\n", "f.yaml:1: has a Markdown fence"),
        ("a: 'open\nb: 2\n", "starts on line 1"),
        ("a: 1\n---\nb: 2\n", "f.yaml:3: holds a second document"),
        ("a: &a [*a]\n", "*a names no anchor above it"),
        ("a: !!python/name:os.getcwd x\n", "the tag !!python/name:os.getcwd is not supported"),
        ("a: 1\nb: \x07\n", "f.yaml:2: has a control character"),
        ("a: 1\nb: café\n".encode("latin-1"), "f.yaml:2: is not UTF-8"),
    ],
)
def test_a_mistake_is_named_with_its_line(text, message):
    assert message in refusal(text)


def test_json_may_have_comments_and_trailing_commas_but_no_other_liberty():
    text = '{\n  // why\n  "url": "http://x/*y*/", /* and\n this */ "n": [1, 2,],\n}'
    document = parse(text.encode(), "f.json")
    assert to_data(document) == {"url": "http://x/*y*/", "n": [1, 2]}
    assert document["n"].line == 4
    assert "f.json:2: is not valid JSON" in refusal('{"a":\n[1 2]}', "f.json")


KEY = st.text(max_size=80)  # The YAML parser refuses a key that is written in over 1,024 characters.
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEY, inner, max_size=3),
    max_leaves=8,
)


@given(st.dictionaries(KEY, JSON, max_size=3), st.booleans())
def test_any_json_reads_back(value, escaped):
    assert to_data(parse(json.dumps(value, ensure_ascii=escaped).encode())) == value


def laughs(first):
    levels = (f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12))
    return "\n".join((f"a0: &a0 {first}", *levels))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param("#" * (reader.MAX_BYTES + 1), "larger than the limit of 8 MiB", id="size"),
        pytest.param("[" * 100_000, "nests deeper than the limit of 64", id="depth"),
        pytest.param('{"a":' * 100_000, "nests deeper than the limit of 64", id="json depth"),
        pytest.param(
            "a0: &a0 []\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 99)),
            "nests deeper than the limit of 64",
            id="depth by alias",
        ),
        pytest.param(laughs("x"), "limit of 400,000 keys and values", id="many aliases"),
        pytest.param(laughs("x" * 100_000), "aliases expand to more than the limit", id="long aliases"),
    ],
)
def test_input_past_a_limit_is_refused(text, message):
    assert message in refusal(text)


@pytest.mark.parametrize(
    ("path", "message"), [("absent", "No such file"), (".", "Is a directory"), ("/dev/zero", "8 MiB")]
)
def test_what_is_no_ordinary_file_is_refused(path, message):
    with pytest.raises(InvalidInput, match=message):
        read(path)
