import importlib
import pickle

import numpy
import pytest
import scipy.special

import tidu
import tidu.numpy as np


def inside_a_transform(test):
    return lambda: tidu.grad(lambda x: test(x) or x)(1.0) and None


def test_a_star_import_gives_every_name_of_numpy():
    namespace = {}
    exec("from tidu.numpy import *", namespace)
    assert set(numpy.__all__) <= set(namespace)
    assert namespace["pi"] is numpy.pi and namespace["ndarray"] is numpy.ndarray


@pytest.mark.parametrize("name", ["random", "typing", "lib.stride_tricks", "polynomial.chebyshev"])
def test_other_submodules_are_numpys_own(name):
    assert importlib.import_module(f"tidu.numpy.{name}") is importlib.import_module(f"numpy.{name}")
    assert importlib.import_module(f"numpy.{name}").__spec__.name == f"numpy.{name}"


def test_what_numpy_lacks_is_missing_here_too():
    assert not hasattr(np, "no_such_name")
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("tidu.numpy.no_such_module")


def test_outside_a_transform_results_are_plain():
    table = numpy.ones(2)
    results = [np.zeros(2), np.exp([1, 2]), np.r_[1, 2], np.mgrid[:2], np.float32([1]), np.linalg.inv([[2.0]])]
    assert {type(result) for result in results} == {numpy.ndarray}
    assert np.asarray(table) is table and type(np.float32(1)) is numpy.float32


def test_scalar_types_pass_for_numpys():
    assert numpy.dtype(np.float32) == numpy.ones(1, np.float32).dtype == np.float32 == numpy.float32
    assert np.float32 != numpy.float64 and not numpy.float32 != np.float32  # noqa: SIM202
    assert isinstance(numpy.int8(1), np.int8) and np.issubdtype(np.int8, np.integer) and np.issubdtype("i1", np.int8)
    assert np.finfo(np.float32).bits == 32 and {numpy.int16: 1}[np.int16]
    assert numpy.random.default_rng(0).random(dtype=np.float32) < 1


def test_ufuncs_pass_for_numpys():
    assert isinstance(np.add, np.ufunc) and np.add == numpy.add and np.add.nin == 2 and np.add.reduce([1, 2]) == 3


@pytest.mark.parametrize("thing", [np.zeros, np.add, np.float32, np.linalg.norm, np.vectorize])
def test_stand_ins_pickle(thing):
    assert pickle.loads(pickle.dumps(thing)) is thing


@inside_a_transform
def test_what_is_not_numeric_stays_numpys(x):
    results = [np.array(["a"]), np.zeros(2, object), np.full(2, "a"), np.zeros(1, "f8,i4"), np.array([None, 1])]
    assert {type(result) for result in [*results, np.arange(2).astype(str)]} == {numpy.ndarray}


@inside_a_transform
def test_known_arrays_work_with_other_code(x):
    known = np.arange(3)
    assert {0: "a", 1: "b", 2: "c"}[known[1]] == "b" and [n * [0] for n in known] == [[], [0], [0, 0]]
    assert numpy.array([5, 6, 7])[known > 0].tolist() == [6, 7] and known.tolist() == [0, 1, 2]
    numpy.testing.assert_array_equal(scipy.special.airy(known)[0], scipy.special.airy([0, 1, 2])[0])
    plain = numpy.zeros(3)
    plain += known
    numpy.add.at(plain, known, known)
    numpy.copyto(plain, 9 + known, where=known == 0)
    assert plain.tolist() == [9, 2, 4]


@inside_a_transform
def test_asarray_of_a_plain_array_is_the_same_memory(x):
    plain = numpy.zeros((2, 2))
    same = np.asarray(plain)
    column = same.T[0]
    plain[1, 0] = 1
    assert column.tolist() == [0, 1]
    same[0, 1], column[0] = 2, 3
    same[1] += 1
    assert plain.tolist() == [[3, 2], [2, 1]]
    with pytest.raises(tidu.TraceError, match="cannot hold a traced value"):
        same[0, 0] = x


def test_a_later_write_to_a_plain_array_does_not_change_the_derivative():
    def f(x):
        plain = numpy.ones((2, 2))
        y = np.sum(x * np.asarray(plain)) + np.sum(x * np.asarray(plain)[0]) + np.sum(x * np.ravel(plain))
        plain[...] = 0
        return y

    assert tidu.grad(f)(1.0) == 10


@pytest.mark.parametrize("module", ["einops", "einops.array_api"])
def test_einops_works_on_traced_arrays(module):
    einops = pytest.importorskip(module)

    def f(x):
        blocks = einops.repeat(einops.rearrange(x, "(a b) c -> b (c a)", a=2), "b n -> r b n", r=2)
        return einops.reduce(einops.pack([blocks, blocks**2], "r b *")[0], "r b n -> n", "mean")

    x = numpy.arange(12.0).reshape(4, 3)
    numpy.testing.assert_allclose(tidu.jit(f)(x), f(x))
    tidu.testing.check_grads(f, [x], order=1)


@inside_a_transform
def test_the_array_namespace_is_the_stand_in(x):
    assert x.__array_namespace__() is np
