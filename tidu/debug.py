"""Looks at values where they are computed, also in compiled code.

Each call is an effect. It runs in its turn, once for each time that control reaches it, and not again in a backward
pass. Under `vmap` it runs for each example, or just once if the examples share all its arguments.
"""

from __future__ import annotations

import builtins
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tidu import _trees as tree
from tidu._tracing.array.traced_array import Uncounted
from tidu._tracing.follow.reach import reaches_traced
from tidu._tracing.record.boundary import require_callable
from tidu._tracing.record.templates import Template, split
from tidu_rules.builder import apply
from tidu_rules.errors import TraceError
from tidu_rules.primitive import Primitive
from tidu_rules.sizes import Size

__all__ = ["callback", "print"]


@dataclass(frozen=True, eq=False)
class _Call:
    """A call without its numbers, which are the operands."""

    function: Callable[..., Any]
    template: Template

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)


def _run(*values: Any, call: _Call) -> None:
    arguments, keywords = call.template.fill(values)
    call.function(*arguments, **keywords)


_callback = Primitive("callback", _run, lambda *types, call: (), effectful=True, copies=False)


def callback(callback: Callable[..., Any], /, *args: Any, ordered: bool = False, **kwargs: Any) -> None:
    """Calls `callback(*args, **kwargs)` with plain copies of the arrays, once they are known. Its result is dropped.

    Calls are always in order; `ordered` is accepted for code written for JAX.

    >>> import tidu
    >>> seen = []
    >>> tidu.jit(tidu.grad(lambda x: callback(seen.append, x) or x * x))(3.0), seen
    (np.float64(6.0), [3.0])
    """
    require_callable(callback, "debug.callback")
    values, template = split(tree.map(lambda x: x.as_number() if isinstance(x, Size) else x, (args, kwargs)))
    for leaf in template.others:
        if isinstance(leaf, Uncounted) or reaches_traced([leaf]):
            raise TraceError(
                "a callback can be given traced values only as arrays of known shape, in trees. Pass the arrays that "
                "an object holds, and np.where(mask, x, np.nan) for x[mask]."
            )
    apply(_callback.bind(call=_Call(callback, template)), values)


def print(fmt: str, /, *args: Any, ordered: bool = False, **kwargs: Any) -> None:
    """Prints `fmt.format(*args, **kwargs)`, as a `callback`.

    >>> import numpy as np, tidu
    >>> tidu.jit(lambda x: print("mean {:.2f} of {x}", x.mean(), x=x))(np.arange(3.0))
    mean 1.00 of [0. 1. 2.]
    """
    if type(fmt) is not str:
        raise TraceError('debug.print takes a format and then its values, as in tidu.debug.print("x = {}", x).')
    callback(_print, fmt, args, kwargs)


def _print(fmt: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    builtins.print(fmt.format(*args, **kwargs))
