"""What the routines of `scipy.ndimage` share: their modes, their arguments for each axis, and `output`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tidu._scipy.callbacks import called_back
from tidu._scipy.serving import serves
from tidu._scipy.stencils import inexact
from tidu._tracing.array.traced_array import TracedArray, asarray
from tidu._tracing.follow.shadows import shadow_of
from tidu_rules.errors import ShapeError
from tidu_rules.types import ArrayType

# What `np.pad` calls each mode.
_PADDINGS = {
    **dict.fromkeys(["reflect", "grid-mirror"], "symmetric"),
    **dict.fromkeys(["constant", "grid-constant"], "constant"),
    **dict.fromkeys(["wrap", "grid-wrap"], "wrap"),
    "nearest": "edge",
    "mirror": "reflect",
}


def padding(mode: Any, cval: Any = 0.0) -> dict[str, Any]:
    """The keywords with which `np.pad` extends an array as `mode` does."""
    if not isinstance(mode, str) or mode not in _PADDINGS:
        raise ShapeError(f"the mode must be one of {', '.join(_PADDINGS)}, and not {mode!r}.")
    return {"mode": _PADDINGS[mode]} | ({"constant_values": cval} if _PADDINGS[mode] == "constant" else {})


def for_each_axis(setting: Any, count: int) -> Sequence[Any]:
    settings = [setting] * count if isinstance(setting, str) or not np.iterable(setting) else list(setting)
    if len(settings) != count:
        raise ShapeError(f"{count} axes need one setting or {count}, and not {len(settings)}.")
    return settings


def serves_with_output(original: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`serves`, for a function that takes a widened `input`, and leaves `output` to this: a dtype, or an array."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        heeded = inspect.signature(function).parameters

        def serve(input: Any, output: Any, **options: Any) -> Any:
            input, is_array = asarray(input), isinstance(output, np.ndarray)
            if is_array and options.get("output_shape", ()) is None:
                options["output_shape"] = output.shape
            result = function(inexact(input), **options)
            dtype = input.dtype if output is None else output.dtype if is_array else np.dtype(output)
            if result.dtype.kind == "c" and dtype.kind != "c" and not is_array:
                dtype = np.promote_types(dtype, np.complex64)
            if dtype.kind not in "fc":  # which whole number a sum is cut down to depends on its last bit
                given, types = {"input": input, **options}, [ArrayType(result.shape, dtype)]
                (result,) = called_back(original, given, lambda plain: [original(**plain, output=dtype)], types)
            if not is_array:
                return result.astype(dtype)
            if output.shape != result.shape or not np.can_cast(result.dtype, dtype, "same_kind"):
                raise ShapeError(f"an output of {dtype}{list(output.shape)} cannot hold this {list(result.shape)}.")
            (output if type(output) is TracedArray else shadow_of(output))[...] = result
            return output

        named = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in (*heeded, "output")]
        serve.__signature__ = inspect.Signature(named)  # type: ignore[attr-defined]
        serves(original)(serve)
        return function

    return register
