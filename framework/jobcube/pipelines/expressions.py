"""One `{{ ... }}`.

References and literals are lifted out of the source, which leaves a shape such as `_0 > _1`. The references
are what the checks and the graph need. A bare reference needs no Jinja at all, and ten thousand steps that
differ only in names and numbers share one compiled shape.
"""

import re
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from jobcube.pipelines.cost import Budget
from jobcube.pipelines.values import Absent, NotKnownYet

if TYPE_CHECKING:
    from jobcube.pipelines.sandbox import Formula

Reference = tuple[Any, ...]  # ("steps", "train", "outputs", "accuracy"); positions are integers.

ROOTS = ("params", "item", "index", "steps", "run")
STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""

_SEGMENT = re.compile(r"""\.([\w-]+)|\[\s*(?:(-?\d+)|'([^'\\]*)'|"([^"\\]*)")\s*\]""")
_PATH = r"""(?:\.\w++(?!\s*\()|\[\s*(?:-?\d+|'[^'\\]*'|"[^"\\]*")\s*\])*"""
# A step cannot be subtracted from, so a hyphen after `steps.` is part of its name.
_REFERENCE = rf"(?:steps\.[\w-]++(?!\s*\()|(?:{'|'.join(ROOTS)})\b(?!\s*=[^=])){_PATH}"
_NUMBER = r"(?<![0-9][eE][-+])[0-9]+(?:\.[0-9]+)?(?![\w.])"  # Other spellings stay, for Jinja to read.
_LIFTED = re.compile(
    rf"(?P<string>{STRING})|(?<![\w.])(?:(?P<reference>{_REFERENCE})|(?P<number>{_NUMBER})"
    r"|(?P<reserved>_\d+\b))",
    re.DOTALL,
)


class Lookup:
    """Gives references their values. This one knows none, as when a file has only just been read."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget

    def __call__(self, reference: Reference) -> Any:
        raise NotKnownYet


class Expression:
    __slots__ = ("_formula", "_slots", "references", "source")

    def __init__(self, source: str) -> None:
        if "__" in source and (internal := re.search(r"\.\s*(__\w+__)", re.sub(STRING, "", source))):
            raise ValueError(f"'{internal[1]}' is out of reach: an expression sees only plain data")
        self.source = source
        self._slots: list[Any] = []
        shape = _LIFTED.sub(self._lift, source).strip()
        self.references: list[Reference] = [slot for slot in self._slots if isinstance(slot, tuple)]
        try:
            self._formula = None if shape == "_0" else _formula(shape)
        except ValueError as error:
            raise ValueError(re.sub(r"(?<=')_(\d+)(?=')", self._unlift, str(error))) from None

    def _unlift(self, match: re.Match[str]) -> str:
        slot = self._slots[int(match[1])]
        return spell(slot) if isinstance(slot, tuple) else str(slot)

    def _lift(self, match: re.Match[str]) -> str:
        text = match[0]
        if match.lastgroup == "reserved":
            raise ValueError(f"unknown name '{text}'")
        if match.lastgroup == "reference":
            self._slots.append(_reference(text))
        elif match.lastgroup == "number":
            self._slots.append(float(text) if "." in text else int(text))
        elif "\\" in text:
            return text  # Jinja knows its own escapes best.
        else:
            self._slots.append(text[1:-1])
        return f" _{len(self._slots) - 1} "

    @property
    def ordered(self) -> list[Reference]:
        """The references whose values are compared for order."""
        slots = [self._slots[number] for number in self._formula.ordered] if self._formula else []
        return [slot for slot in slots if isinstance(slot, tuple)]

    def evaluate(self, lookup: Lookup) -> Any:
        if self._formula is None:
            return lookup(self._slots[0]) if self.references else self._slots[0]
        slots = [_or_absent(lookup, slot) if isinstance(slot, tuple) else slot for slot in self._slots]
        return self._formula(slots, lookup.budget)


parse_expression = lru_cache(maxsize=4096)(Expression)


def spell(reference: Reference) -> str:
    root, *path = reference
    return str(root) + "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path)


@lru_cache(maxsize=256)
def _reference(text: str) -> Reference:
    path: list[str | int] = [text.partition(".")[0].partition("[")[0]]
    for name, position, single, double in _SEGMENT.findall(text):
        is_position = position or (name.isdecimal() and path != ["steps"])
        path.append(int(position or name) if is_position else name or single or double)
    return tuple(path)


def _or_absent(lookup: Lookup, reference: Reference) -> Any:
    try:
        return lookup(reference)
    except Absent as absent:
        return absent


@lru_cache(maxsize=1024)
def _formula(shape: str) -> Formula:
    from jobcube.pipelines.sandbox import Formula

    return Formula(shape, ROOTS)
