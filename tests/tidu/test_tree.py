import collections
import dataclasses
import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import tidu
from tidu import tree

Point = collections.namedtuple("Point", "x y")


@tree.register_dataclass
@dataclasses.dataclass
class Layer:
    weight: object
    power: object = dataclasses.field(default=2, metadata={"static": True})


def test_a_tree_survives_flattening():
    data = {"b": [1, None, Point(2, 3)], "a": Layer(0)}
    leaves, structure = tree.flatten(data)
    assert leaves == [0, 1, 2, 3]
    assert tree.unflatten(structure, leaves) == data


def test_a_gradient_has_the_structure_of_its_argument():
    gradient = tidu.grad(lambda d: d["layer"].weight ** d["layer"].power * d["point"].x)
    assert gradient({"layer": Layer(2.0, 3), "point": Point(1.0, None)}) == {"layer": Layer(12, 3), "point": (8, None)}


def test_static_fields_are_compared_by_type_and_bits():
    assert len({tree.structure(Layer(0, power)) for power in (1, 1.0, True, 1)}) == 3


def test_mismatched_trees_and_fields_are_refused():
    with pytest.raises(tidu.ShapeError, match="differ in structure"):
        tree.map(max, {"a": 1}, {"b": 1})
    with pytest.raises(tidu.ShapeError, match="each field"):
        tree.register_dataclass(dataclasses.make_dataclass("Pair", "ab"), ["a"], [])


def test_ravel_restores_shapes_and_dtypes_and_can_be_differentiated_and_pickled():
    vector, unravel = tree.ravel({"a": np.ones((2, 2), np.float32), "b": 5.0})
    restored = pickle.loads(pickle.dumps(unravel))(vector)
    assert (restored["a"].shape, restored["a"].dtype, restored["b"]) == ((2, 2), np.float32, 5)
    assert_array_equal(tidu.grad(lambda v: unravel(v)["b"] ** 2)(vector), [0, 0, 0, 0, 10])
    with pytest.raises(tidu.ShapeError, match="5 entries"):
        unravel(vector[1:])


def test_a_sparse_matrix_is_a_leaf_although_transforms_look_inside_it():
    matrix = scipy.sparse.csr_array(np.eye(2))
    assert tidu.jit(lambda a: a @ np.ones(2))(matrix).shape == (2,)
    assert tree.leaves({"a": matrix})[0] is matrix
    assert tree.map(lambda a: a.shape, [matrix]) == [(2, 2)]
