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
# # Checking a rule
#
# Dawson's integral, $F(x) = e^{-x^2} \int_0^x e^{t^2} dt$, gives the shape of a spectral line. SciPy computes it in
# compiled code that tidu cannot see into, so we wrap it as a primitive and write its derivative ourselves.

# %%
import matplotlib.pyplot as plt
import numpy as np
import rich
import scipy.special
from jaxtyping import Float

import tidu
from tidu.testing import CheckFailure, check

dawson = tidu.Primitive("dawson", impl=scipy.special.dawsn, infer=lambda x: x)
dawson.def_derivative(lambda x: 1 - 2 * np.abs(x) * dawson(x))

# %% [markdown]
# The rule has a slip in it. A spot check at a convenient point does not show it:

# %%
print("the rule:    ", tidu.grad(dawson)(0.7))
print("a difference:", (dawson(0.7 + 1e-6) - dawson(0.7 - 1e-6)) / 2e-6)


# %% [markdown]
# ## The checker finds it
#
# `check` draws arrays of the given type, finds one on which the rule is wrong, and shrinks it.


# %%
def failure_of(primitive):
    try:
        check(primitive, Float[np.ndarray, "n"], max_examples=20)
    except CheckFailure as failure:
        return failure
    return None


failure = failure_of(dawson)
rich.print(failure)

# %% [markdown]
# The input that is left is negative. A plot shows that the rule is wrong on that whole side.

# %%
grid = np.linspace(-4, 4, 201)
(found,) = failure.inputs

figure, axes = plt.subplots(figsize=(7, 3.5), layout="constrained")
axes.plot(grid, np.gradient(dawson(grid), grid), color="0.75", linewidth=5, label="finite differences")
axes.plot(grid, tidu.vmap(tidu.grad(dawson))(grid), color="tab:red", label="the rule")
axes.plot(found, tidu.vmap(tidu.grad(dawson))(found), "o", color="black", label="the checker's example")
axes.set(xlabel="x", ylabel="slope of Dawson's integral")
axes.legend(frameon=False)
plt.show()

# %% [markdown]
# ## A mend that is half right
#
# The derivative is $1 - 2 x F(x)$. Suppose that we take $F$ from a second wrapper, which we have told tidu to treat as
# a constant. Gradients are now right, and every Hessian is wrong.

# %%
constant_dawson = tidu.Primitive("constant_dawson", impl=scipy.special.dawsn, infer=lambda x: x)
constant_dawson.def_derivative(None)

dawson.def_derivative(lambda x: 1 - 2 * x * constant_dawson(x))
rich.print(failure_of(dawson))

# %% [markdown]
# ## The right rule
#
# Written in terms of the primitive itself, one rule serves every order.

# %%
dawson.def_derivative(lambda x: 1 - 2 * x * dawson(x))
check(dawson, Float[np.ndarray, "n"], order=3, max_examples=20)

print("F'''(0) =", tidu.grad(tidu.grad(tidu.grad(dawson)))(0.0), "and the series x - 2x³/3 + ... gives -4")
