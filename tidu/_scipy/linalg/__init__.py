"""`scipy.linalg`."""

from tidu._scipy.linalg import banded, dense, equations, spectra

__all__ = ["banded", "dense", "equations", "spectra"]
