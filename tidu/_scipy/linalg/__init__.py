"""`scipy.linalg`."""

from tidu._scipy.linalg import banded, dense

__all__ = ["banded", "dense"]
