from typing import Annotated, Literal

from msgspec import Meta, Struct

from jobcube.config.fields import Memory
from jobcube.documents import INVALID, Decoder, parse


class Cache(Struct):
    key: str


class Settings(Struct):
    version: str = ""
    rate: float = 0.0
    count: Annotated[int, Meta(ge=1)] = 1
    url: Annotated[str, Meta(pattern="^https:")] = ""
    memory: Memory | None = None
    mode: Literal["fast", "safe"] = "safe"
    enabled: bool = False
    names: tuple[str, ...] = ()
    cache: bool | Cache = False


def decode(text):
    decoder = Decoder("f")
    return decoder.decode(parse(text.encode()), Settings), list(map(str, decoder.problems))


def test_the_field_decides_the_type():
    text = "version: 3.10\nrate: 1e-3\ncount: '010'\nmemory: 1Ki\nenabled: yes\n"
    text += "names: no\ncache: {key: 1.0}\nmode:\nx-a: 1"
    assert decode(text) == (Settings("3.10", 0.001, 10, "", 1024, "safe", True, ("no",), Cache("1.0")), [])


def test_one_pass_reports_every_mistake_and_keeps_the_rest():
    settings, problems = decode(
        "version: '1'\nrat: 1\ncount: 0\nmode: quick\nenabled: 2\nnames: [a, [b]]\ncache: {}\nurl: ftp://me:pw@x\n"
    )
    assert settings == Settings(version="1", names=("a",))
    assert problems == [
        "f:2: unknown key 'rat'; did you mean 'rate'?",
        "f:3: count: must be at least 1, not 0",
        "f:4: mode: expected one of fast, safe, not 'quick'",
        "f:5: enabled: expected true or false, not '2'",
        "f:6: names: expected text, not a list",
        "f:7: cache: the key 'key' is required",
        "f:8: url: does not match the pattern ^https:",
    ]


def test_a_document_of_the_wrong_shape():
    assert decode("- a") == (INVALID, ["f:1: expected a mapping of keys to values, not a list"])
