"""A stand-in for `numpy.linalg`, whose functions also take lists of traced values."""

import numpy.linalg as _original

from tidu.numpy import _stand_ins

__all__ = list(_original.__all__)
__getattr__, __dir__ = _stand_ins.mirror(_original, globals())
