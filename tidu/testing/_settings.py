"""What a caller may choose about a check."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tidu_rules.errors import TraceError

DERIVATIVE_LAWS = ("type", "linearity", "jvp", "transpose", "higher-order")
LAWS = (*DERIVATIVE_LAWS, "batching", "lowering")


@dataclass(frozen=True)
class Settings:
    """Narrows or widens a check, as `settings=` of `check` and `check_grads`.

    Only the arguments in `wrt`, by position or name, are differentiated, and only the `laws` named are checked. `rtol`
    is the relative error allowed to a rule. `extremes` draws from the whole range of each dtype, to find overflow.

    >>> import numpy as np, scipy.special, tidu
    >>> bessel = tidu.Primitive("bessel", scipy.special.jv, lambda order, x: x)
    >>> bessel.def_derivative(None, lambda order, x: (bessel(order - 1, x) - bessel(order + 1, x)) / 2)
    >>> tidu.testing.check_grads(bessel, (1.5, 2.0), settings=Settings(wrt=1))
    """

    wrt: int | str | Sequence[int | str] | None = None
    laws: str | Sequence[str] | None = None
    rtol: float | None = None
    extremes: bool = False

    def __post_init__(self) -> None:
        if self.wrt is not None and not all(isinstance(x, numbers.Integral | str) for x in _listed(self.wrt) or [None]):
            raise TraceError(f"wrt takes the positions or names of arguments, and is {self.wrt!r}.")
        if self.laws is not None and not all(law in LAWS for law in _listed(self.laws) or [None]):
            raise TraceError(f"laws takes some of {', '.join(map(repr, LAWS))}, and is {self.laws!r}.")
        if self.rtol is not None and not (isinstance(self.rtol, numbers.Real) and 0 < self.rtol < 1):
            raise TraceError(f"rtol must lie between 0 and 1, and is {self.rtol!r}.")


def chosen_laws(settings: Settings, usual: Sequence[str]) -> list[str]:
    return list(usual) if settings.laws is None else [law for law in LAWS if law in _listed(settings.laws)]


def chosen_arguments(settings: Settings, names: Sequence[str]) -> list[int]:
    """The positions of those to differentiate."""
    if settings.wrt is None:
        return list(range(len(names)))
    for x in _listed(settings.wrt):
        if x not in (names if isinstance(x, str) else range(-len(names), len(names))):
            raise TraceError(f"wrt has {x!r}, but the arguments are ({', '.join(names)}).")
    return [names.index(x) if isinstance(x, str) else x % len(names) for x in _listed(settings.wrt)]


def _listed(choice: Any) -> list[Any]:
    return list(choice) if isinstance(choice, tuple | list | set | frozenset | range) else [choice]
