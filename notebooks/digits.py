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
# # A network with an activation of our own
#
# We author a primitive, check its rule, and train a network that uses it on scikit-learn's 8×8 digits. The loss is
# plain NumPy, and its gradient runs as native code.

# %%
import matplotlib.pyplot as plt
import numpy as np
import rich
from jaxtyping import Float
from rich.progress import Progress, TextColumn
from sklearn.datasets import load_digits

import tidu

# %% [markdown]
# ## The primitive
#
# `impl` may be any code. One forward rule gives reverse mode and every higher order. The lowering is optional: it lets
# compiled code fuse the primitive with its neighbours, where it would otherwise call `impl` in Python.

# %%
softplus = tidu.Primitive("softplus", impl=lambda x: np.logaddexp(0, x), infer=lambda x: x)


@softplus.def_jvp
def _(builder, primals, outputs, tangents):
    (x,), (y,), (dx,) = primals, outputs, tangents
    return [dx * np.exp(x - y)]


@softplus.def_lowering
def _(x):
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


# %% [markdown]
# `check` compares the rule with finite differences, and the lowering with `impl`. It raises if it finds a fault.

# %%
tidu.testing.check(softplus, Float[np.ndarray, "rows columns"], max_examples=20)
print("softplus passed its check\n")

# %% [markdown]
# ## The network

# %%
HIDDEN, BATCH, EPOCHS = 128, 128, 60
RATE, MOMENTUM, DECAY = 0.2, 0.9, 1e-4
LEAST_ACCURACY = 0.95

rng = np.random.default_rng(0)
images, labels = load_digits(return_X_y=True)
images = (images / 8 - 1).astype(np.float32)
held_out, training = np.split(rng.permutation(len(labels)), [360])


def new_layer(inputs, outputs):
    weights = rng.normal(scale=inputs**-0.5, size=(inputs, outputs))
    return {"weights": weights.astype(np.float32), "bias": np.zeros(outputs, np.float32)}


def scores(layers, images):
    first, last = layers
    hidden = softplus(images @ first["weights"] + first["bias"])
    return hidden @ last["weights"] + last["bias"]


def loss(layers, images, labels):
    logits = scores(layers, images)
    right = logits[np.arange(len(labels)), labels]
    return np.mean(tidu.special.logsumexp(logits, axis=1) - right)


layers = [new_layer(64, HIDDEN), new_layer(HIDDEN, 10)]
loss_and_gradient = tidu.jit(tidu.value_and_grad(loss), backend=tidu.Backend.CPU)

# %% [markdown]
# The plan says what was compiled. `softplus` does not appear by name, because its lowering was fused.

# %%
rich.print(loss_and_gradient.plan(layers, images[:BATCH], labels[:BATCH]))

# %% [markdown]
# ## Training

# %%
velocity = tidu.tree.map(np.zeros_like, layers)
losses, accuracies = [], []

print()
with Progress(*Progress.get_default_columns(), TextColumn("{task.fields[status]}")) as progress:
    task = progress.add_task("training", total=EPOCHS, status="")
    for epoch in range(EPOCHS):
        rate = RATE * (1 - epoch / EPOCHS)
        batches = rng.permutation(training)[: len(training) // BATCH * BATCH].reshape(-1, BATCH)
        total = 0.0
        for batch in batches:
            value, gradient = loss_and_gradient(layers, images[batch], labels[batch])
            for x, v, g in zip(*map(tidu.tree.leaves, (layers, velocity, gradient))):
                v[...] = MOMENTUM * v + g + DECAY * x
                x -= rate * v
            total += value
        guesses = scores(layers, images[held_out]).argmax(axis=1)
        losses.append(total / len(batches))
        accuracies.append(np.mean(guesses == labels[held_out]))
        progress.update(task, advance=1, status=f"loss {losses[-1]:.3f}")

print(f"held-out accuracy: {accuracies[-1]:.1%} of {len(held_out)} digits")
if not accuracies[-1] >= LEAST_ACCURACY:
    raise RuntimeError(f"the network should reach {LEAST_ACCURACY:.0%}")

# %%
figure = plt.figure(figsize=(8, 4.2), layout="constrained")
curves, gallery = figure.subfigures(2, height_ratios=[5, 2])
left, right = curves.subplots(1, 2)
left.semilogy(range(1, EPOCHS + 1), losses)
left.set(xlabel="epoch", ylabel="training loss")
right.plot(range(1, EPOCHS + 1), accuracies, color="tab:orange")
right.set(xlabel="epoch", ylabel="held-out accuracy")

gallery.suptitle("held-out digits and the network's guesses, mistakes first", fontsize="medium")
for axes, place in zip(gallery.subplots(1, 12), np.argsort(guesses == labels[held_out], kind="stable")):
    guess, truth = guesses[place], labels[held_out[place]]
    axes.imshow(images[held_out[place]].reshape(8, 8), cmap="gray_r")
    title, colour = (str(guess), "black") if guess == truth else (f"{guess}, not {truth}", "tab:red")
    axes.set_title(title, color=colour, fontsize="small")
    axes.set_axis_off()
plt.show()
