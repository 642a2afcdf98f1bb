"""The methods and attributes of `ndarray`."""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu._array.dispatch import implements

for _name in ("sum", "prod", "max", "min", "mean"):
    implements(f"ndarray.{_name}")(getattr(np, _name))
for _name in ("ravel", "squeeze", "swapaxes"):
    implements(f"ndarray.{_name}", aliases=True)(getattr(np, _name))

implements("ndarray.T:get", aliases=True)(np.transpose)


@implements("ndarray.reshape", aliases=True)
def reshape(a: Any, *shape: Any, **options: Any) -> Any:
    return np.reshape(a, shape[0] if len(shape) == 1 else shape, **options)


@implements("ndarray.transpose", aliases=True)
def transpose(a: Any, *axes: Any) -> Any:
    return np.transpose(a, axes[0] if len(axes) == 1 else axes or None)
