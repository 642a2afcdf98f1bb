"""pandas and xarray are the oracles. Most lines end in `std`, whose divisor tells a Series from an array."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.special
import xarray as xr

import tidu
from tests.tidu._tracing.array.oracle import X, assert_as_plain, slopes, staged, under_each_transform
from tests.tidu._tracing.surface.numerical_calls import table
from tidu._tracing.array import dispatch

V, M = np.array([1.0, 2.0, 4.0]), np.arange(9.0).reshape(3, 3) ** 1.5
s, numbered, gappy = pd.Series(V, list("abc")), pd.Series(V, [2, 0, 1]), pd.Series([1.0, np.nan, 3.0])
df = pd.DataFrame(M, list("abc"), list("xyz"))
di, dj, dgappy = xr.DataArray(V, {"i": [5, 6, 7]}), xr.DataArray(V**2, dims="j"), xr.DataArray(gappy.values, dims="i")
dij = xr.DataArray(M, dims=("i", "j"))


def updated(x, y):
    total = x * 1
    total += y
    return total


def accumulated(y):
    total = np.zeros(3)
    np.add.at(total, pd.Series([0, 0, 1], s.index), y)
    total += y
    return total


def changed_after(take, y):
    part = take(y)
    y[0] = 5
    return np.sum(part**2)


def with_floor(r):
    r[r < 1.5] = 1.5
    r.iloc[2] *= 3
    return r


@table(
    lambda x: (x * s).std(),
    lambda x: (s - x).var(),
    lambda x: (x[0] * s + s ** x[1]).std(),
    lambda x: np.std(s / x) + np.var(s / x, ddof=1),
    lambda x: np.maximum(s, 2 * x).std() + np.hypot(x, s).std(),
    lambda x: scipy.special.expit(x * s).std(),
    lambda x: np.sum((x[0] * df.x + x[1] - df["y"]) ** 2),
    lambda x: np.sum(x * gappy) + np.mean(np.exp(gappy * x)) + (x * gappy).max() + (x * gappy).std(),
    lambda x: np.sum(np.cumsum(x * gappy)) + (x * gappy).cumprod().median() + np.any(x * gappy > 9),
    lambda x: (x * numbered)[0] + (x * s)["b"] ** 2 + (x * s).iloc[-1] ** 3 + (x * s).loc["b":].std(),
    lambda x: np.sum((x * s)[s > 1]) + (x * s)[x * s > 0.75].mean(),
    lambda x: (df @ x).std() + (x @ df).std() + df.dot(x).std() + s @ x + (x * s).dot(s),
    lambda x: (df @ np.outer(x, x)).std().std() + ((x * s) @ df)["y"],
    lambda x: np.dot(df, x).std() + np.where(x * s > 1, x * s, 0).std() + np.concatenate([x * s, s]).std(),
    lambda x: np.linalg.norm(x - s) + np.average(s, weights=x),
    lambda x: (df * x).sum() @ V + (x * df).mean(axis=1).std() + np.mean(df * x) + (df * x).T["a"].std(),
    lambda x: (df - (x * df).mean()).y.std() + np.sum(np.std(df * x, axis=0)),
    lambda x: np.clip(s, 2 * x[0], 3).std() + np.clip(3 * x, s, None).std() + (x * gappy).clip(0.8).std(),
    lambda x: (x * s).values.std() + (x * s).to_numpy().std() + sum(x * s) + len(x * s) + (x * s).tolist()[1],
    lambda x: np.flip(x * s).iloc[0] + np.round(s + 0 * x).std() + np.add.accumulate(x * s).std(),
    lambda x: updated(x, s).std() + updated(x * s, s).std(),
    lambda x: accumulated(x * s).std() + np.asarray(x * s).std() + isinstance(x * s, pd.Series),
    lambda x: scipy.special.logsumexp(x * s) + np.sum(x * s * np.linalg.solve(M, s - x)),
    lambda x: with_floor(x * s).std(),
    lambda x: np.sum(x * numbered.index) + np.sum(numbered.index * x),
)
def test_pandas_keeps_its_meaning(call):
    assert_as_plain(call)


@table(
    lambda x: (x * di + dj).std(),
    lambda x: (dj - di * x).var(ddof=1),
    lambda x: np.sum((dij.T * (x * di)).isel(i=0) ** 2),
    lambda x: np.mean(x * dgappy) + (dgappy * x).std() + np.sum(np.cumsum(x * dgappy)),
    lambda x: np.sin(dij * x).sum("i").var() + (np.max(x * dij, axis=1) - dj).std(),
    lambda x: np.sum((dij @ (x * dj)) ** 2) + (x * di) @ di,
    lambda x: (x * di).sel(i=6) + (x * di)[2] ** 2 + ((x * dij).transpose() - dij).std(),
    lambda x: np.dot(x, x * di) + np.linalg.norm(x * dij) + np.sum((x * di).values),
    lambda x: sum((row * di).std() for row in x * dij),
)
def test_xarray_keeps_its_meaning(call):
    assert_as_plain(call)


@table(
    lambda x: np.sum(x * s + s[::-1]),
    lambda x: np.sum((x * s)[1:] - (x * s)[:-1]),
    lambda x: np.sum(df * (x * s)),
    lambda x: np.sum(df @ (x * pd.Series(V, list("zyx")))),
    lambda x: np.sum(x * di + di[::-1]),
    lambda x: np.sum((x * s).rolling(2).mean()),
    lambda x: np.sum(np.argsort(x * s) * x),
    lambda x: np.sum(updated(s, x)),
    lambda x: changed_after(lambda y: y[:2], x * di),
    lambda x: changed_after(lambda y: y.values, x * numbered),
)
def test_what_would_need_aligning_or_is_not_served_is_refused_at_the_users_line(call):
    call(X)
    for run in under_each_transform(call):
        with pytest.raises(tidu.TraceError, match=r"test_labelled\.py"):
            run()


def test_a_series_that_pandas_has_made_of_traced_values_is_served_too():
    def spread(x):
        return pd.Series(x).std() + (x * s.mul(x)).std()

    assert_as_plain(spread)


def test_a_series_is_plain_data_on_either_side_of_code_that_is_not_followed():
    assert_as_plain(tidu.as_is(lambda x: np.sum((s - x[0] * s) ** 2) + (s * x).std() + np.mean(x / s)))


CONTAINERS = {"Series": gappy + 1, "DataFrame": df.where(df != 1), "DataArray": dij.where(dij != 1)}


@pytest.mark.parametrize("name", CONTAINERS)
def test_each_of_numpys_functions_keeps_or_drops_the_labels_as_it_does_without_tidu(name):
    container, compared = CONTAINERS[name], 0
    skipped = {np.empty_like, np.array_repr, np.array_str, np.array2string, np.diagflat, np.nonzero}
    functions = [f for f in dispatch.IMPLEMENTATIONS if type(f) is type(np.sum) and f not in skipped]
    # These take a table for a list, of the names of its columns.
    lists = {np.concatenate, np.stack, np.hstack, np.vstack, np.dstack, np.column_stack, np.lexsort, np.block}
    for function in [f for f in functions if f not in lists]:
        with warnings.catch_warnings(action="ignore"):
            try:
                expected = function(container.copy())
                found = tidu.jvp(lambda x, f=function: (x, type(f(x * container))), (1.0,), (1.0,), has_aux=True)[2]
            except (TypeError, ValueError, AttributeError, IndexError, RuntimeError, pd.errors.InvalidIndexError):
                continue
        if isinstance(expected, np.ndarray | pd.Series | pd.DataFrame | xr.DataArray) and expected.ndim:
            assert found is type(expected), function
            compared += 1
    assert compared > 50


@pytest.mark.parametrize("container", [gappy, numbered, df, dgappy, dij])
def test_an_argument_keeps_its_meaning(container):
    def spread(data):
        return np.sum((data**2).std()) + np.sum(data.T[:2])

    expected = float(spread(container))
    assert staged(spread)(container) == pytest.approx(expected)
    assert tidu.cond(True, spread, spread, container) == pytest.approx(expected)
    value, slope = tidu.jvp(spread, (container,), (np.ones(container.shape),))
    assert [value, slope] == pytest.approx([expected, *slopes(lambda h: spread(container + h[0]), np.zeros(1))])


def test_vmap_takes_a_table_row_by_row():
    np.testing.assert_allclose(tidu.vmap(lambda row: row.std() + row["y"])(df), df.std(axis=1) + df.y)
    np.testing.assert_allclose(tidu.vmap(lambda part: (part * dj).sum(), 1)(dij), M.sum(0) * np.sum(V**2))


def test_a_function_for_arrays_still_takes_a_container():
    def for_arrays(a, y):
        return np.sum(a[:, 0] * y[0] + a.reshape(-1)[:3] + y[:, None] + a.sum(axis=1, keepdims=True))

    assert staged(for_arrays)(df, s) == pytest.approx(for_arrays(M, V))


def test_minibatches_compile_once_unless_their_labels_are_read():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 3)), columns=list("xyz"))
    loss, first = staged(lambda w, a, y: np.mean((a @ w - y) ** 2)), staged(lambda y: y[1])
    for start in 0, 3, 6:
        batch = data[start : start + 3]
        assert loss(X, batch, batch.x) == pytest.approx(np.mean((batch @ X - batch.x) ** 2))
    assert loss.cache_info().compiles == 1
    with pytest.raises(tidu.TraceError, match="different labels"):
        loss(X, data[:3], data.x[3:6])
    outer = staged(lambda y: first(y))
    for function in first, outer:
        assert [function(y) for y in (numbered, pd.Series(V), numbered)] == [4, 2, 4]


def test_an_argument_is_checked_against_the_labels_in_a_closure_at_each_call():
    paired = staged(lambda a, b: np.sum(a * b))
    for function in staged(lambda y: np.sum(y * s)), staged(lambda y: paired(y, s)):
        assert function(s) == 21
        with pytest.raises(tidu.TraceError, match="different labels"):
            function(s[::-1])


def test_a_custom_rule_serves_a_labelled_argument_and_keeps_its_labels():
    doubled_slope = tidu.custom_jvp(lambda r: r * 1)
    doubled_slope.defjvp(lambda primals, tangents: (primals[0], 2 * tangents[0]))
    gradient, expected = tidu.grad(lambda x: doubled_slope(x * s).std()), slopes(lambda x: 2 * (x * s).std())
    np.testing.assert_allclose([gradient(X), staged(gradient)(X)], [expected] * 2, rtol=1e-6)


@table(
    lambda x: staged(lambda y: y * numbered)(x),
    lambda x: tidu.checkpoint(lambda y: y * numbered)(x),
    lambda x: tidu.definition(lambda y: y * numbered)(x),
    lambda x: tidu.cond(x[0] > 0.5, lambda: x * numbered, lambda: numbered * x),
    lambda x: tidu.scan(lambda y, _: (y * x, None), numbered, length=1)[0],
    lambda x: tidu.fori_loop(0, 1, lambda _, y: y * x, numbered),
    lambda x: tidu.grad(lambda y: (y.sum(), y * numbered), has_aux=True)(x)[1],
)
def test_a_result_keeps_its_labels(call):
    pd.testing.assert_series_equal(call(X), X * numbered)
    assert_as_plain(lambda x: call(x).std() + call(x)[0])


def test_a_compiled_result_has_the_labels_of_each_calls_argument():
    centred, named = tidu.jit(lambda y: y - y.mean()), tidu.jit(lambda x: x * di)
    for y in s, numbered, s, gappy:
        pd.testing.assert_series_equal(centred(y), y - y.mean())
        xr.testing.assert_allclose(named(X), X * di)
    assert centred.cache_info().compiles == 1


def test_branches_and_loops_refuse_to_mix_labels():
    with pytest.raises(tidu.TraceError, match="different labels"):
        tidu.cond(True, lambda: s, lambda: s[::-1])
    with pytest.raises(tidu.TraceError, match="different labels"):
        tidu.fori_loop(0, 2, lambda _, y: y[::-1], s)


def test_a_derivative_is_a_plain_array():
    for result in tidu.grad(lambda y: np.sum(y * X * V))(s), tidu.jvp(lambda x: di * x, (X,), (X,))[1]:
        assert type(result) is np.ndarray and np.array_equal(result, X * V)
    np.testing.assert_allclose(tidu.jacrev(lambda x: df @ x - s)(X), M)
