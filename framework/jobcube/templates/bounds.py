"""A time limit on checking values, for a process that serves many people.

A schema's `pattern` or `$ref`s can take for ever, and a thread that is matching a pattern stops all others
and cannot be stopped. So once `enforce` has been called, such checks are made in processes of their own.
"""

import sys
from collections.abc import Callable
from typing import Any

CPU_SECONDS = 0.5
_COSTLY = ("'pattern", "'$ref'", "'$dynamicRef'", "'uniqueItems'", "'unevaluated")
_idle: list[Any] | None = None  # Workers. None while no limit is enforced.


class TooCostly(ValueError):
    pass


def enforce() -> None:
    global _idle
    _idle = []


def bounded[Result](schema: Any, check: Callable[..., Result], *arguments: Any) -> Result:
    """`check(*arguments)`, which applies this schema."""
    if _idle is None or not any(map(repr(schema).__contains__, _COSTLY)):
        return check(*arguments)
    import pickle
    import subprocess

    try:
        worker = _idle.pop()
    except IndexError:
        command = [sys.executable, "-P", "-c", f"import {__name__} as bounds; bounds.work()"]
        worker = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )
    try:
        worker.stdin.write(pickle.dumps((check, arguments)))
        worker.stdin.flush()
        result: Result | Exception = pickle.load(worker.stdout)
    except EOFError, BrokenPipeError:
        worker.communicate()
        raise TooCostly(
            f"checking it takes over {CPU_SECONDS} s; simplify the schema's pattern or $ref"
        ) from None
    _idle.append(worker)
    if isinstance(result, Exception):
        raise result
    return result


def work() -> None:
    """Ends with its parent, or by the timer's signal."""
    import pickle
    import signal

    import jsonschema  # noqa: F401  # Or importing it would count against the first check.

    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        check, arguments = pickle.load(sys.stdin.buffer)
        signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
        try:
            result = check(*arguments)
        except Exception as error:
            result = error
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        sys.stdout.buffer.write(pickle.dumps(result))
        sys.stdout.buffer.flush()
