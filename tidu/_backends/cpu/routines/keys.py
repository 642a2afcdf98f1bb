"""Integers that order every real dtype as NumPy does."""

from __future__ import annotations

import numpy as np

from tidu._backends.cpu import elements
from tidu._backends.cpu.elements.element import DType, Element
from tidu._backends.cpu.llvm.builder import I8, INTEGERS, Value
from tidu_rules.primitives import logic


def has_keys(dtype: DType) -> bool:
    return elements.supports(logic.less, (dtype, dtype), np.dtype(bool))


def key_of(dtype: DType, element: Element) -> Value:
    """A signed integer of the element's width. The two zeros are one key, and all NaNs the greatest."""
    x = elements.real_only(element)
    f, greatest = x.function, (1 << x.type.bits - 1) - 1
    if dtype.kind != "f":
        return x if dtype.kind == "i" else x ^ ~greatest if dtype.kind == "u" else f.convert("zext", x, I8)
    bits = f.convert("bitcast", x, INTEGERS[x.type.bits])
    return f.select(x.ne(x), greatest, f.select(bits < 0, -(bits & greatest), bits))
