"""Jinja, cut down to plain data and to work that `cost` can bound. Imported only when a pipeline needs it."""

import functools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

from jinja2 import StrictUndefined, TemplateError, TemplateSyntaxError, Undefined, nodes
from jinja2.parser import Parser
from jinja2.sandbox import SandboxedEnvironment

from jobcube.errors import suggest
from jobcube.pipelines import cost
from jobcube.pipelines.values import Absent, Undeclared, as_text, member, plain

# These visit each item in Python, and so each character of a text.
_ITEM_FILTERS = """batch dictsort groupby join list map max min reject rejectattr select selectattr slice sort
    sum title unique urlencode wordcount .split .rsplit .splitlines .join""".split()  # noqa: SIM905
_OTHER_FILTERS = """abs capitalize center count d default first float format indent int items last length
    lower replace reverse round strftime string tojson trim truncate upper""".split()  # noqa: SIM905
_METHODS = {
    str: """capitalize center count endswith find format isalpha isdigit join ljust lower lstrip partition
        removeprefix removesuffix replace rjust rpartition rsplit rstrip split splitlines startswith strip
        title upper zfill""".split(),  # noqa: SIM905
    dict: ["get", "items", "keys", "values"],
    list: ["count", "index"],
}
_ORDERING = {"gt", "gteq", "lt", "lteq", "max", "min", "sort"}
_SLOT = re.compile(r"\b_(\d+)\b")


def _metered(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    advance = cost.ADVANCES.get(name)
    first = int(hasattr(function, "jinja_pass_arg"))  # Jinja hands some filters its own state first.
    visits_items = name in _ITEM_FILTERS

    @functools.wraps(function)
    def metered(*args: Any, **kwargs: Any) -> Any:
        cost.spend(10)
        for value in (*args[first:], *kwargs.values()):
            if isinstance(value, str | list | tuple | dict):
                cost.spend(2 * len(value) if visits_items else len(value) // 64)
        if name in _ORDERING and isinstance(args[first], list):
            for item in args[first][:1]:  # With one item nothing is compared, but the mistake is the same.
                if isinstance(item, Undeclared):
                    item.refuse()
        if advance:
            advance(*args[first:], **kwargs)
        result = function(*args, **kwargs)
        if isinstance(result, Iterable) and not isinstance(result, str | list | tuple | dict | Undefined):
            result = list(result)
        cost.spend(cost.weigh(result))
        return result

    return metered


def _strict(convert: Callable[[Any], Any]) -> Callable[..., Any]:
    """Jinja's `int` and `float` turn a mistake into 0."""

    def conversion(value: Any, *default: Any, **named: Any) -> Any:
        try:
            return convert(value)
        except TypeError, ValueError:
            for fallback in (*default, *named.values()):
                return fallback
            raise ValueError(f"'{as_text(value)[:40]}' is not a number") from None

    return conversion


def _integer(value: Any) -> int:
    try:
        return int(value)
    except ValueError:
        return int(float(value))


def _strftime(time: str, pattern: str) -> str:
    cost.spend(10 * len(pattern) + cost.widths(pattern))
    return datetime.fromisoformat(time).strftime(pattern)


class _Sandbox(SandboxedEnvironment):
    intercepted_binops = frozenset(("+", "*", "**", "%"))

    def __init__(self) -> None:
        super().__init__(undefined=StrictUndefined, optimized=False)
        filters: dict[str, Any] = self.filters | {
            "int": _strict(_integer),
            "float": _strict(float),
            "strftime": _strftime,
            "string": lambda value: as_text(_defined(value)),
            "tojson": lambda value: json.dumps(plain(_defined(value)), ensure_ascii=False),
        }
        names = [name for name in _ITEM_FILTERS + _OTHER_FILTERS if name in filters]
        self.filters = {name: _metered(name, filters[name]) for name in names}
        tests: dict[str, Any] = self.tests
        self.tests = {name: _metered(name, test) for name, test in tests.items()}
        self.binop_table = {name: _metered(name, operator) for name, operator in self.binop_table.items()}
        self.globals = {"range": cost.bounded_range}

    def getitem(self, obj: Any, argument: Any) -> Any:
        if isinstance(obj, Undefined):
            return obj
        if isinstance(obj, tuple) and argument in getattr(obj, "_fields", ()):  # What `groupby` gives.
            return getattr(obj, argument)
        try:
            return member(_defined(obj) if callable(obj) else obj, argument)
        except Absent as absent:
            return self.undefined(str(absent))

    def getattr(self, obj: Any, attribute: str) -> Any:
        for owner, methods in _METHODS.items():
            if isinstance(obj, owner) and attribute in methods and not (owner is dict and attribute in obj):
                method = cost.safe_format if attribute == "format" else getattr(owner, attribute)
                return functools.partial(_metered(f".{attribute}", method), obj)
        return self.getitem(obj, attribute)


_sandbox = _Sandbox()


def _defined(value: Any) -> Any:
    """Raise the error of any undefined name inside the value."""
    if type(value) is Undefined:  # From an `if` with no `else`.
        return ""
    if isinstance(value, Undefined):
        value._fail_with_undefined_error()
    if callable(value):
        raise ValueError("this names a function; call it with (), or check the key's spelling")
    for item in (
        value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    ):
        _defined(item)
    return value


class Formula:
    """An expression in which each reference and literal is a slot: `_0 | max > _1`."""

    def __init__(self, shape: str, known_names: Sequence[str]) -> None:
        try:
            parser = Parser(_sandbox, shape, state="variable")
            tree = nodes.Assign(nodes.Name("result", "store"), parser.parse_expression(), lineno=1)
            if not parser.stream.eos:
                raise ValueError(f"unexpected '{parser.stream.current.value}'")
            _check_names(tree, known_names)
            self.ordered = list(_ordered_slots(tree))
            _meter_concatenation(tree)
            self._template = _sandbox.from_string(nodes.Template([tree]).set_environment(_sandbox))  # type: ignore[arg-type]
        except TemplateSyntaxError as error:
            raise ValueError(re.sub("'?end of template'?", "end", str(error.message))) from None
        except RecursionError, SyntaxError, MemoryError:
            raise ValueError("the expression nests too deeply or repeats an argument") from None

    def __call__(self, slots: Sequence[Any], budget: cost.Budget) -> Any:
        """An `Absent` among the slots fails only if it is used."""
        budget.open()
        names = dict(_sandbox.globals)
        for number, value in enumerate(slots):
            names[f"_{number}"] = _sandbox.undefined(str(value)) if isinstance(value, Absent) else value
        context = self._template.new_context(names, shared=True)
        try:
            list(self._template.root_render_func(context))
            result = context.vars["result"]
            cost.spend(cost.weigh(result))
            return _defined(result)
        except (
            TemplateError,
            ArithmeticError,
            TypeError,
            LookupError,
            AttributeError,
            AssertionError,
        ) as error:
            raise ValueError(str(error)) from None


def _check_names(tree: nodes.Node, known_names: Sequence[str]) -> None:
    for name in tree.find_all(nodes.Name):
        if name.ctx == "load" and name.name not in _sandbox.globals and not _SLOT.fullmatch(name.name):
            hint = suggest(name.name, known_names)
            if not hint.endswith("?"):
                hint += f" (a param is params.{name.name}, and a key of for_each is item.{name.name})"
            raise ValueError(f"unknown name '{name.name}'{hint}")
    for kind, known in ((nodes.Filter, _sandbox.filters), (nodes.Test, _sandbox.tests)):
        for call in tree.find_all(kind):
            if call.name not in known:
                raise ValueError(f"unknown {kind.__name__.lower()} '{call.name}'{suggest(call.name, known)}")


def _ordered_slots(tree: nodes.Node) -> Iterator[int]:
    """The slots that are compared for order as they are."""
    operands: list[Any] = []
    for comparison in tree.find_all(nodes.Compare):
        if any(operand.op in _ORDERING for operand in comparison.ops):
            operands += [comparison.expr, *(operand.expr for operand in comparison.ops)]
    operands += [call.node for call in tree.find_all(nodes.Filter) if call.name in _ORDERING]
    for operand in operands:
        if isinstance(operand, nodes.Name) and (slot := _SLOT.fullmatch(operand.name)):
            yield int(slot[1])


def _meter_concatenation(tree: nodes.Node) -> None:
    """`~` cannot be intercepted, so pass its operands through `string`, which also spells them as JSON."""
    for concatenation in list(tree.find_all(nodes.Concat)):
        concatenation.nodes = [
            nodes.Filter(operand, "string", [], [], None, None, lineno=1) for operand in concatenation.nodes
        ]
