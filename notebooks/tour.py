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
# # The way of a program
#
# One small function, through every stage: recorded, linearized, transposed, lowered, elected and compiled. Each stage
# is a value that you can print. The function spells its matrix product as a sum over a broadcast, as people often do.

# %%
import matplotlib.pyplot as plt
import numpy as np
import rich

import computegraph
import tidu


def energy(w, x):
    product = (x[:, :, None] * w[None]).sum(axis=1)
    chances = tidu.special.softmax(product, axis=1)
    return np.sum(chances**2)


rng = np.random.default_rng(0)
w, x = rng.normal(size=(400, 320)) / 20, rng.normal(size=(640, 400))

# %% [markdown]
# ## Recorded
#
# The function runs once on arrays that note what is done to them. Every node keeps its type and its line.

# %%
graph = tidu.make_graph(energy)(w, x)
rich.print(graph)

# %% [markdown]
# ## Linearized
#
# Each node's JVP rule adds to a new graph. The *residual* flow, in blue, needs only the primal values, which it refers
# to as `external` and does not copy. The *linear* flow, in orange, carries the tangent of `w`.

# %%
linear = tidu.ad.linearize(graph, wrt=[0])
rich.print(linear)

# %% [markdown]
# ## Transposed
#
# Reverse mode is the linear flow, walked backwards: a sum becomes a broadcast, and a broadcast a sum. There is no table
# of reverse rules.

# %%
reverse = tidu.ad.transpose(linear)
rich.print(reverse)

# %% [markdown]
# The three graphs refer to one another by key. `materialize` flattens what the gradient needs into one graph, which
# can be run as it is, one NumPy call for each node. On a few rows it gives what `tidu.grad` does.

# %%
few = x[:4]
small = tidu.make_graph(energy)(w, few)
small_linear = tidu.ad.linearize(small, wrt=[0])
backward = tidu.ad.transpose(small_linear).graph

flat = computegraph.materialize(
    computegraph.resolve([small, small_linear.graph, backward]),
    outputs=[backward.keys[id] for id in backward.outputs],
    inputs=[*small.input_keys, *backward.input_keys],
)
(by_hand,) = computegraph.evaluate(computegraph.compile(flat), [w, few, np.float64(1)])
np.testing.assert_allclose(by_hand, tidu.grad(energy)(w, few), atol=1e-14)
print(f"these {len(flat.nodes)} nodes agree with tidu.grad")

# %% [markdown]
# ## Lowered
#
# `jit` takes it from here, and its plan keeps every stage. `lowered` is the recorded gradient node for node, with each
# wide operation, such as `softmax`, now a call to a definition in the small language that backends speak.

# %%
gradient = tidu.jit(tidu.grad(energy))
plan = gradient.plan(w, x)
rich.print(plan.lowered)

# %% [markdown]
# `core` is that with the calls inlined, the algebra simplified and the dead code dropped.

# %%
rich.print(plan.core)

# %% [markdown]
# ## Elected
#
# Patterns find two matrix products in it: ours, and the one that transposition made of it. Where several kernels could
# serve a large one, they are timed on this machine.

# %%
for match in plan.patterns:
    print(f"{match.kind.value} at {match.source}: nodes {match.nodes}")
for choice in plan.choices:
    print(f"timed {', '.join(choice.timings)}, and chose {choice.winner}")
rich.print(plan.elected)

# %% [markdown]
# ## Compiled
#
# What is left is fused into loops, and becomes one native function. The array of all the products is never stored.

# %%
rich.print(plan)
print(f"\nthe broadcast product would take {x.size * w.shape[1] * 8:,} bytes; the plan takes {plan.peak_bytes:,}")
np.testing.assert_allclose(gradient(w, few), by_hand, atol=1e-14)

# %%
profile = plan.profile(w, x)
rich.print(profile)

# %%
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.2), width_ratios=[3, 2], layout="constrained")
stages = {"function": graph, "gradient": plan.graph, "lowered": plan.lowered, "core": plan.core}
counts = {name: len(each.nodes) for name, each in stages.items()}
counts |= {"elected": len(plan.elected.nodes), "kernels": len(plan.kernels)}
left.bar_label(left.bar(list(counts), list(counts.values())))
left.set(ylabel="operations")
left.margins(y=0.1)

names = [f"{number} {kernel.name}" for number, kernel in enumerate(profile.kernels)]
right.barh(names, np.array(profile.seconds) * 1e3, color="tab:orange")
right.set(xlabel="milliseconds in each kernel")
right.invert_yaxis()
plt.show()
