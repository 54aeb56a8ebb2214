import pytest

from jobcube.documents import parse
from jobcube.templates.values import as_schema, typed


def node(text):
    return parse(f"value: {text}".encode())["value"]


@pytest.mark.parametrize(
    ("schema", "written", "value"),
    [
        *(("string", text, text) for text in ("no", "3.10", "010", "1:30", "2024-01-02", "1e-3", "true")),
        ("number", "1e-3", 0.001),
        ("integer", '"3"', 3),
        ("integer", "010", 10),
        ("integer", "1e3", 1000),
        ("integer", "10_000", 10000),
        ("boolean", "no", False),
        ("{type: array, items: {type: string}}", "[3.10, no]", ["3.10", "no"]),
        ("{type: array, items: {type: number}}", '"[1e-3, 2]"', [0.001, 2]),
        ("{type: object, properties: {v: {type: string}}}", "{v: 1.0, n: 1.0}", {"v": "1.0", "n": 1.0}),
        ("{type: [string, number]}", "2", 2),
        ("{type: [string, number]}", "'2'", "2"),
        ("{enum: ['3.9', '3.10']}", "3.10", "3.10"),
        ("{enum: [3, '3.10']}", "3.10", "3.10"),
        ("{type: array, items: {type: string}}", "'[3.10]'", ["3.10"]),
        ("{type: string, enum: [3.9, 3.10]}", "3.10", "3.10"),
        ("{anyOf: [{type: string}, {type: 'null'}]}", "3.10", "3.10"),
        ("{anyOf: [{type: integer}, {const: auto}]}", "'4'", 4),
        ("{$ref: '#/$defs/v', $defs: {v: {type: string}}}", "1.0", "1.0"),
    ],
)
def test_the_schema_decides_the_type(schema, written, value):
    assert repr(typed(node(written), as_schema(node(schema)))) == repr(value)


@pytest.mark.parametrize(
    ("schema", "written", "message"),
    [
        ("integer", "1.5", "expected a whole number, not '1.5'"),
        ("integer", "true", "expected a whole number"),
        ("number", "nan", "expected a number, not 'nan'"),
        ("number", "1,5", "expected a number, not '1,5'"),
        ("string", "[a]", "expected text, not a list"),
        ("array", "'[1 2]'", "is not valid JSON"),
        ("array", "'" + "[" * 100 + "]" * 100 + "'", "nests deeper"),
        ("{type: number, maximum: 1}", "1.5", "must be at most 1, not 1.5"),
        ("{enum: [a, null]}", "b", "expected one of a, null, not 'b'"),
        ("{anyOf: [{type: integer}, {enum: [auto]}]}", "x", "expected a whole number.*or else.*one of auto"),
        ("{$ref: '#/$defs/n', minimum: 1, $defs: {n: {minimum: 1}}}", "0", "^must be at least 1, not 0$"),
        ("{enum: [adam, sgd]}", "adm", "did you mean 'adam'"),
        ("{type: array, items: {type: integer}}", "[1, x]", r"\[1\]: expected a whole number"),
    ],
)
def test_a_wrong_value_is_explained(schema, written, message):
    with pytest.raises(ValueError, match=message):
        typed(node(written), as_schema(node(schema)))


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ("integr", "did you mean 'integer'"),
        ("{type: number, maximum: high}", "maximum: expected a number"),
        ("{type: string, pattern: '('}", "pattern"),
        ("{type: integer, default: 0, minimum: 1}", "default: must be at least 1"),
        ("{$ref: '#'}", "leads back to itself"),
        ("{anyOf: [{$ref: '#'}]}", "leads back to itself"),
    ],
)
def test_a_wrong_schema_is_explained(schema, message):
    with pytest.raises(ValueError, match=message):
        as_schema(node(schema))


def test_what_is_not_known_yet_passes_while_the_rest_is_checked():
    schema = {"type": "array", "items": {"type": "integer"}, "maxItems": 2}
    assert typed(["?", "1"], schema, unknown=lambda text: text == "?") == ["?", 1]
    with pytest.raises(ValueError, match="too long"):
        typed(["?", 1, 2], schema, unknown=lambda text: text == "?")
