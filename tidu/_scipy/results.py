"""What a solver returns on traced values, in place of SciPy's bunch of fields."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from scipy.optimize import OptimizeResult

from tidu._scipy.serving import unsupported
from tidu._tracing.array.operands import as_value
from tidu._tracing.record.boundary import as_argument
from tidu_rules.derived_rules import conform
from tidu_rules.errors import Error
from tidu_rules.partitions import present
from tidu_rules.primitive import Primitive
from tidu_rules.primitives.checks import Failure, unless

NO_MESSAGE = "The message is not known while compiled code is traced. See `status`."


class Result(OptimizeResult):
    """Its `derived` fields are computed each time that they are read. Those that it lacks are refused."""

    def __init__(self, routine: Any, fields: Mapping[str, Any], **derived: Callable[[], Any]) -> None:
        self.update(fields)
        vars(self).update(_routine=routine, _derived=derived)

    def __missing__(self, name: str) -> Any:
        if name in self._derived:
            return as_argument(as_value(self._derived[name]()), locked="a solver's result computes it anew. Copy it")
        if name.startswith("_"):
            raise KeyError(name)
        raise unsupported(self._routine, f"`{name}` in its result")

    def __contains__(self, name: object) -> bool:
        return dict.__contains__(self, name) or name in self._derived

    def get(self, name: str, default: Any = None) -> Any:
        return self[name]

    def _traced_parts(self) -> list[Any]:
        return list(self.values())


def guarded(x: Any, fails: Any, causes: Sequence[Any], what: str) -> Any:
    """`x`. If it `fails`, a derivative of it raises, in any of the `causes` from which it was found."""
    return _guard(x, fails, *causes, failure=Failure(Error(f"tidu has no derivative of {what}."), None))


def _first(x: Any, *others: Any, failure: Failure) -> Any:
    return x


_guard = Primitive("guard", _first, _first)
_guard.def_lowering(_first)


@_guard.def_jvp
def _(builder: Any, primals: Any, outputs: Any, tangents: Any, *, failure: Failure) -> list[Any]:
    slope = unless(primals[1], 0 if tangents[0] is None else tangents[0], present(tangents), failure)
    return [conform(slope, outputs[0])]
