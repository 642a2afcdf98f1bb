"""One call of a user's function by a transform, and what must be put right when it ends."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tidu import _trees as tree
from tidu._tracing.array.advice import name_the_routine
from tidu._tracing.array.attributes import translate_attribute
from tidu._tracing.follow import runtime
from tidu._tracing.follow.calls import call, followed_without_substitute
from tidu._tracing.follow.conversion import Dialect
from tidu._tracing.follow.expressions import RUNTIME, Expressions
from tidu._tracing.follow.shadows import Shadow, settle
from tidu._tracing.follow.side_effects import first_outside_write
from tidu_rules.builder import next_age
from tidu_rules.errors import TraceError
from tidu_rules.scope import SCOPE, Scope
from tidu_rules.source import Source, is_tidus
from tidu_rules.tracebacks import drop_runtime_frames
from tidu_rules.values import current

CALLS = Dialect(Expressions, {RUNTIME: runtime})


class Run:
    """`repeats` if what is traced once will run many times, as under `jit`, in a loop or for each example."""

    def __init__(self, scope: Scope, dialect: Dialect | None, repeats: bool) -> None:
        outer: Run | None = scope.run
        self.outer, self.name, self.builder_age, self.repeats = outer, scope.builder.name, scope.builder.age, repeats
        self.age = next_age()
        self.is_inside_repeats: bool = repeats or bool(outer and outer.is_inside_repeats)
        self.dialect: Dialect = dialect or (outer.dialect if outer else CALLS)
        self.shadows: list[Shadow] = []
        # By id: a reference to each array and random generator that was made here, and its age.
        self.made: dict[int, tuple[Callable[[], Any], int]] = outer.made if outer else {}
        # By id: a weak reference to each older array that was written to, and the line of the write.
        self.written: dict[int, tuple[Any, Source | None]] = {}
        # By id: the containers that may or may not be the same object as another, after a staged branch or loop.
        self.uncertain: dict[int, Any] = outer.uncertain if outer else {}

    @property
    def repeating(self) -> Run | None:
        """The innermost run that repeats."""
        return self if self.repeats else self.outer.repeating if self.outer and self.is_inside_repeats else None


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
            raise_if_caught(scope.refusals, earlier)
    except BaseException as error:
        if isinstance(error, TraceError):
            name_the_routine(error)
        drop_runtime_frames(error)
        settle(run, has_failed=True)
        if isinstance(error, AttributeError):
            translate_attribute(error)
        raise
    finally:
        scope.run = run.outer
    if run.outer is None:
        run.uncertain.clear()
    if line := (run.shadows and settle(run, has_failed=False)) or (
        run.written and first_outside_write(run.written.values())
    ):
        raise TraceError(
            f"this writes to an array that lives on outside the function that {run.name} traces, and a graph cannot "
            "repeat that write. Make the array inside the function, or pass it in and return it.",
            line,
        )
    return result


def raise_if_caught(refusals: list[BaseException], start: int) -> None:
    """Code that catches a refusal takes a path that it would not take without tidu."""
    recent, refusals[start:] = refusals[start:], []
    for error in recent:
        catcher = error.__traceback__ and error.__traceback__.tb_frame.f_code
        # Code that names one of tidu's errors knows what it is passing over.
        if catcher and not is_tidus(catcher.co_filename) and {"Error", "TraceError"}.isdisjoint(catcher.co_names):
            error.add_note("The function caught this error. Without tidu there is none, so it cannot be passed over.")
            refusals.append(error)
            raise error
