import re
import warnings

import numpy as np
import pytest

import tidu
import tidu.numpy
from tests.tidu._tracing.surface.structural_calls import (
    ARRAYS,
    CALLS,
    REARRANGEMENTS,
    SYMBOLIC,
    VALUE_DEPENDENT,
    as_function,
)
from tidu._tracing.record.boundary import as_argument, flatten_values
from tidu._tracing.record.recorder import record
from tidu._tracing.record.replay import replay
from tidu._tracing.surface.creation import is_c_contiguous
from tidu_rules.operation import graph_with_sizes
from tidu_rules.sizes import Size

EVERY_CALL = CALLS + [f"y = t.copy(); ({line})" for line in REARRANGEMENTS]


def staged(function):
    return tidu.jit(function, backend=tidu.Backend.REFERENCE)


def eager(function):
    """Runs `function` with a derivative flowing through every argument that can have one."""

    def run(*arguments):
        def of_floats(floats):
            return 0.0, function(*[floats.get(n, tidu.numpy.array(x)[()]) for n, x in enumerate(arguments)])

        return tidu.vjp(of_floats, {n: x for n, x in enumerate(arguments) if x.dtype.kind in "fc"}, has_aux=True)[2]

    return run


def assert_same(got, expected):
    got, expected = tidu.tree.leaves(got), tidu.tree.leaves(expected)
    assert len(got) == len(expected)
    for number, (a, b) in enumerate(zip(got, expected)):
        tolerance = 1e-12 if np.asarray(b).dtype.char in "dD" else 1e-5
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=1e-14, strict=True, err_msg=f"result {number}")


def in_numpy(line, arrays=ARRAYS):
    names, function = as_function(line, np)
    return function(*[arrays[name] for name in names])


def in_tidu(line, transform, arrays=ARRAYS):
    names, function = as_function(line, tidu.numpy)
    return transform(function)(*[arrays[name] for name in names])


@pytest.mark.parametrize("line", EVERY_CALL)
def test_a_call_gives_the_values_shapes_and_dtypes_of_numpy(line):
    with warnings.catch_warnings(record=True, action="always") as numpys_own:
        expected = in_numpy(line)
    with warnings.catch_warnings(action="error"):
        for warning in numpys_own:
            if warning.category in (DeprecationWarning, FutureWarning):
                warnings.filterwarnings("ignore", re.escape(str(warning.message)), warning.category)
        assert_same(in_tidu(line, lambda function: function), expected)
        assert_same(in_tidu(line, eager), expected)
        assert_same(in_tidu(line, staged), expected)


@pytest.mark.parametrize("line", EVERY_CALL)
def test_a_call_is_mapped_over_a_batch(line):
    other = {name: np.flip(x) if x.ndim else x for name, x in ARRAYS.items()}
    batch = {name: np.stack([ARRAYS[name], other[name]]) for name in ARRAYS}
    expected = tidu.tree.map(lambda *pair: np.stack(pair), in_numpy(line), in_numpy(line, other))
    assert_same(in_tidu(line, tidu.vmap, batch), expected)


@pytest.mark.parametrize("line", EVERY_CALL + VALUE_DEPENDENT)
def test_a_call_has_the_right_derivatives(line):
    names, function = as_function(line, tidu.numpy)
    varied = [name for name in names if ARRAYS[name].dtype.char in "dD"]

    def along_a_line(step):
        given = {name: ARRAYS[name] for name in names}
        given |= {name: given[name] + step * np.cos(7 * given[name]) for name in varied}
        results = [x for x in tidu.tree.leaves(function(**given)) if np.result_type(x).char in "dD"]
        return sum((np.sum(np.sin(1 + np.arange(np.size(x))) * np.ravel(x)) for x in results), step) ** 2

    tidu.testing.check_grads(along_a_line, [0.0], order=1)


@pytest.mark.parametrize("line", SYMBOLIC)
def test_a_call_is_traced_with_symbolic_sizes(line):
    names, function = as_function(line, tidu.numpy)
    sizes = {3: Size.named("n"), 4: Size.named("p")}
    arguments = [ARRAYS[name] for name in names]
    types = [tidu.ArrayType([sizes.get(n, n) for n in x.shape], x.dtype) for x in arguments]
    graph, _ = record("jit", lambda *values: flatten_values(function(*map(as_argument, values)), "it")[0], types)
    assert_same(replay(graph_with_sizes(graph, {"n": 3, "p": 4}), arguments), in_numpy(line))


@pytest.mark.parametrize("ufunc", [np.multiply, np.maximum, np.minimum])
def test_scattered_products_and_extrema_are_right_to_second_order(ufunc):
    def merged(x, parts):
        y = x.copy()
        ufunc.at(y, [0, 2, 0, -3, 0], parts)
        return y**2

    tidu.testing.check_grads(merged, [np.array([1.5, 2.0, 0.5]), np.array([0.0, 2.0, 3.0, -1.0, 0.25])], order=2)


def test_clipping_between_equal_bounds_follows_the_upper_bound():
    slopes = tidu.grad(lambda x, low, high: np.sum(np.clip(x, low, high)), (0, 1, 2))(np.array([2.0, 5.0]), 2.0, 2.0)
    np.testing.assert_array_equal(slopes[0], [0, 0])
    assert slopes[1] + slopes[2] == 2


def test_what_a_mask_leaves_out_gives_no_nan():
    def total(x):
        return np.sum(np.log(x, out=np.zeros_like(x), where=x > 0))

    np.testing.assert_array_equal(tidu.grad(total)(np.array([0.0, -1.0, 4.0])), [0, 0, 0.25])


@pytest.mark.parametrize("line", VALUE_DEPENDENT)
def test_a_shape_that_depends_on_values_works_without_jit_and_is_refused_under_it(line):
    assert_same(in_tidu(line, eager), in_numpy(line))
    with pytest.raises(tidu.TraceError, match="known"):
        in_tidu(line, staged)


@pytest.mark.parametrize("line", REARRANGEMENTS)
def test_views_are_views_and_copies_are_copies(line):
    def after_writes(module):
        make = eval(f"lambda y: ({line})", {"np": module})

        def run(t):
            y = t.copy()
            parts = make(y)
            y += 1
            seen = [[part.copy() for part in parts]]
            for number in range(len(parts)):
                y = t.copy()
                try:
                    make(y)[number][...] = 7
                except (ValueError, tidu.TraceError):
                    y = -1
                seen.append(y)
            return seen

        return run

    assert_same(staged(after_writes(tidu.numpy))(ARRAYS["t"]), after_writes(np)(ARRAYS["t"]))


@pytest.mark.parametrize("line", EVERY_CALL)
def test_a_result_is_taken_to_be_in_c_order_only_if_numpys_is(line):
    """This belief decides whether a reshape of the result is a view."""
    names, function = as_function(line, tidu.numpy)
    beliefs = []

    def note(*arguments):
        beliefs.extend(hasattr(x, "_strides") and is_c_contiguous(x) for x in tidu.tree.leaves(function(*arguments)))

    tidu.make_graph(note)(*[ARRAYS[name] for name in names])
    in_fortran_order = {name: np.asfortranarray(x) if x.ndim else x for name, x in ARRAYS.items()}
    for arrays in (ARRAYS, in_fortran_order):
        facts = [np.ndim(x) < 2 or x.flags.c_contiguous for x in tidu.tree.leaves(in_numpy(line, arrays))]
        assert not [n for n, (belief, fact) in enumerate(zip(beliefs, facts)) if belief and not fact]


def _unaligned(x):
    result = np.ndarray(x.shape, x.dtype, bytearray(x.nbytes + 1), offset=1)
    result[...] = x
    return result


LAYOUTS = {
    "strided": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "Fortran": np.asfortranarray,
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "unaligned": _unaligned,
    "read-only": lambda x: np.broadcast_to(x, x.shape),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_the_memory_layout_of_an_argument_or_a_constant_changes_nothing(layout):
    def loss(m, i, e, constant):
        y = tidu.numpy.asarray(constant).ravel() * m.reshape(-1)
        y[i] += np.einsum("ij,ij->i", m, constant)
        return np.sum(np.concatenate([y, np.dot(constant, m.T).ravel(), e.ravel()]) ** 2)

    plain = [ARRAYS["m"], ARRAYS["i"], ARRAYS["e"], ARRAYS["m"] + 1]
    *arguments, constant = map(layout, plain)
    gradient = tidu.grad(lambda *given: loss(*given, constant), (0, 2))
    for function in (gradient, tidu.jit(gradient)):
        assert_same(function(*arguments), tidu.grad(loss, (0, 2))(*plain))
    assert_same([x.astype(y.dtype) for x, y in zip([*arguments, constant], plain)], plain)
