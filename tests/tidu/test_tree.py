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


class Scaled:
    def __init__(self, value, scale):
        self.value, self.scale = value, scale


tree.register_node(Scaled, lambda s: ((s.value,), {"scale": s.scale}), lambda static, parts: Scaled(*parts, **static))


def test_a_registered_class_goes_through_transforms_and_its_static_part_is_a_key():
    slope = tidu.jit(tidu.vmap(tidu.grad(lambda s: s.scale * s.value**2)))
    for scale in 2, 3, 2:
        found = slope(Scaled(np.array([1.0, 2.0]), scale))
        assert (found.value.tolist(), found.scale) == ([2 * scale, 4 * scale], scale)
    assert slope.cache_info().compiles == 2


@pytest.mark.parametrize("transform", [tidu.jit, tidu.grad, tidu.vmap])
@pytest.mark.parametrize(
    "change", [lambda s: setattr(s, "value", [0.0]), lambda s: setattr(s, "scale", 3), lambda s: s.value.append(1.0)]
)
def test_a_change_to_a_registered_class_is_not_lost_in_silence(transform, change):
    with pytest.raises(tidu.TraceError, match="changes a Scaled"):
        transform(lambda s: change(s) or 0.0)(Scaled([np.ones(2)], 2))


def test_bad_registrations_are_refused():
    with pytest.raises(tidu.TraceError, match="must be hashable"):
        tree.leaves(Scaled(1.0, np.ones(2)))
    with pytest.raises(tidu.Error, match="not yet a node"):
        tree.register_node(Scaled, None, None)
    tree.register_node(kind := type("Odd", (), {}), lambda node: None, None)
    with pytest.raises(tidu.TraceError, match="must return a pair"):
        tree.leaves(kind())


def test_a_path_has_a_step_for_each_kind_of_node():
    data = {"a": [Point(Layer(Scaled(1, 0)), None)]}
    (path,) = tree.leaves(tree.map_with_path(lambda path, x, y: iter(path), data, data))
    key, index, x, weight, child = steps = tuple(path)
    assert (key.key, index.idx, x.name, weight.name, child.key) == ("a", 0, "x", "weight", 0)
    assert "".join(map(str, steps)) == "['a'][0].x.weight[<child 0>]"


def test_the_functions_given_to_map_with_path_and_reduce_are_followed():
    def f(p):
        halved = tree.map_with_path(lambda path, x: float(x) / 2 if path[0].key == "a" else x, p)
        return tree.reduce(lambda a, b: float(a) * b, halved)

    assert tidu.grad(f)({"a": 4.0, "b": 3.0}) == {"a": 1.5, "b": 2}


def test_reduce_starts_from_any_initializer():
    assert tree.reduce(lambda a, b: (a, b), [1, [2]], None, is_leaf=lambda x: x == [2]) == ((None, 1), [2])
    with pytest.raises(tidu.ShapeError, match="initializer"):
        tree.reduce(max, {})


def test_a_node_may_flatten_into_views():
    class Turned:
        def __init__(self, a):
            self.a = a

    tree.register_node(Turned, lambda node: ([node.a.T], None), lambda _, children: Turned(children[0].T))
    assert tidu.jit(lambda node: node.a.sum())(Turned(np.ones((2, 3)))) == 6
    with pytest.raises(tidu.TraceError, match="changes a Turned"):
        tidu.jit(lambda node: setattr(node, "a", -node.a))(Turned(np.ones((2, 3))))
