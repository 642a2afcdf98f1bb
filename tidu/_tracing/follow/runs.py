"""One call of a user's function by a transform, and what must be put right when it ends."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tidu import tree
from tidu._tracing.follow import runtime
from tidu._tracing.follow.calls import call, followed_without_substitute
from tidu._tracing.follow.conversion import Dialect
from tidu._tracing.follow.expressions import RUNTIME, Expressions
from tidu._tracing.follow.shadows import Shadow, settle
from tidu_rules.builder import next_age
from tidu_rules.scope import SCOPE, Scope
from tidu_rules.source import is_tidus
from tidu_rules.tracebacks import drop_runtime_frames
from tidu_rules.values import current

CALLS = Dialect(Expressions, {RUNTIME: runtime})


class Run:
    """`repeats` if what is traced once will run many times, as under `jit`, in a loop or for each example."""

    __slots__ = ("age", "builder_age", "dialect", "error", "name", "outer", "repeats", "shadows")

    def __init__(self, scope: Scope, dialect: Dialect | None, repeats: bool) -> None:
        self.outer: Run | None = scope.run
        self.name, self.builder_age, self.age, self.repeats = scope.builder.name, scope.builder.age, next_age(), repeats
        self.dialect: Dialect = dialect or (self.outer.dialect if self.outer else CALLS)
        self.shadows: list[Shadow] = []
        self.error: BaseException | None = None

    def fail(self, error: BaseException) -> None:
        """Raises `error` once all is put right."""
        self.error = self.error or error


def run_followed(
    function: Callable[..., Any],
    arguments: Any = (),
    keywords: Any = None,
    *,
    dialect: Dialect | None = None,
    repeats: bool = False,
    is_replacement: bool = False,
) -> Any:
    """`function(*arguments, **keywords)`, converted, for the transform whose builder is the innermost."""
    scope = SCOPE.get()
    if scope is None:
        return function(*arguments, **keywords or {})
    scope.run = run = Run(scope, dialect, repeats)
    earlier = len(scope.refusals)
    try:
        prepare = followed_without_substitute if is_replacement else call
        result = prepare(function, *arguments, **keywords or {})()
        if scope.shadows:
            result = tree.map(current, result)
        if len(scope.refusals) > earlier:
            _raise_if_caught(scope.refusals, earlier)
    except BaseException as error:
        drop_runtime_frames(error)
        settle(run, has_failed=True)
        raise
    finally:
        scope.run = run.outer
    if run.shadows:
        settle(run, has_failed=False)
    if run.error is not None:
        raise run.error
    return result


def _raise_if_caught(refusals: list[BaseException], start: int) -> None:
    """Code that catches a refusal takes a path that it would not take without tidu."""
    recent, refusals[start:] = refusals[start:], []
    for error in recent:
        if error.__traceback__ and not is_tidus(error.__traceback__.tb_frame.f_code.co_filename):
            error.add_note("The function caught this error. Without tidu there is none, so it cannot be passed over.")
            refusals.append(error)
            raise error
    return None
