"""An SIR model in two age groups, whose lockdown starts when the cases pass a threshold."""

import numpy as np
from scipy import special


def inputs():
    params = {"contacts": np.array([[0.9, 0.3], [0.2, 0.6]]), "rates": {"recovery": 0.2, "lockdown": 0.4}}
    return params, np.array([9, 14, 22, 18, 19])


def loss(params, reported):
    state = dict(zip("SIR", np.array([[500.0, 400], [10, 2], [0, 0]])))
    log, expected = [], np.empty(0)
    for day in range(len(reported)):
        contacts = params["contacts"]
        if state["I"].sum() > 25:
            contacts = contacts * (1 - special.expit(params["rates"]["lockdown"]))
        new = state["S"] * -np.expm1(-contacts @ (state["I"] / sum(state.values())))
        recovered = min(params["rates"]["recovery"], 1) * state["I"]
        state["S"] -= new
        state["I"] += new - recovered
        state["R"] += recovered
        assert np.all(state["S"] >= 0) and np.isclose(np.sum(list(state.values())), 912)
        log.append(f"day {day}: {new.sum():8.2f} {np.round(new, 1)} {np.array2string(state['R'], precision=2)}")
        expected = np.append(expected, new.sum())
    return -np.sum(special.xlogy(reported, expected) - expected - special.gammaln(reported + 1))
