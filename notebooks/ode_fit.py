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
# # Fitting an ODE, with error bars
#
# Hares and lynxes follow the Lotka–Volterra equations. From noisy counts we recover the four rates and the two starting
# populations. SciPy optimises, and tidu gives it exact gradients and Hessians through the integrator.

# %%
import matplotlib.pyplot as plt
import numpy as np
import scipy.optimize
from scipy.integrate import solve_ivp

import tidu

NAMES = ["hare births", "predation", "lynx deaths", "lynx growth", "hares at first", "lynxes at first"]
TRUTH = np.array([0.55, 0.028, 0.8, 0.024, 33.0, 6.0])
YEARS, POINTS_A_YEAR, NOISE = 20, 20, 0.15
times = np.arange(1, YEARS * POINTS_A_YEAR + 1) / POINTS_A_YEAR
counted = slice(POINTS_A_YEAR // 2 - 1, None, POINTS_A_YEAR // 2)  # twice a year

# %% [markdown]
# ## The model
#
# It is written for SciPy alone. Under a transform, `solve_ivp` becomes a compiled integrator that takes the same steps.
# We work with logarithms of the parameters, which keeps them positive.


# %%
def lotka_volterra(t, populations, births, predation, deaths, growth):
    hares, lynxes = populations
    return [(births - predation * lynxes) * hares, (growth * hares - deaths) * lynxes]


def log_populations(log_parameters):
    *rates, hares, lynxes = np.exp(log_parameters)
    solution = solve_ivp(lotka_volterra, (0, YEARS), [hares, lynxes], t_eval=times, args=rates, rtol=1e-9, atol=1e-9)
    return np.log(solution.y.T)


clean = log_populations(np.log(TRUTH))[counted]
observed = clean + NOISE * np.random.default_rng(0).normal(size=clean.shape)


def negative_log_likelihood(log_parameters):
    residuals = (log_populations(log_parameters)[counted] - observed) / NOISE
    return np.sum(residuals**2) / 2


# %% [markdown]
# ## The fit
#
# Results are plain NumPy arrays, so the compiled functions go straight into SciPy.

# %%
guess = np.log([0.7, 0.04, 0.6, 0.02, 25.0, 8.0])
hessian = tidu.jit(tidu.hessian(negative_log_likelihood))
fit = scipy.optimize.minimize(
    tidu.jit(tidu.value_and_grad(negative_log_likelihood)),
    guess,
    jac=True,
    hess=hessian,
    method="trust-exact",
    options={"gtol": 1e-4},
)
if not fit.success:
    raise RuntimeError(fit.message)
print(f"{fit.nit} iterations; chi-squared {2 * fit.fun:.1f} on {observed.size - len(guess)} degrees of freedom")

# %% [markdown]
# ## Error bars
#
# At the optimum, the inverse of the Hessian estimates the covariance. An error in a logarithm is a relative error.

# %%
covariance = np.linalg.inv(hessian(fit.x))
estimates, relative_errors = np.exp(fit.x), np.sqrt(np.diag(covariance))
for name, estimate, error, truth in zip(NAMES, estimates, relative_errors, TRUTH):
    print(f"{name:>16} {estimate:8.4f} ± {estimate * error:.4f}   truly {truth:g}")
np.testing.assert_array_less(np.abs(fit.x - np.log(TRUTH)), 4 * relative_errors)

# %% [markdown]
# The Jacobian of the whole trajectory carries that covariance over to the curves.

# %%
jacobian = tidu.jit(tidu.jacfwd(log_populations))(fit.x)
spread = 2 * np.sqrt(np.einsum("tsi,ij,tsj->ts", jacobian, covariance, jacobian))
curves = log_populations(fit.x)

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.5), width_ratios=[2, 1], layout="constrained")
for name, curve, band, counts in zip(["hares", "lynxes"], curves.T, spread.T, observed.T):
    (line,) = left.plot(times, np.exp(curve), label=name)
    left.fill_between(times, np.exp(curve - band), np.exp(curve + band), color=line.get_color(), alpha=0.2)
    left.plot(times[counted], np.exp(counts), ".", color=line.get_color())
left.set(xlabel="years", ylabel="thousands", title="counts, and the fit ± 2 standard errors")
left.legend(frameon=False)

right.errorbar(estimates / TRUTH, NAMES, xerr=2 * relative_errors * estimates / TRUTH, fmt="o", color="black")
right.axvline(1, color="0.7", zorder=0)
right.set(xlabel="estimate / truth")
right.invert_yaxis()
plt.show()
