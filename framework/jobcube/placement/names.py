"""GPU names match by whole word in any case, so `A10` never means an A100."""

import re

_BRANDS = frozenset({"nvidia", "tesla", "geforce", "quadro"})


def words(name: str) -> list[str]:
    """`RTX3090`, `RTX 3090` and `rtx-3090` are the same two words, and so are `2080Ti` and `2080 Ti`."""
    spaced = re.sub(r"\b([rg]tx)(?=a?\d)|(?<=\d)(?=ti\b)", r"\1 ", name.casefold().replace("_", " "))
    return re.findall(r"\w+", spaced)


def _telling(name: str) -> list[str]:
    """Drivers, labels and people disagree on the brand, so it counts only when it stands alone."""
    return [word for word in words(name) if word not in _BRANDS] or words(name)


def same(one: str, other: str) -> bool:
    return _telling(one) == _telling(other)


def matches(wanted: str, name: str) -> bool:
    """Every word wanted is in the name. A MIG slice does not pass for the card that it was cut from."""
    asked, present = set(_telling(wanted)), set(words(name))
    return bool(asked) and asked <= present and ("mig" not in present or names_a_slice(wanted))


def names_a_slice(name: str) -> bool:
    return any(re.fullmatch(r"mig|\dg", word) for word in words(name))


def short_name(name: str) -> str:
    """`V100`, from `Tesla-V100-SXM2-16GB`."""
    numbered = [word for word in words(name) if re.search(r"\d", word)]
    return ("-".join(words(name)) if names_a_slice(name) or not numbered else numbered[0]).upper()
