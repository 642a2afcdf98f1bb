"""What the tests of control flow look for in graphs and runs."""

import functools
import tracemalloc

import numpy as np

import tidu

jit = functools.partial(tidu.jit, backend=tidu.Backend.REFERENCE)


def nodes_named(name, graph):
    return [node for node in graph.nodes if node.operation.name == name]


def names_in(graph):
    """The names of all operations, those of inner graphs included."""
    inner = [name for node in graph.nodes for body in node.operation.graphs for name in names_in(body)]
    return [*[node.operation.name for node in graph.nodes], *inner]


def stacked_types(function, *arguments):
    """What the forward loop of a gradient stacks."""
    forward = nodes_named("scan", tidu.make_graph(tidu.grad(function))(*arguments))[0]
    return sorted(map(str, forward.types[forward.operation.params["carries"] :]))


def counted_sine(effectful=False):
    """A primitive, and the list that gets an entry whenever it runs."""
    calls = []

    def impl(x):
        calls.append(x)
        return np.sin(x)

    sine = tidu.Primitive("counted_sine", impl, lambda x: x, effectful=effectful)
    sine.def_derivative(np.cos)
    return sine, calls


def peak_bytes(function, *arguments):
    tracemalloc.start()
    try:
        function(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
