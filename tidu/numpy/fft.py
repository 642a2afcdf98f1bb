"""A stand-in for `numpy.fft`, whose functions also take lists of traced values."""

import numpy.fft as _original

from tidu.numpy import _stand_ins

__all__ = list(_original.__all__)
__getattr__, __dir__ = _stand_ins.mirror(_original, globals())
