"""Exceptions that the user's Python would raise, for values that are not known until the graph runs."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tidu_rules.built_in import BuiltIn, Elementwise, sample
from tidu_rules.errors import Error, located
from tidu_rules.source import Source


@dataclass(frozen=True, eq=False)
class Failure:
    """The exception to raise, and the line that asked for it."""

    error: BaseException
    source: Source | None

    def __repr__(self) -> str:
        return type(self.error).__name__

    def exception(self) -> BaseException:
        """A new one each time, since an exception gathers a traceback."""
        error = type(self.error).__new__(type(self.error), *self.error.args)
        error.args, error.__dict__ = self.error.args, copy.copy(vars(self.error))
        if self.source is not None and not isinstance(error, Error):
            error.add_note(located("raised by compiled code, at", self.source))
        return error


def _check(fails: Any, *, failure: Failure) -> tuple[()]:
    _checked(None, fails, failure=failure)
    return ()


def _checked(x: Any, fails: Any, *, failure: Failure) -> Any:
    if np.any(fails):
        raise failure.exception()
    return x


_SAMPLE = sample((3,), np.zeros(3, bool), failure=Failure(ValueError(), None))

# Its first operand, unless any entry of its second is true. Like an index, it is checked only if its result is used.
checked = BuiltIn("checked", _checked, lambda x, fails, *, failure: x, [_SAMPLE])
checked.def_jvp(lambda builder, primals, outputs, tangents, *, failure: [tangents[0]])
checked.def_batch(lambda values, axes, *, failure: ([checked(*values, failure=failure)], [axes[0]]))

# A `raise` or an `assert`. It has no result, and as an effect it is never dropped.
check = BuiltIn("check", _check, lambda fails, *, failure: (), [sample(np.zeros(3, bool), **_SAMPLE.params)], True)
check.def_batch(lambda values, axes, *, failure: (check(*values, failure=failure), []))

# A tangent, unless it is other than zero where `fails`. So a derivative that does not exist raises only if it is used.
checked_slope = Elementwise(
    "checked_slope",
    sample((3,), np.zeros(3, bool), **_SAMPLE.params),
    impl=lambda slope, fails, *, failure: _checked(slope + np.zeros_like(fails), fails & (slope != 0), failure=failure),
    may_fail=True,
)
checked_slope.linear_in((0,))
checked_slope.def_transpose(lambda _, cts, inputs, **params: [checked_slope(cts[0], inputs[1].primal, **params), None])


@checked_slope.def_lowering
def _(slope: Any, fails: Any, *, failure: Failure) -> Any:
    return checked(np.broadcast_arrays(slope, fails)[0], fails & (slope != 0), failure=failure)


def unless(fails: Any, slope: Any, causes: Sequence[Any], failure: Failure) -> Any:
    """The tangent `slope`, whose use raises where it `fails`.

    There it may be zero although the true one is not. So any of the tangents that are its `causes` raises too.
    """
    any_cause = sum(np.sum(cause.real + cause.imag if cause.dtype.kind == "c" else cause) for cause in causes)
    return checked_slope(np.where(fails, any_cause, slope), fails, failure=failure)
