"""`linearize` and `transpose` on graphs of any operation set."""

from tidu.ad._linearize import linearize
from tidu.ad._rule_builder import LinearMap
from tidu.ad._transpose import transpose

__all__ = ["LinearMap", "linearize", "transpose"]
