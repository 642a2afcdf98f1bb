"""What SciPy's packages share: its helpers for arrays of any library."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import numpy as np
import scipy
from scipy._lib._array_api import array_namespace

from tidu._scipy.serving import serves
from tidu._tracing.follow.calls import followed
from tidu._tracing.follow.reach import with_shadows
from tidu._tracing.follow.substitutes import substitute

_VENDORED = "_external" if np.lib.NumpyVersion(scipy.__version__) >= "1.18.0" else "_lib"


def as_array(data: Any) -> Any:
    """Like `np.asarray`, after which a Python number no longer takes the precision of what it meets."""
    return with_shadows(followed(np.asarray)(data))


@serves(array_namespace, hints=("arrays", "sparse_ok"))
def _numpys_namespace() -> Any:
    """Under `SCIPY_ARRAY_API=1` SciPy would take a traced array for another library's, and go other ways."""
    return array_namespace()


@substitute(array_namespace(np.ones(1)).clip)
def _clip(x: Any, /, min: Any = None, max: Any = None, *, out: Any = None) -> Any:
    """SciPy's own writes through masks, which compiled code cannot. Like it, this keeps the dtype of `x`."""
    x = as_array(x)
    clipped = np.clip(x, min, max).astype(x.dtype)[()]
    return clipped if out is None else np.positive(clipped, out=out)


@substitute(import_module(f"scipy.{_VENDORED}.array_api_extra").apply_where)
def _apply_where(condition: Any, operands: Any, first: Any, second: Any = None, /, **options: Any) -> Any:
    """SciPy's own way to give each entry one of two formulas."""
    operands = operands if isinstance(operands, tuple) else (operands,)
    named = options.get("kwargs") or {}
    with np.errstate(all="ignore"):
        otherwise = followed(second)(*operands, **named) if second else options["fill_value"]
        condition = np.broadcast_arrays(condition, *operands, *named.values())[0]
        return as_array(np.where(*with_shadows((condition, followed(first)(*operands, **named), otherwise))))
