"""`np.pad`."""

from __future__ import annotations

from typing import Any

import numpy as np

from tidu._tracing.array import operands
from tidu._tracing.array.dispatch import implements
from tidu._tracing.array.traced_array import TracedArray, asarray
from tidu._tracing.surface.creation import full, new_array
from tidu._tracing.surface.shapes import along
from tidu_rules.errors import ShapeError, TraceError
from tidu_rules.primitives import slices
from tidu_rules.primitives.shapes import replaced
from tidu_rules.sizes import Size, assume_nonnegative, untraced

_STATISTICS = {"maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median}
# The one keyword of each mode, and its default.
_OPTIONS: dict[str, tuple[str | None, Any]] = {
    "constant": ("constant_values", 0),
    "linear_ramp": ("end_values", 0),
    **dict.fromkeys(("edge", "wrap", "empty"), (None, None)),
    **dict.fromkeys(("reflect", "symmetric"), ("reflect_type", "even")),
    **dict.fromkeys(_STATISTICS, ("stat_length", None)),
}


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    a = result = asarray(array)
    if mode not in _OPTIONS:
        raise TraceError(f"tidu's pad has the modes {', '.join(_OPTIONS)}, and not {mode!r}.")
    keyword, default = _OPTIONS[mode]
    setting = options.pop(keyword, default) if keyword else None
    if options:
        raise ShapeError(f"pad with mode={mode!r} does not take {sorted(options)}.")
    widths = _widths(pad_width, a.ndim)
    if mode == "empty" or (mode == "constant" and type(setting) in (int, float) and str(setting) in ("0", "0.0")):
        index = tuple(slices.Span(before, n) for (before, _), n in zip(widths, a.shape))
        result = slices.embed(a, index=index, shape=tuple(n + sum(pair) for pair, n in zip(widths, a.shape)))
    else:
        for axis, (pair, settings) in enumerate(zip(widths, _pairs(setting, a.ndim))):
            if pair != (0, 0):
                result = _pad_axis(result, axis, pair, mode, settings)
    return new_array(result._read(), a._c_ordered)


def _pairs(setting: Any, ndim: int) -> Any:
    """A value for both ends of each axis."""
    if isinstance(setting, list | tuple) and operands.holds_traced(setting):
        setting = setting if _holds_size(setting) else asarray(setting)
    table = setting if type(setting) is TracedArray else np.array(setting, object)
    return [(pair[0], pair[1]) for pair in np.broadcast_to(table, (ndim, 2))]


def _holds_size(data: Any) -> bool:
    return any(map(_holds_size, data)) if type(data) in (list, tuple) else isinstance(data, Size)


def _widths(pad_width: Any, ndim: int) -> list[tuple[Any, ...]]:
    if type(pad_width) is dict:
        given, pad_width = pad_width, [(0, 0)] * ndim
        for axis, width in given.items():
            pad_width[axis] = width if np.iterable(width) else (width, width)
    widths = [
        tuple(untraced(n) if isinstance(n, Size) else _integer(n) for n in pair) for pair in _pairs(pad_width, ndim)
    ]
    if not all(assume_nonnegative(n) for pair in widths for n in pair):
        raise ShapeError(f"cannot pad by the negative widths {widths}.")
    return widths


def _integer(width: Any) -> int:
    if not hasattr(width, "__index__"):
        raise TraceError(f"pad_width must hold integers, not {width!r}.")
    return width.__index__()


def _pad_axis(a: Any, axis: int, widths: tuple[Any, ...], mode: str, settings: Any) -> Any:
    if mode != "constant" and not assume_nonnegative(a.shape[axis] - 1):
        raise ShapeError(f"cannot extend the empty axis {axis} with mode={mode!r}.")
    if mode in ("wrap", "reflect", "symmetric"):
        return _continued(a, axis, widths, mode, settings[0])
    before = _border(a, axis, widths[0], mode, settings[0])
    after = np.flip(_border(np.flip(a, axis), axis, widths[1], mode, settings[1]), axis)
    return np.concatenate([before, a, after], axis)


def _border(a: Any, axis: int, width: int, mode: str, setting: Any) -> Any:
    """What goes before `a`."""
    fill = setting
    if mode == "edge":
        fill = a[along(axis, slice(1))]
    elif mode == "linear_ramp":
        fill = np.linspace(setting, a[along(axis, 0)], width, endpoint=False, dtype=a.dtype, axis=axis)
    elif mode in _STATISTICS:
        fill = _STATISTICS[mode](a[along(axis, slice(setting))], axis, keepdims=True)  # type: ignore[operator]
        fill = np.rint(fill) if a.dtype.kind in "iu" and fill.dtype.kind == "f" else fill
    return full(replaced(a.shape, axis, width), fill, a.dtype)


def _continued(a: Any, axis: int, widths: tuple[Any, ...], mode: str, parity: Any) -> Any:
    """`a` with copies or mirror images of itself at both ends, added a period at a time."""
    n, skip = untraced(a.shape[axis]), int(mode == "reflect")
    if n == 1 and mode != "wrap":
        return _pad_axis(a, axis, widths, "edge", (None, None))
    if isinstance(n, Size):
        for width in widths:
            assume_nonnegative(n - skip - width)

    def before(x: Any, width: Any) -> Any:
        if mode == "wrap":
            return x[along(axis, slice(n - width, n))]
        image = np.flip(x[along(axis, slice(skip, width + skip))], axis)
        return 2 * x[along(axis, slice(1))] - image if parity == "odd" else image

    while widths != (0, 0):
        left, right = (min(width, n - skip) for width in widths)
        a = np.concatenate([before(a, left), a, np.flip(before(np.flip(a, axis), right), axis)], axis)
        widths = (widths[0] - left, widths[1] - right)
    return a
