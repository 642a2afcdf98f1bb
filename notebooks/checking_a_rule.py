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
# SciPy's `it2struve0` is an integral of Struve's function, $I(x) = \int_x^\infty H_0(t) / t \, dt$. It is compiled code
# that tidu has no rule for, so a function that calls it cannot be differentiated.

# %%
import matplotlib.pyplot as plt
import numpy as np
import rich
import scipy.special
from jaxtyping import Float64

import tidu
from tidu.testing import CheckFailure, check


def remaining_share(x):
    return scipy.special.it2struve0(x) / (np.pi / 2)


try:
    tidu.grad(remaining_share)(0.7)
except tidu.Error as error:
    print(error)

# %% [markdown]
# ## A rule for someone else's function
#
# `tidu.substitute` puts a primitive in its place wherever it is called with a traced value, so neither SciPy nor our
# function changes. The slope is $-H_0(x) / x$, which is 0/0 at the origin. There the rule uses a series.

# %%
integral = tidu.Primitive("integral", impl=scipy.special.it2struve0, infer=lambda x: x)
tidu.substitute(scipy.special.it2struve0)(integral)


def slope(x):
    near = np.abs(x) < 1e-2
    return -np.where(near, 2 / np.pi * (1 - x / 9), scipy.special.struve(0, x) / np.where(near, 1, x))


integral.def_derivative(slope)

# %% [markdown]
# The series has a slip in it. Spot checks do not show it, not even at the origin:

# %%
for x in (0.7, 0.0):
    difference = (remaining_share(x + 1e-6) - remaining_share(x - 1e-6)) / 2e-6
    print(f"at {x}, the rule gives {tidu.grad(remaining_share)(x):.8f} and a difference {difference:.8f}")

# %% [markdown]
# ## The checker finds it
#
# One number in a thousand between -10 and 10 falls inside that branch. But `check` finds the primitive behind our
# function, reads its rule, sees the comparison with `1e-2`, and puts examples on both sides of that. Then it shrinks
# one that fails.


# %%
def failure_of(subject):
    try:
        check(subject, Float64[np.ndarray, "n"], max_examples=20)
    except CheckFailure as failure:
        return failure
    raise AssertionError("the checker found nothing")


failure = failure_of(remaining_share)
rich.print(failure)

# %% [markdown]
# A plot shows how narrow the fault is.

# %%
grid = np.linspace(-0.03, 0.03, 600)
(found,) = failure.inputs
slopes = tidu.vmap(tidu.grad(remaining_share))

figure, axes = plt.subplots(figsize=(7, 3.5), layout="constrained")
axes.plot(grid, np.gradient(remaining_share(grid), grid), color="0.75", linewidth=5, label="finite differences")
axes.plot(grid, slopes(grid), color="tab:red", label="the rule")
axes.plot(found, slopes(found), "o", color="black", label="the checker's example")
axes.set(xlabel="x", ylabel="slope")
axes.legend(frameon=False)
plt.show()

# %% [markdown]
# ## The right rule
#
# The series is in $x^2$. With that mended the rule passes, second derivatives included.


# %%
def mended_slope(x):
    near = np.abs(x) < 1e-2
    series = 2 / np.pi * (1 - x**2 / 9 + x**4 / 225)
    return -np.where(near, series, scipy.special.struve(0, x) / np.where(near, 1, x))


integral.def_derivative(mended_slope)
check(remaining_share, Float64[np.ndarray, "n"], max_examples=20)

print("the third derivative at 0 is", tidu.grad(tidu.grad(tidu.grad(integral)))(0.0), "and 4 / 9π is", 4 / 9 / np.pi)
