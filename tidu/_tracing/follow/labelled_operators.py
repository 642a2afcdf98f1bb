"""The methods of pandas and xarray that would convert traced values, or branch on them. A `Labelled` serves them."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tidu._tracing.array.labelled import REDUCTIONS, adopted
from tidu._tracing.array.labels import entries_of, is_container
from tidu._tracing.array.operands import holds_traced
from tidu._tracing.follow.substitutes import PENDING, substitute_if
from tidu_rules.errors import TraceError

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
_METHODS = ("dot", "clip", "__matmul__", "__rmatmul__")


def _applies(arguments: Sequence[Any]) -> bool:
    if not is_container(container := arguments[0]):
        return False
    is_table = hasattr(type(container), "columns")  # whose columns would have to be joined to look at them
    return holds_traced([*arguments[1:], None if is_table else entries_of(container)])


def _register(kind: type, names: Iterable[str]) -> None:
    def served(name: str) -> Callable[..., Any]:
        return lambda container, *others, **options: getattr(adopted(container), name)(*others, **options)

    for name in names:
        substitute_if(_applies, getattr(kind, name))(served(name))
    substitute_if(_applies, *[getattr(kind, f"__i{name}__") for name in _ARITHMETIC])(_refuse_in_place)


def _refuse_in_place(container: Any, other: Any) -> Any:
    raise TraceError(
        f"a {type(container).__name__} cannot be given traced values in place. Write a = a + b for a += b."
    )


def _for_pandas() -> None:
    _register(sys.modules["pandas"].Series, [*_METHODS, *REDUCTIONS])
    _register(sys.modules["pandas"].DataFrame, _METHODS)


def _for_xarray() -> None:
    comparisons = [f"__{name}__" for name in ("eq", "ne", "lt", "le", "gt", "ge")]
    arithmetic = [f"__{side}{name}__" for name in _ARITHMETIC for side in ("", "r")]
    _register(sys.modules["xarray"].DataArray, [*_METHODS, *comparisons, *arithmetic])


# A loader is found by the module that defines the function which is called.
for _module in ("pandas.core.series", "pandas.core.frame", "pandas.core.generic"):
    PENDING.setdefault(_module, []).append(_for_pandas)
for _module in ("xarray.core._typed_ops", "xarray.core.dataarray", "xarray.core.common"):
    PENDING.setdefault(_module, []).append(_for_xarray)
