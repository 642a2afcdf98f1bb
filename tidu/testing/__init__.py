"""Proves a rule wrong, or leaves it alone."""

from tidu.testing._check import check, check_grads
from tidu.testing._report import CheckFailure, Inconclusive
from tidu.testing._settings import Settings
from tidu.testing._strategies import arrays

__all__ = ["CheckFailure", "Inconclusive", "Settings", "arrays", "check", "check_grads"]
