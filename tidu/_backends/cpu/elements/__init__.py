"""Array elements in registers: loading and storing them, and NumPy's elementwise functions on them."""

from tidu._backends.cpu.elements.access import gather, load, store
from tidu._backends.cpu.elements.element import Complex, Element, constant, llvm_type, real_only
from tidu._backends.cpu.elements.operations import ULPS, apply, apply_by_call, is_exact, supports

__all__ = [
    "ULPS",
    "Complex",
    "Element",
    "apply",
    "apply_by_call",
    "constant",
    "gather",
    "is_exact",
    "llvm_type",
    "load",
    "real_only",
    "store",
    "supports",
]
