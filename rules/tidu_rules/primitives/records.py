"""Records on the tape of a native plan, which hold the residuals whose number or size is data.

A compiler brings them in after all transforms, so they have no rules, and no meaning outside one run of its plan.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from tidu_rules.builder import apply
from tidu_rules.errors import Error
from tidu_rules.primitive import Primitive
from tidu_rules.types import ArrayType
from tidu_rules.values import Value

RECORD = ArrayType((), np.uint64)  # an address
NO_RECORD = np.uint64(0)


class _OnTape(Primitive):
    _built_in = _returns_tuple = True


def _refuse(*operands: Any, **params: Any) -> NoReturn:
    raise Error("this stage of a plan uses the tape of its native code. Evaluate the plan's recorded graph instead.")


box = _OnTape("box", _refuse, lambda *types: (RECORD,))
unbox = _OnTape("unbox", _refuse, lambda record, *, types: types)


def boxed(values: Sequence[Value]) -> Value:
    """A new record of `values`."""
    return apply(box.bind(), values)[0]


def unboxed(record: Value, types: Sequence[ArrayType]) -> Sequence[Value]:
    """The first values of `record`, which have `types`."""
    return apply(unbox.bind(types=tuple(types)), [record])
