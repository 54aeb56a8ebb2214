"""Kubernetes quantities, read as the API server reads them. `units` reads what users write."""

import re
from decimal import Decimal
from functools import lru_cache

from jobcube.units import describe_memory

_SUFFIXES = {
    **{suffix: Decimal(1000) ** power for power, suffix in enumerate(("n", "u", "m", "", *"kMGTPE"), -3)},
    **{f"{letter}i": Decimal(1024) ** power for power, letter in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(r"(\+?(?:\d{1,30}\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?)([A-Za-z]{0,2})")


@lru_cache(maxsize=65536)
def thousandths(quantity: str | float) -> int:
    """Whole numbers, so that ten requests of `100m` make exactly one core."""
    if isinstance(quantity, str) and quantity.isascii() and quantity.isdecimal():
        return int(quantity) * 1000
    found = _QUANTITY.fullmatch(str(quantity).strip())
    if not found or found[2] not in _SUFFIXES:
        raise ValueError(f"'{quantity}' is not a Kubernetes quantity, such as 2, 500m or 4Gi")
    return int((Decimal(found[1]) * _SUFFIXES[found[2]] * 1000).to_integral_value("ROUND_CEILING"))


def parse_quantity(quantity: str | float) -> float:
    return thousandths(quantity) / 1000


def describe_amount(resource: str, amount: int) -> str:
    """An amount in thousandths, for people to read."""
    if resource.endswith(("memory", "storage")) and "/" not in resource and amount:
        return describe_memory(amount / 1000)
    return f"{amount / 1000:.12g}"


def counted(count: float, noun: str) -> str:
    return f"{count:g} {noun}{'' if count == 1 else 's'}"
