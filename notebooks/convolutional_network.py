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
# # A convolutional network, and its plan
#
# Two convolutions with batch norm, a pooling and a linear layer, from `tidu.nn`, on scikit-learn's 8×8 digits. The
# whole training step, with Adam's update, is one compiled function.

# %%
import matplotlib.pyplot as plt
import numpy as np
import rich
from sklearn.datasets import load_digits

import tidu
from tidu import nn, tree

BATCH, EPOCHS, RATE = 64, 12, 0.01
LEAST_ACCURACY = 0.95

rng = np.random.default_rng(0)
digits = load_digits()
images, labels = (digits.images[:, None] / 16).astype(np.float32), digits.target
held_out, training = np.split(rng.permutation(len(labels)), [360])

# %% [markdown]
# ## The network
#
# Batch norm returns the mean and variance that it used. In training they are the batch's own. For prediction we pass in
# those of the whole training set.


# %%
def new_block(inputs, outputs):
    filters = rng.normal(scale=(9 * inputs) ** -0.5, size=(outputs, inputs, 3, 3))
    return {"filters": filters, "scale": np.ones(outputs), "shift": np.zeros(outputs)}


parameters = {"blocks": [new_block(1, 16), new_block(16, 32)], "weights": np.zeros((512, 10)), "bias": np.zeros(10)}
parameters = tree.map(lambda x: x.astype(np.float32), parameters)


def network(parameters, x, statistics=((), ())):
    used = []
    for block, given in zip(parameters["blocks"], statistics):
        x = nn.conv2d(x, block["filters"], padding="same")
        x, mean, var = nn.batch_norm(x, block["scale"], block["shift"], *given)
        x = nn.relu(x)
        used.append((mean, var))
    x = nn.max_pool2d(x, 2).reshape(len(x), -1)
    return x @ parameters["weights"] + parameters["bias"], used


def loss(parameters, images, labels):
    logits, _ = network(parameters, images)
    log_chances = tidu.special.log_softmax(logits, axis=1)
    return -np.mean(log_chances[np.arange(len(labels)), labels])


loss_and_gradient = tidu.value_and_grad(loss)


@tidu.jit
def step(state, rate, images, labels):
    parameters, means, squares = state
    value, gradient = loss_and_gradient(parameters, images, labels)
    means = tree.map(lambda m, g: 0.9 * m + 0.1 * g, means, gradient)
    squares = tree.map(lambda s, g: 0.99 * s + 0.01 * g**2, squares, gradient)
    parameters = tree.map(lambda x, m, s: x - rate * m / (np.sqrt(s) + 1e-8), parameters, means, squares)
    return (parameters, means, squares), value


state = parameters, tree.map(np.zeros_like, parameters), tree.map(np.zeros_like, parameters)

# %% [markdown]
# ## The plan
#
# Each convolution and each of its gradients is one kernel, which never holds a matrix of all the windows. Batch norm,
# `relu` and Adam's arithmetic are fused into loops.

# %%
example = state, RATE, images[:BATCH], labels[:BATCH]
plan = step.plan(*example)
rich.print(plan)

# %% [markdown]
# ## Training

# %%
losses, steps = [], EPOCHS * (len(training) // BATCH)
for _ in range(EPOCHS):
    for batch in rng.permutation(training)[: len(training) // BATCH * BATCH].reshape(-1, BATCH):
        state, value = step(state, RATE * (1 - len(losses) / steps), images[batch], labels[batch])
        losses.append(value)

parameters = state[0]
_, statistics = network(parameters, images[training])
logits, _ = network(parameters, images[held_out], statistics)
accuracy = np.mean(logits.argmax(axis=1) == labels[held_out])
print(f"held-out accuracy: {accuracy:.1%} after {steps} steps, from {step.cache_info().compiles} compiled plan")
if not accuracy >= LEAST_ACCURACY:
    raise RuntimeError(f"the network should reach {LEAST_ACCURACY:.0%}")

# %% [markdown]
# ## Where the time goes
#
# A profile prints as a table, and is also data. Here it is summed by source line, forward and backward.

# %%
lines = [(source, seconds) for source, seconds in plan.profile(*example).lines.items() if source][:8]

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 3.5), layout="constrained")
left.semilogy(losses)
left.set(xlabel="step", ylabel="loss on the batch")
for backward, name in [(False, "forward"), (True, "backward")]:
    rows = [row for row, (source, _) in enumerate(lines) if source.backward == backward]
    right.barh(rows, [1e3 * lines[row][1] for row in rows], label=name)
right.set_yticks(range(len(lines)), [source.text[:44] for source, _ in lines], family="monospace", size="small")
right.set(xlabel="milliseconds in a step")
right.invert_yaxis()
right.legend(frameon=False)
plt.show()
