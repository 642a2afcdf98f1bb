"""Random programs of views and writes must leave traced arrays as they leave NumPy's."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import tidu
import tidu.numpy

START = np.arange(24.0).reshape(2, 3, 4)


def _draw_step(draw, live):
    """A function from the arrays made so far to a new one. It may write to them."""
    first, second = (draw(st.integers(0, len(live) - 1)) for _ in range(2))
    x, other = live[first], live[second]
    basic = arrays.basic_indices(x.shape, allow_newaxis=True)
    steps = [
        basic.map(lambda index: lambda a: a[first][index]),
        basic.map(lambda index: lambda a: a[first].__setitem__(index, np.sum(a[second]) % 7)),
        st.permutations(range(x.ndim)).map(lambda axes: lambda a: a[first].transpose(axes)),
        st.sampled_from("CF").map(lambda order: lambda a: a[first].reshape(-1, order=order)),
        st.sampled_from([np.ravel, np.copy, np.flip, np.squeeze, np.atleast_2d, np.negative]).map(
            lambda function: lambda a: function(a[first])
        ),
        st.just(lambda a: a[first].__iadd__(np.flip(a[first]))),
        st.just(lambda a: a[first].__setitem__(a[first] % 3 == 0, 5.0)),
        st.just(lambda a: a[first].flat.__setitem__(slice(None, None, 2), [1.0, 2.0])),
    ]
    if x.size and x.size % 2 == 0:
        steps.append(st.just(lambda a: a[first].reshape(2, -1)))
    if x.size:
        places = arrays.integer_array_indices(x.shape[:2], result_shape=st.sampled_from([(1,), (3,), (2, 2)]))
        steps.append(places.map(lambda index: lambda a: a[first][index]))
        steps.append(places.map(lambda index: lambda a: np.add.at(a[first], index, 1.0)))
        steps.append(places.map(lambda index: lambda a: a[first].__setitem__(index, a[first][index] * 2)))
    if x.ndim > 1 and x.size:
        steps.append(st.just(lambda a: np.einsum("ii...->i...", a[first][:1, :1])))
    if x.shape == other.shape:
        steps.append(st.just(lambda a: np.subtract(a[first], a[second], out=a[first])))
    return draw(st.one_of(steps))


def _advance(step, live):
    result = step(live)
    if np.ndim(result) > 0:
        live.append(result)


@settings(max_examples=80, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_random_views_and_writes_agree_with_numpy(data):
    expected, steps = [START.copy()], []
    for _ in range(data.draw(st.integers(2, 10))):
        steps.append(_draw_step(data.draw, expected))
        _advance(steps[-1], expected)

    def run(x):
        live = [x.copy()]
        for step in steps:
            _advance(step, live)
        return live

    for mode in (
        lambda: tidu.jvp(run, (START,), (START,))[0],
        lambda: [batch[0] for batch in tidu.vmap(run)(START[None])],
        lambda: tidu.jvp(lambda _: run(tidu.numpy.array(START)), (0.0,), (0.0,))[0],
    ):
        try:
            got = mode()
        except tidu.TraceError as error:
            assert "memory layout" in str(error)
            continue
        for a, b in zip(got, expected, strict=True):
            np.testing.assert_array_equal(a, b, strict=True)


def test_a_write_whose_reach_depends_on_a_layout_is_refused():
    def f(x):
        y = 2 * x
        y.reshape(-1)[0] = 0
        return y

    with pytest.raises(tidu.TraceError, match=r"test_aliasing.py:\d+ may have reached this array"):
        tidu.jit(f)(START)


def test_a_view_with_another_dtype_cannot_hide_a_write():
    def f(x):
        z = x + 1j
        z.view(float)[0] = 0
        return z

    with pytest.raises(tidu.TraceError, match="another dtype"):
        tidu.jit(f)(np.ones(2))


def test_small_writes_to_a_known_array_reuse_its_memory():
    def f(x):
        table, addresses = tidu.numpy.zeros((8, 3)), set()
        for i in range(8):
            table[i, 0] = i
            table[i] += 1
            table[i][2] = -1
            table[[i], [1]] = 5
            addresses.add(table._value.ctypes.data)
        assert len(addresses) == 1
        return x * table

    np.testing.assert_array_equal(tidu.jit(f)(1.0), [[i + 1, 5, -1] for i in range(8)])


@pytest.mark.parametrize("transform", [tidu.grad, lambda f: tidu.jit(tidu.grad(f))])
@pytest.mark.parametrize("size", [2, 1000])
def test_a_write_to_a_known_array_does_not_change_what_read_it_before(transform, size):
    def f(x):
        weights, total = tidu.numpy.zeros(size), 0.0
        for step in range(1, 4):
            weights[0] = step
            earlier = weights.copy()
            total += np.sum(x * weights) + np.sum(x * weights[:1])
            weights[0] = 100
            total += x * earlier[0]
        return total

    assert transform(f)(1.0) == 18
