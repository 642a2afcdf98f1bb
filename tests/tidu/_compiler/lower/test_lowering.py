import dataclasses

import numpy as np
import pytest

import tidu
from tidu._compiler.lower.environment import Environment
from tidu._compiler.lower.inline import inline
from tidu._compiler.lower.lower import lower
from tidu._compiler.lower.validity import InvalidGraph, check_core, check_recorded
from tidu._tracing.record.replay import replay
from tidu_rules.primitives.shapes import roll

X = np.linspace(-1.0, 2.0, 6).reshape(2, 3)


def primitive(name, impl, lowering=None):
    made = tidu.Primitive(name, impl=impl, infer=lambda x, **params: x)
    if lowering:
        made.def_lowering(lowering)
    return made


def core_of(function, environment=None):
    graph = tidu.make_graph(function)(X)
    lowered = lower(graph, environment)
    core = inline(lowered)
    check_recorded(graph)
    check_recorded(lowered)
    check_core(core, environment.declared if environment else frozenset())
    for stage in (lowered, core):
        np.testing.assert_allclose(replay(stage, [X])[0], function(X))
    return graph, lowered, core


def names(graph):
    return [node.operation.name for node in graph.nodes]


def test_lowering_keeps_every_id_type_and_source_and_inlining_remembers_them():
    def function(x):
        y = np.sin(x)
        return tidu.special.softmax(y, axis=1) * np.roll(x, 1, 1)

    graph, lowered, core = core_of(function)
    assert [(n.id, n.type, n.source) for n in lowered.nodes] == [(n.id, n.type, n.source) for n in graph.nodes]
    assert names(lowered).count("call") == 2 and "exp" in names(core)
    assert all(node.source == graph.nodes[node.origin].source for node in core.nodes)


def test_a_declared_built_in_is_not_expanded():
    _, _, core = core_of(lambda x: np.roll(x, 1, 1), Environment(declared=frozenset([roll])))
    assert names(core) == ["roll"]


def test_definitions_nest():
    inner = primitive("inner", np.sin, np.sin)
    outer = primitive("outer", lambda x: np.sin(np.sin(x)), lambda x: inner(inner(x)))
    assert names(core_of(outer)[2]) == ["sin", "sin"]


def test_definitions_are_expanded_inside_loop_bodies():
    twice = primitive("twice", lambda x: 2 * x, lambda x: x + x)
    _, _, core = core_of(lambda x: tidu.scan(lambda carry, row: (twice(carry) + row, None), x[0], x)[0])
    (body,) = [body for node in core.nodes for body in node.operation.graphs]
    assert names(body) == ["add", "add"]


@pytest.mark.parametrize("name", ["sin", "reshape", "reduce_sum", "matmul", "constant", "scan", "barrier", "cholesky"])
@pytest.mark.parametrize("backend", [None, tidu.Backend.REFERENCE])
def test_a_users_primitive_is_never_taken_for_the_built_in_of_its_name(name, backend):
    own = tidu.Primitive(name, lambda x, combine: np.cos(x), lambda x, combine: x)
    compiled = tidu.jit(lambda x: own(x, combine="add"), backend=backend)
    np.testing.assert_array_equal(compiled(X), np.cos(X))
    assert [kernel.name for kernel in compiled.plan(X).kernels] == [f"{name}.impl"]


def test_a_users_lowering_is_recorded_anew_for_each_plan():
    factor = [2.0]
    scaled = primitive("scaled", lambda x: factor[0] * x, lambda x: factor[0] * x)
    core_of(scaled)
    factor[0] = 3.0
    np.testing.assert_array_equal(replay(core_of(scaled)[2], [X])[0], 3 * X)


def test_a_lowering_may_recurse_on_smaller_parameters():
    power = primitive("power_of", lambda x, n: x**n, lambda x, n: x if n == 1 else x * power(x, n=n - 1))
    assert names(core_of(lambda x: power(x, n=3))[2]) == ["multiply", "multiply"]


@pytest.mark.parametrize("declines", [False, True])
def test_a_lowering_that_declines_or_applies_itself_unchanged_calls_the_impl(declines):
    own = primitive("own", np.sin, lambda x: NotImplemented if declines else own(x))
    assert names(core_of(own)[2]) == ["own"]


def test_a_lowering_that_never_ends_is_refused():
    endless = primitive("endless", lambda x, n: x, lambda x, n: endless(x, n=n + 1))
    with pytest.raises(tidu.RuleError, match="calls itself"):
        core_of(lambda x: endless(x, n=0))


@pytest.mark.parametrize(
    ("lowering", "message"),
    [(np.sum, r"returned float64\[\], but its infer says float64\[2, 3\]"), (lambda x: None, "must return an array")],
)
def test_a_lowering_that_disagrees_with_infer_is_refused(lowering, message):
    with pytest.raises(tidu.RuleError, match=message):
        core_of(primitive("wrong", np.sin, lowering))


def test_a_lowering_that_closes_over_a_traced_value_is_refused():
    def outer(scale):
        return core_of(primitive("scaled", np.sin, lambda x: x * scale))

    with pytest.raises(tidu.RuleError, match="closes over a traced float64"):
        tidu.grad(outer)(2.0)


def with_first_node(graph, **changes):
    return dataclasses.replace(graph, nodes=(graph.nodes[0]._replace(**changes), *graph.nodes[1:]))


def test_an_unknown_name_fails_in_lowering_with_its_line():
    with pytest.raises(tidu.Error, match=r"(?s)'mystery' is not a primitive.*test_lowering\.py"):
        lower(with_first_node(tidu.make_graph(lambda x: np.sin(x))(X), operation="mystery"))


@pytest.mark.parametrize(
    "change", [{"id": 5}, {"inputs": (2,)}, {"outputs": (0,)}, {"types": (tidu.ArrayType((), float),)}]
)
def test_the_validity_check_finds_a_broken_node(change):
    with pytest.raises(InvalidGraph):
        check_recorded(with_first_node(tidu.make_graph(lambda x: np.cos(np.sin(x)))(X), **change))


def test_the_core_check_finds_what_was_not_lowered_or_inlined():
    graph = tidu.make_graph(lambda x: np.roll(x, 1, 1))(X)
    with pytest.raises(InvalidGraph, match="not lowered"):
        check_core(graph)
    with pytest.raises(InvalidGraph, match="not inlined"):
        check_core(lower(graph))
