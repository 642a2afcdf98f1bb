# ---
# jupyter:
#   jupytext:
#     text_representation:
#       extension: .py
#       format_name: percent
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Derivatives on an operation set of your own
#
# `computegraph` knows nothing of arrays, and `tidu.ad.linearize` and `transpose` ask only that an operation has a rule.
# Here the values are exact fractions, so the derivatives are exact too.

# %%
from dataclasses import dataclass
from fractions import Fraction

import matplotlib.pyplot as plt
import rich

import tidu
from computegraph import GraphBuilder, compile, evaluate, materialize, resolve

# %% [markdown]
# ## The operations
#
# An operation is any hashable value with `effectful` and `evaluate`. `jvp` appends its derivative to a builder, where
# `None` is a zero tangent. Only operations that a `jvp` applies to tangents need `transpose`, so `Reciprocal` has none.


# %%
def emit(builder, operation, *inputs):
    return builder.add_primitive(operation, inputs)[0]


def add(builder, a, b):
    return b if a is None else a if b is None else emit(builder, Add(), a, b)


@dataclass(frozen=True)
class Operation:
    effectful = False

    def __str__(self):
        return type(self).__name__.lower()


class Add(Operation):
    def evaluate(self, inputs):
        return [inputs[0] + inputs[1]]

    def jvp(self, builder, primals, outputs, tangents):
        return [add(builder, *tangents)]

    def transpose(self, builder, cotangents, inputs):
        return [cotangents[0], cotangents[0]]


class Negate(Operation):
    def evaluate(self, inputs):
        return [-inputs[0]]

    def jvp(self, builder, primals, outputs, tangents):
        return [emit(builder, self, *tangents)]

    def transpose(self, builder, cotangents, inputs):
        return [emit(builder, self, *cotangents)]


class Multiply(Operation):
    def evaluate(self, inputs):
        return [inputs[0] * inputs[1]]

    def jvp(self, builder, primals, outputs, tangents):
        terms = [None if dx is None else emit(builder, self, other, dx) for other, dx in zip(primals[::-1], tangents)]
        return [add(builder, *terms)]

    def transpose(self, builder, cotangents, inputs):
        (factor,) = [x.as_residual_value() for x in inputs if isinstance(x, tidu.Residual)]
        return [emit(builder, self, factor, *cotangents) if isinstance(x, tidu.Linear) else None for x in inputs]


class Reciprocal(Operation):
    def evaluate(self, inputs):
        return [1 / inputs[0]]

    def jvp(self, builder, primals, outputs, tangents):
        slope = emit(builder, Negate(), emit(builder, Multiply(), *outputs, *outputs))
        return [emit(builder, Multiply(), slope, *tangents)]


# %% [markdown]
# ## A graph
#
# $f(x, a) = x / (a + x^2)$.

# %%
builder = GraphBuilder()
x, a = builder.add_input(), builder.add_input()
(square,) = builder.add_operation(Multiply(), [x, x])
(denominator,) = builder.add_operation(Add(), [a, square])
(inverse,) = builder.add_operation(Reciprocal(), [denominator])
graph = builder.build(builder.add_operation(Multiply(), [x, inverse]))
rich.print(graph)

# %% [markdown]
# ## Linearize, then transpose
#
# The builder works out from the operands which applications are linear. `transpose` needs to be told how to add, since
# it sums the cotangents of a value that is used twice.

# %%
linear = tidu.ad.linearize(graph, wrt=[0])
rich.print(linear)

# %%
rich.print(tidu.ad.transpose(linear, add))

# %% [markdown]
# ## Any order
#
# `materialize` flattens the three graphs into one, merging equal values and dropping dead ones. The result is a graph
# like the first, with one more input for the cotangent, and so it can be differentiated again.


# %%
def derivative(graph):
    linear = tidu.ad.linearize(graph, wrt=[0])
    reverse = tidu.ad.transpose(linear, add).graph
    outputs, inputs = [reverse.keys[id] for id in reverse.outputs], [*graph.input_keys, *reverse.input_keys]
    return materialize(resolve([graph, linear.graph, reverse]), outputs, inputs)


def value_at(graph, x):
    """With `a` and every cotangent equal to one."""
    return evaluate(compile(graph), [x] + [Fraction(1)] * (len(graph.inputs) - 1))[0]


graphs = [graph]
for _ in range(5):
    graphs.append(derivative(graphs[-1]))

for order, each in enumerate(graphs):
    print(f"order {order}: {len(each.nodes):4} nodes, and at x = 1/2 exactly {value_at(each, Fraction(1, 2))}")

# The series is x - x³ + x⁵ - ..., so the derivatives at zero are known.
assert [value_at(each, Fraction(0)) for each in graphs] == [0, 1, 0, -6, 0, 120]

# %%
grid = [Fraction(n, 25) for n in range(-75, 76)]
figure, axes = plt.subplots(figsize=(7, 3.5), layout="constrained")
for name, each in zip(["f", "f′", "f″"], graphs):
    axes.plot([float(x) for x in grid], [float(value_at(each, x)) for x in grid], label=name)
axes.set(xlabel="x", title="x / (1 + x²) and its derivatives")
axes.legend(frameon=False)
plt.show()
