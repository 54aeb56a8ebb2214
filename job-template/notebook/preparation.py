"""All that can be known to be wrong with a notebook before a kernel starts."""

from __future__ import annotations

import ast
import difflib
import json
import re
from pathlib import Path
from typing import Any

import nbformat
from jupyter_client.kernelspec import KernelSpecManager

_TYPES: dict[str, type] = {kind.__name__: kind for kind in (str, int, float, bool, list, dict)}
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Failure(Exception):
    """The step fails, and this says why."""


def read(path: Path) -> Any:
    try:
        return nbformat.reads(json.dumps(json.loads(path.read_bytes())), as_version=4)
    except OSError as error:
        nearest = _nearest(str(path), map(str, path.parent.glob("*.ipynb"))) or "; is it listed in `files`?"
        raise Failure(f"cannot read {path}: {error.strerror}{nearest}") from None
    except (ValueError, AttributeError, KeyError, TypeError, nbformat.ValidationError) as error:
        raise Failure(f"{path} is not a Jupyter notebook: {error}") from None


def choose_kernel(notebook: Any, wanted: str | None) -> dict[str, str]:
    """The kernelspec to run with. A notebook names the kernel of the machine on which it was saved."""
    installed = {name: entry["spec"] for name, entry in KernelSpecManager().get_all_specs().items()}
    saved = notebook.metadata.get("kernelspec", {})
    name = (wanted or saved.get("name", "")).lower()
    known = f"installed: {', '.join(sorted(installed)) or 'none'}"
    if name not in installed:
        if wanted:
            raise Failure(f"there is no kernel '{wanted}'; {known}")
        language = saved.get("language") or notebook.metadata.get("language_info", {}).get("name") or "python"
        alike = [each for each, spec in installed.items() if spec["language"].lower() == language.lower()]
        if not alike:
            raise Failure(f"no kernel for {language} is installed; {known}")
        name = "python3" if "python3" in alike else alike[0]
        if saved.get("name"):
            print(f"kernel '{saved['name']}' is not installed; using '{name}'")
    return {"name": name, **{key: installed[name][key] for key in ("language", "display_name")}}


def bind(notebook: Any, given: dict[str, Any]) -> dict[str, Any]:
    """The parameters, each with the type of the notebook's own value."""
    if not given:
        return {}
    cell = next((cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())), None)
    if cell is None:
        names = ", ".join(f"'{name}'" for name in given)
        raise Failure(
            f"the notebook declares no parameters: tag a cell `parameters`, and assign {names} there"
        )
    declared = _declared(cell.source)
    bound, mistakes = {}, []
    for name, value in given.items():
        if name not in declared:
            hint = _nearest(name, declared) or f"; it declares: {', '.join(declared) or 'none'}"
            mistakes.append(f"the notebook declares no parameter '{name}'{hint}")
            continue
        try:
            bound[name] = _typed(value, declared[name])
        except ValueError as error:
            mistakes.append(f"parameter '{name}' {error}")
    if mistakes:
        raise Failure("\n".join(mistakes))
    return bound


def _declared(source: str) -> dict[str, tuple[type, ...]]:
    """The types that each name accepts. Empty means any.

    papermill's own reader goes by lines, and misses `url = "a?b=c"` and `x, y = 1, 2`.
    """
    try:
        statements = ast.parse(re.sub(r"(?m)^[%!].*", "", source)).body
    except SyntaxError:
        statements = []
    declared: dict[str, tuple[type, ...]] = {}
    for statement in statements:
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                declared[node.id] = _accepted(statement, node)
    # Another language, such as R.
    return declared or dict.fromkeys(re.findall(r"(?m)^\s*([\w.]+)\s*(?:<-|=)", source), ())


def _accepted(statement: ast.stmt, name: ast.Name) -> tuple[type, ...]:
    if isinstance(statement, ast.AnnAssign):
        kind = _TYPES.get(ast.unparse(statement.annotation).lower().partition("[")[0])
        return (kind,) if kind else ()
    if not (isinstance(statement, ast.Assign) and name in statement.targets):
        return ()
    try:
        kind = type(ast.literal_eval(statement.value))
    except (ValueError, TypeError):
        return ()
    # `scale = 1` is no promise that the scale is whole.
    return (int, float) if kind is int else (kind,) if kind in _TYPES.values() else ()


def _typed(value: Any, accepted: tuple[type, ...]) -> Any:
    written = json.dumps(value, ensure_ascii=False)
    if isinstance(value, dict) and value.keys() == {"value", "x-text"}:  # Such as 3.10, by `x-keep-text`.
        value, written = value["value"], value["x-text"]
    if value is None or not accepted or type(value) in accepted:
        return value
    if accepted == (str,):
        return written
    if isinstance(value, str):
        try:
            value = _BOOLEANS.get(value.lower()) if accepted == (bool,) else json.loads(value)
        except ValueError:
            value = None
    if type(value) is float and accepted == (int,) and value.is_integer():
        return int(value)
    if type(value) is int and accepted == (float,):
        return float(value)
    if type(value) not in accepted:
        raise ValueError(f"must be {' or '.join(kind.__name__ for kind in accepted)}, not {written}")
    return value


def _nearest(name: str, known: Any) -> str:
    nearest = difflib.get_close_matches(name, list(known), n=1)
    return f"; did you mean '{nearest[0]}'?" if nearest else ""
