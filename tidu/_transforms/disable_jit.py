"""`disable_jit`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tidu_rules.scope import SCOPE

DISABLED: ContextVar[bool] = ContextVar("tidu_jit_is_disabled", default=False)


@contextmanager
def disable_jit(disable: bool = True) -> Iterator[None]:
    """In this `with` block, and this thread, jitted functions run as Python, so `print` and `pdb` see their values.

    So do the bodies of `scan`, `cond` and their relatives, unless `vmap` or `checkpoint` hides the values.

    >>> import tidu
    >>> with disable_jit():
    ...     tidu.jit(print)(2.0)
    2.0
    """
    token = DISABLED.set(bool(disable))
    try:
        yield
    finally:
        DISABLED.reset(token)


def runs_in_python() -> bool:
    """Whether a loop or a branch should call its functions at once, in place of recording them."""
    if not DISABLED.get():
        return False
    scope = SCOPE.get()
    return scope is None or (scope.staging is None and scope.run is not None and not scope.run.is_inside_repeats)
