"""What the solvers share: SciPy's run, and the step from what it found to a differentiable solution."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tidu._scipy.callbacks import FLAG, INTEGER, Recorded, call, called_back, recorded, traced
from tidu._scipy.results import NO_MESSAGE
from tidu._scipy.serving import public_name
from tidu._tracing.array.operands import as_values
from tidu._tracing.array.traced_array import as_arrays, asarray
from tidu._tracing.follow.reach import is_dynamic
from tidu._transforms.control.root import Accuracy, as_root
from tidu_rules.types import ArrayType
from tidu_rules.values import type_of

_COUNTS = ("status", "nit", "nfev", "njev")
# A solver that reports failure may have stopped at the limit of rounding, as BFGS often does. It has to be this near.
_IF_IT_FAILED = 1e-5


class Found(NamedTuple):
    """What SciPy found, without derivatives. `report` has `success`, `message` and the counts."""

    routine: Any
    x: Any
    report: dict[str, Any]
    guess: Any = 0

    def solving(self, equations: Callable[..., Sequence[Any]], *others: Any, tolerance: Any = 0) -> list[Any]:
        """`x` and the `others`, with the derivatives of the root of `equations`.

        They are checked to be near that root: within ten times `tolerance` more than usual if SciPy reports success,
        and within `_IF_IT_FAILED` if not.
        """
        failed = Accuracy(_IF_IT_FAILED, 0, _IF_IT_FAILED / 100 * np.minimum(np.max(np.abs(self.x), initial=0), 1))
        trusted = Accuracy(absolute=Accuracy().absolute + 10 * tolerance)
        accuracy = Accuracy(*[np.where(np.all(self.report["success"]), *pair) for pair in zip(trusted, failed)])

        def with_guess(*unknowns: Any) -> list[Any]:
            """A result short of the root depends on the guess, so a derivative in the guess must run the check too."""
            first, *rest = equations(*unknowns)
            return [first + 0 * np.sum(self.guess) if is_dynamic(self.guess) else first, *rest]

        values = as_values([self.x, *others])
        residual = traced(with_guess, list(map(type_of, values)))
        return as_arrays(as_root(public_name(self.routine), residual, values, accuracy))


def run(
    routine: Any,
    arguments: Mapping[str, Any],
    type: ArrayType,
    read: Callable[[Any], Mapping[str, Any]] = dict,
    prepare: Callable[[dict[str, Any]], dict[str, Any]] = dict,
) -> Found:
    """`read` gives the fields of what `routine` returns, under the names that `minimize` has for them.

    `prepare` turns the plain arguments into what SciPy takes.
    """
    messages = [NO_MESSAGE]

    def results(given: dict[str, Any]) -> list[Any]:
        fields = read(call(routine, prepare(given)))
        messages[0] = fields.get("message", "")
        return [fields["x"], fields.get("success", True), *[fields.get(name) or 0 for name in _COUNTS]]

    x, success, *counts = called_back(routine, arguments, results, [type, FLAG, *[INTEGER] * len(_COUNTS)])
    report, guess = {"success": success, "message": messages[0], **dict(zip(_COUNTS, counts))}, arguments.get("x0")
    return Found(routine, x, report, asarray(0 if guess is None else guess))


def with_functions(
    routine: Any, arguments: dict[str, Any], type: ArrayType, name: str, *derivatives: str, **options: Any
) -> Callable[[Any], Any]:
    """Records the function `name` in `arguments` and its `derivatives`, in place, with their `args`. Gives the first.

    A derivative that is `True` comes from the function itself, after its value.
    """
    args, several = arguments.get("args", ()), any(arguments[each] is True for each in derivatives)
    for each in (name, *derivatives):
        if each == name or callable(arguments[each]):
            arguments[each] = recorded(
                routine, arguments[each], [type], args, several=several and each == name, **options
            )
    if "args" in arguments:
        arguments["args"] = ()
    function: Recorded = arguments[name]
    return (lambda x: function(x)[0]) if several else function


def type_of_guess(x0: Any, flat: bool = False) -> ArrayType:
    """SciPy computes in double precision."""
    x0 = asarray(x0)
    return ArrayType((x0.size,) if flat else x0.shape, np.promote_types(x0.dtype, float))
