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
# # Optimal control by collocation, with sparse derivatives
#
# A motor swings a pendulum from hanging to upright in five seconds, with the least effort. The unknowns are the angle,
# the spin and the torque at each of some knots in time. The equations of motion tie each knot to the next and to no
# other, so nearly all derivatives are zero. SciPy optimises, and tidu finds and computes those that are not.

# %%
import matplotlib.pyplot as plt
import numpy as np
import scipy.optimize

import tidu

KNOTS, DURATION = 101, 5.0
START, GOAL = np.array([0.0, 0.0]), np.array([np.pi, 0.0])


def effort(z):
    torque = z.reshape(-1, 3)[:, 2]
    return np.trapezoid(torque**2, dx=DURATION / (len(torque) - 1))


def defects(z):
    """Zero where the trapezoidal rule leads from each knot to the next, and the two ends are right."""
    angle, spin, torque = z.reshape(-1, 3).T
    states, rates = np.stack([angle, spin], axis=1), np.stack([spin, torque - np.sin(angle)], axis=1)
    misses = np.diff(states, axis=0) - DURATION / (len(states) - 1) * (rates[1:] + rates[:-1]) / 2
    return np.concatenate([states[0] - START, misses.ravel(), states[-1] - GOAL])


# %% [markdown]
# ## The solution
#
# `trust-constr` asks for the Jacobian of the constraints, and for the Hessian of their sum with its multipliers. Under
# `jit` each pattern is found once, and each call runs compiled code and gives a `csr_array`.

# %%
times = np.linspace(0, DURATION, KNOTS)
guess = np.stack([np.pi * times / DURATION, np.full(KNOTS, np.pi / DURATION), np.zeros(KNOTS)], axis=1).ravel()
motion = scipy.optimize.NonlinearConstraint(
    defects,
    0,
    0,
    jac=tidu.jit(tidu.sparse_jacobian(defects)),
    hess=tidu.jit(tidu.sparse_hessian(lambda z, multipliers: multipliers @ defects(z))),
)
best = scipy.optimize.minimize(
    tidu.jit(tidu.value_and_grad(effort)),
    guess,
    jac=True,
    hess=tidu.jit(tidu.sparse_hessian(effort)),
    constraints=motion,
    method="trust-constr",
)
if not best.success:
    raise RuntimeError(best.message)
print(f"{best.nit} iterations; effort {best.fun:.4f}; largest defect {np.abs(defects(best.x)).max():.0e}")

figure, axes = plt.subplots(figsize=(7, 3), layout="constrained")
axes.plot(times, best.x.reshape(-1, 3), label=["angle", "spin", "torque"])
axes.set(xlabel="seconds", title="the swing of least effort")
axes.legend(frameon=False)
plt.show()

# %% [markdown]
# ## The pattern and its colours
#
# Columns that share no row get one colour. One derivative, along the sum of their unit vectors, then gives them all.
# The colours are internal to tidu, and are shown here for eight knots. Any number of knots takes as many.

# %%
from tidu._transforms.sparsity.colouring import coloured  # noqa: E402

pattern = tidu.sparse_jacobian(defects)(np.zeros(3 * 8))
colours = coloured(pattern).columns
rows, columns = pattern.tocoo().coords
count = colours.max() + 1
assert count == coloured(motion.jac(best.x)).columns.max() + 1

figure, (left, right) = plt.subplots(1, 2, figsize=(8, 4), width_ratios=[24, count], sharey=True, layout="constrained")
for axes, places in [(left, columns), (right, colours[columns])]:
    axes.scatter(places, rows, c=colours[columns], cmap="tab10", vmin=0, vmax=9, marker="s", s=90)
left.set(xlabel="unknown", ylabel="defect", yticks=range(0, 18, 4), title=f"the Jacobian: {pattern.nnz} entries")
right.set(xlabel="colour", xlim=(-1, count), xticks=range(count), title=f"{count} products")
left.invert_yaxis()
plt.show()
