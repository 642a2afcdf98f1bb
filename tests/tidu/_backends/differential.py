"""Graphs on which a backend that compiles whole graphs is compared with the reference."""

import importlib
import itertools
import pkgutil

import numpy as np

import tidu_rules.primitives
from computegraph import GraphBuilder
from tidu._backends.reference import Reference
from tidu_rules.built_in import BUILT_INS, Elementwise
from tidu_rules.errors import Error
from tidu_rules.types import ArrayType

for module in pkgutil.iter_modules(tidu_rules.primitives.__path__):
    importlib.import_module(f"tidu_rules.primitives.{module.name}")


def side_by_side(applications):
    """One graph of all the `(operation, arrays)`, so that they compile together; its arguments; its results' names."""
    builder, arguments, outputs, names = GraphBuilder(), {}, [], []
    for _, arrays in applications:
        for array in arrays:
            if id(array) not in arguments:
                arguments[id(array)] = builder.add_input(ArrayType(array.shape, array.dtype)), array
    for operation, arrays in applications:
        types = tuple(ArrayType(array.shape, array.dtype) for array in arrays)
        results = builder.add_operation(operation, [arguments[id(x)][0] for x in arrays], operation.result_types(types))
        outputs += results
        names += [f"{operation} on {types}"] * len(results)
    return builder.build(outputs), [array for _, array in arguments.values()], names


def require_agreement(applications, compile_graph, ulps=200):
    graph, arguments, names = side_by_side(applications)
    results, expected = compile_graph(graph).run(*arguments), Reference(graph, {}).run(*arguments)
    found = []
    for name, result, wanted in zip(names, results, expected, strict=True):
        tolerance = min(ulps * np.finfo(wanted.dtype).eps, 0.002) if wanted.dtype.kind in "fc" else 0
        if (result.dtype, result.shape) != (wanted.dtype, wanted.shape):
            found.append(f"{name} is {result.dtype}{result.shape}")
            continue
        with np.errstate(all="ignore"):
            right = np.isclose(result, wanted, tolerance, tolerance, True) if tolerance else result == wanted
        if not right.all():
            found.append(
                f"{name} has {result[~right][:4]} for {wanted[~right][:4]} at {np.argwhere(~right)[:4].tolist()}"
            )
    if found:
        raise AssertionError("\n".join(found))


def sampled(primitives):
    """The applications that these built-ins give as their samples."""
    rng, applications = np.random.default_rng(0), []

    def drawn(shape, sample, dtype):
        parts = rng.uniform(sample.low, sample.high, (2, *shape))
        return np.asarray(
            parts[0] + 1j * parts[1] if dtype is np.complex128 else parts[0] > 0 if dtype is np.bool_ else parts[0],
            dtype,
        )

    for primitive in primitives:
        for sample in primitive.samples:
            for dtype in sample.dtypes:
                arrays = [drawn(x, sample, dtype) if type(x) is tuple else np.asarray(x) for x in sample.inputs]
                if isinstance(primitive, Elementwise) and arrays[0].dtype.kind == "i" and dtype is np.float64:
                    arrays = [array.astype(dtype) for array in arrays]
                applications.append((primitive.bind(**sample.params), arrays))
    return applications


def edge_values(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        return np.array([0, -0.0, 1, -1, 0.5, -2.5, 3, 8, 1e-3, -7.25, 30, np.inf, -np.inf, np.nan], dtype)
    limits = np.iinfo(dtype)
    small = np.array([0, 1, -1, 2, -3, 7, -7, 12, limits.bits - 1, limits.bits, 100]).astype(dtype)
    return np.concatenate([small, np.array([limits.min, limits.max], dtype)])


def on_edges(primitives, dtype):
    """Each entrywise built-in that has a loop for `dtype`, on all pairs of awkward values."""
    values = edge_values(dtype)
    operands, applications = [values, values[:, None]], []
    for primitive in primitives:
        sample = primitive.samples[0]
        arrays = operands[: len(sample.inputs)]
        if primitive.name == "cast":
            kinds = "? e f d D" if values.dtype.kind == "f" else "? b H i Q e f d F"
            applications += [(primitive.bind(dtype=np.dtype(kind)), arrays) for kind in kinds.split()]
        elif primitive.name == "ldexp" and values.dtype.kind == "f":
            applications.append((primitive.bind(), [values, np.array([[0], [5], [-3], [3000], [-3000]])]))
        elif primitive.name == "power" and values.dtype.kind == "i":
            applications.append((primitive.bind(), [values, np.abs(values[:-2, None])]))
        elif primitive.name == "reciprocal" and values.dtype.kind in "iu":
            applications.append((primitive.bind(), [values[1:]]))
        elif _has_loop(primitive, values.dtype, len(arrays)) and len(sample.inputs) <= 2:
            applications.append((primitive.bind(**sample.params), arrays))
    return applications


def _has_loop(primitive, dtype, count):
    if primitive.ufunc is None:
        return dtype.char in "fd" and np.float64 in primitive.samples[0].dtypes
    try:
        return primitive.loop_dtypes(*[dtype] * count)[:-1] == (dtype,) * count
    except Error:
        return False


def structural(dtypes):
    """Reductions, sorts and scatters with ties, NaNs, repeated and negative indices, and empty axes."""
    rng, applications = np.random.default_rng(1), []

    def add(name, *arrays, **params):
        applications.append((BUILT_INS[name].bind(**params), arrays))

    for dtype in map(np.dtype, dtypes):
        x, empty = rng.integers(0, 3, (5, 7)).astype(dtype), np.zeros((3, 0), dtype)
        rows, parts = np.array([[0, -1, 4], [0, -5, 2]]), rng.integers(0, 4, (2, 3, 7)).astype(dtype)
        if dtype.kind == "f":
            x[1, 2] = x[1, 5] = np.nan
        for name, axes in itertools.product(["reduce_sum", "reduce_prod", "reduce_max", "reduce_min"], [(0,), (1,)]):
            add(name, x, axes=axes)
        for combine in ("set", "add", "multiply", "maximum", "minimum"):
            add("scatter", x, parts, rows, combine=combine, unique=False)
        for combine, reverse in [("add", True), ("multiply", False), ("maximum", False), ("minimum", True)]:
            add("cumulative", x, axis=1, combine=combine, reverse=reverse)
        for largest, side in [(True, "left"), (False, "right")]:
            add("extremum_index", x, axis=1, largest=largest)
            add("searchsorted", np.sort(x), x, side=side)
        add("argsort", x)
        add("gather", x, rows)
        add("gather", x, np.zeros(0, np.int64))
        add("reduce_sum", empty, axes=(1,))
        add("concatenate", empty, empty, axis=0)
        add("matmul", empty, empty.T)
        add("matmul", parts, parts.swapaxes(1, 2))
    return applications
