"""A stand-in for `numpy`, whose arrays can hold traced values. Outside a transform it behaves as NumPy.

>>> import tidu
>>> import tidu.numpy as np
>>> def f(x):
...     y = np.zeros(2)
...     y[0] = x**2
...     return y @ np.array([x, 1.0])
>>> float(tidu.grad(f)(2.0))
12.0
"""

import typing as _typing

import numpy as _numpy

from tidu.numpy import _stand_ins, _submodules, fft, linalg  # noqa: F401

if _typing.TYPE_CHECKING:
    from numpy import *  # type: ignore[no-redef]  # noqa: F403
else:
    __all__ = list(_numpy.__all__)
    __getattr__, __dir__ = _stand_ins.mirror(_numpy, globals())
_submodules.install()
