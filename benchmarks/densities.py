"""A hierarchical log-density and its gradient: `scipy.stats` under tidu, against `jax.scipy.stats` under JAX."""

import functools

import numpy as np
from timing import in_own_process, seconds_per_call

SIZES = (200, 10), (200_000, 1000)  # patients and clinics


def trial(patients, clinics):
    """Parameters, and each patient's clinic, dose, response, number of visits and length of stay."""
    rng = np.random.default_rng(0)
    clinic, dose = rng.integers(clinics, size=patients), rng.uniform(0, 2, patients)
    level = rng.normal(0.5, 0.3, clinics)[clinic]
    response = level + 0.8 * dose + 0.4 * rng.standard_t(4, patients)
    visits, stay = rng.poisson(np.exp(level)).astype(float), rng.gamma(3, np.exp(level) / 3)
    parameters = {
        "effects": rng.normal(size=clinics),
        "fixed": np.array([0.4, 0.7]),
        "logs": np.log([0.3, 0.5, 5, 2.5]),
    }
    return parameters, (clinic, dose, response, visits, stay)


def log_density(xp, stats, parameters, clinic, dose, response, visits, stay):
    (mean, slope), (spread, noise, df, shape) = parameters["fixed"], xp.exp(parameters["logs"])
    prior = (
        stats.norm.logpdf(parameters["effects"]).sum()
        + stats.cauchy.logpdf(parameters["fixed"], 0, 2.5).sum()
        + stats.expon.logpdf(spread)
        + stats.expon.logpdf(noise, scale=2)
        + stats.gamma.logpdf(df, 2, scale=10)
        + stats.gamma.logpdf(shape, 2)
        + parameters["logs"].sum()
    )
    level = (mean + spread * parameters["effects"])[clinic]
    return (
        prior
        + stats.t.logpdf(response, df, level + slope * dose, noise).sum()
        + stats.poisson.logpmf(visits, xp.exp(level)).sum()
        + stats.gamma.logpdf(stay, shape, scale=xp.exp(level) / shape).sum()
    )


def with_tidu(size):
    from scipy import stats

    import tidu

    parameters, data = trial(*size)
    compiled = tidu.jit(tidu.value_and_grad(functools.partial(log_density, np, stats)))
    return compiled(parameters, *data), seconds_per_call(lambda: compiled(parameters, *data))


def with_jax(size):
    import jax
    import jax.scipy.stats

    jax.config.update("jax_enable_x64", True)
    parameters, data = jax.device_put(trial(*size))
    compiled = jax.jit(jax.value_and_grad(functools.partial(log_density, jax.numpy, jax.scipy.stats)))
    result = jax.device_get(compiled(parameters, *data))
    return result, seconds_per_call(lambda: jax.block_until_ready(compiled(parameters, *data)))


def main():
    print(f"{'patients':>10} {'clinics':>8} {'tidu, ms':>10} {'JAX, ms':>10} {'tidu / JAX':>11}")
    for size in SIZES:
        ((value, gradient), ours), ((wanted, slopes), theirs) = (in_own_process(f, size) for f in (with_tidu, with_jax))
        np.testing.assert_allclose(value, wanted, rtol=1e-10)
        for name in gradient:
            np.testing.assert_allclose(gradient[name], slopes[name], rtol=1e-8, atol=1e-8)
        print(f"{size[0]:10} {size[1]:8} {ours * 1e3:10.4f} {theirs * 1e3:10.4f} {ours / theirs:11.2f}", flush=True)


if __name__ == "__main__":
    main()
