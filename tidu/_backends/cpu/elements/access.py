"""Moving elements between memory and registers. Nothing here touches a byte outside the span of its lanes."""

from __future__ import annotations

from tidu._backends.cpu.elements.element import Complex, DType, Element, llvm_type
from tidu._backends.cpu.llvm.builder import I1, I8, I64, Function, Type, Value

# Up to this stride, loading the whole span and shuffling takes fewer instructions than loading each lane.
LARGEST_SHUFFLED_STRIDE = 4


def load(f: Function, dtype: DType, pointer: Value, index: Value | int, lanes: int, stride: Value | int = 1) -> Element:
    """The elements at `index`, `index + stride` and so on."""
    type = _memory_type(dtype)
    if dtype.kind != "c":
        return _from_memory(dtype, _load_strided(f, type, f.offset(pointer, type, index), lanes, stride))
    first = f.offset(pointer, type, index * 2)
    if isinstance(stride, int) and abs(stride) == 1:
        pairs = f.load(type.times(2 * lanes), first, min(0, 2 * stride * (lanes - 1)))
        return Complex(*(f.shuffle(pairs, pairs, range(part, 2 * lanes, 2)[::stride]) for part in (0, 1)))
    return Complex(*(_load_strided(f, type, f.offset(first, type, part), lanes, stride * 2) for part in (0, 1)))


def gather(f: Function, dtype: DType, pointer: Value, indices: Value) -> Element:
    """The element at each lane of `indices`, which are signed and in bounds."""
    type, indices = _memory_type(dtype), f.convert("sext", indices, I64)
    positions = [f.lane(indices, lane) for lane in range(indices.type.lanes)]
    if dtype.kind != "c":
        return _from_memory(dtype, f.pack([f.load(type, pointer, position) for position in positions]))
    pairs = [f.offset(pointer, type, position * 2) for position in positions]
    return Complex(*(f.pack([f.load(type, pair, part) for pair in pairs]) for part in (0, 1)))


def store(
    f: Function, dtype: DType, element: Element, pointer: Value, index: Value | int, stride: Value | int = 1
) -> None:
    """Writes the lanes, in order, to `index`, `index + stride` and so on, and nothing between them."""
    type = _memory_type(dtype)
    if not isinstance(element, Complex):
        value = f.convert("zext", element, I8) if dtype.kind == "b" else element
        _store_strided(f, value, f.offset(pointer, type, index), stride)
        return
    first, lanes = f.offset(pointer, type, index * 2), element.real.type.lanes
    if lanes > 1 and isinstance(stride, int) and abs(stride) == 1:
        order = [lane + part for lane in range(lanes)[::stride] for part in (0, lanes)]
        f.store(f.shuffle(element.real, element.imag, order), first, min(0, 2 * stride * (lanes - 1)))
        return
    for part, value in enumerate(element):
        _store_strided(f, value, f.offset(first, type, part), stride * 2)


def _memory_type(dtype: DType) -> Type:
    type = llvm_type(dtype)
    return I8 if type is I1 else type


def _from_memory(dtype: DType, value: Value) -> Value:
    return value.ne(0) if dtype.kind == "b" else value


def _load_strided(f: Function, type: Type, first: Value, lanes: int, stride: Value | int) -> Value:
    if lanes == 1 or (isinstance(stride, int) and stride == 0):
        return f.splat(f.load(type, first), lanes)
    if not isinstance(stride, int) or abs(stride) > min(LARGEST_SHUFFLED_STRIDE, lanes - 1):
        return f.pack([f.load(type, first, stride * lane if lane else 0) for lane in range(lanes)])
    if stride == 1:
        return f.load(type.times(lanes), first)
    positions = [stride * lane for lane in range(lanes)]
    low, high = min(positions), max(positions) + 1
    result = Value(f, type.times(lanes), "poison")
    for start in range(low, high, lanes):
        start = min(start, high - lanes)  # the last load overlaps the one before, so as to end on the last lane
        order = [lanes + p - start if start <= p < start + lanes else lane for lane, p in enumerate(positions)]
        result = f.shuffle(result, f.load(type.times(lanes), first, start), order)
    return result


def _store_strided(f: Function, value: Value, first: Value, stride: Value | int) -> None:
    lanes = value.type.lanes
    if lanes == 1 or (isinstance(stride, int) and stride == 1):
        f.store(value, first)
    elif isinstance(stride, int) and stride == -1:
        f.store(f.shuffle(value, value, range(lanes)[::-1]), first, 1 - lanes)
    else:
        for lane in range(lanes):
            f.store(f.lane(value, lane), first, stride * lane if lane else 0)
