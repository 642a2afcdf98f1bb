"""`as_is`."""

from __future__ import annotations

from tidu._tracing.follow.calls import as_it_is
from tidu._tracing.record.boundary import Function, transformed


def as_is(fun: Function) -> Function:
    """`fun`, run without conversion. In it, traced values go only where NumPy dispatches, and to `tidu.numpy`.

    >>> import numpy as np, tidu
    >>> tidu.grad(as_is(lambda x: np.sin(x) if type(x) is float else x))(0.0)
    np.float64(1.0)
    """
    return transformed(as_is, fun)(lambda *arguments, **keywords: as_it_is(fun, arguments, keywords)())  # type: ignore[return-value]
