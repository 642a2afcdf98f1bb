"""How a transform that hides values calls a user's function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from tidu._tracing.follow import runtime
from tidu._tracing.follow.conversion import Dialect
from tidu._tracing.follow.expressions import RUNTIME
from tidu._tracing.follow.runs import CALLS, run_followed
from tidu._tracing.follow.scalars import HANDLERS
from tidu._tracing.record.recorder import Recorder, most_nodes
from tidu._transforms.control.control import has_side_effect
from tidu._transforms.staging import runtime as control
from tidu._transforms.staging.attempts import ATTEMPTS, Attempts, in_words
from tidu._transforms.staging.conditions import CONTROL
from tidu._transforms.staging.statements import Statements
from tidu_rules.errors import ShapeError
from tidu_rules.operation import ArrayNode
from tidu_rules.scope import SCOPE
from tidu_rules.source import Source

Result = TypeVar("Result")

_STATEMENTS = Dialect(Statements, {RUNTIME: runtime, CONTROL: control})


def run_staged(function: Callable[..., Any], arguments: Any, keywords: Any = None, repeats: bool = False) -> Any:
    """Like `run_followed`, with loops and branches converted too."""
    attempts = ATTEMPTS.get()
    dialect = CALLS if attempts is not None and attempts.is_deep else _STATEMENTS
    return run_followed(function, arguments, keywords, dialect=dialect, repeats=repeats)


def with_loops_staged(trace: Callable[[], Result], is_own: bool) -> tuple[Result, dict[Source | None, str]]:
    """The result of `trace`, and the long loops that stayed unrolled in it, each with the reason.

    After a staged loop, a value that Python would have known is traced. If later code fails on that, all is traced
    again, unrolled. A trace that `is_own` stands apart from any that is running, and from its `try` statements.
    """
    if not is_own and ATTEMPTS.get() is not None:
        return trace(), {}
    first, handlers = Attempts(is_allowed=True), HANDLERS.set(() if is_own else HANDLERS.get())
    token, around = ATTEMPTS.set(first), [] if is_own else _nodes_being_recorded()
    start = len(around)
    try:
        try:
            return trace(), first.unrolled
        except (TypeError, ShapeError, AttributeError, KeyError, RecursionError) as error:
            second = Attempts(is_allowed=False, is_deep=type(error) is RecursionError)
            if not (second.is_deep or 0 < first.operations_saved <= most_nodes()):
                raise
            if any(has_side_effect(node.operation) for node in around[start:]):
                error.add_note("Tracing again with loops unrolled would repeat an effect. Under jit it would not.")
                raise
            ATTEMPTS.set(second)
            return trace(), {None: f"every loop, since otherwise {in_words(error)}"}
    except Exception as error:
        for source, reason in first.unrolled.items():
            error.add_note(f"The loop at {source} was unrolled: {reason}.")
        raise
    finally:
        ATTEMPTS.reset(token)
        HANDLERS.reset(handlers)


def _nodes_being_recorded() -> list[ArrayNode]:
    """Those of the body or the branch that this is inside, which keeps what a failed trace has added."""
    staging = (scope := SCOPE.get()) and scope.staging
    return staging.graph.nodes if isinstance(staging, Recorder) else []
