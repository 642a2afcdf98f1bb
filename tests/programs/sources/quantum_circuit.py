"""The energy of a variational circuit on three qubits."""

from functools import reduce

import numpy as np

PAULI = {"I": np.eye(2), "X": np.array([[0, 1], [1, 0]]), "Y": np.array([[0, -1j], [1j, 0]]), "Z": np.diag([1, -1])}


def inputs():
    return (np.random.default_rng(2).normal(size=(3, 2)),)


def apply(gate, state, qubit):
    return np.moveaxis(np.tensordot(gate, state, (1, qubit)), 0, qubit)


def loss(angles):
    state = np.zeros([2] * 3, dtype=complex)
    state[(0,) * 3] = 1
    for qubit, (theta, phi) in enumerate(angles):
        c, s = np.cos(theta / 2), np.sin(theta / 2)
        state = apply(np.array([[c, -1j * s], [-1j * s, c]]), state, qubit)
        state.swapaxes(0, qubit)[1] *= np.exp(1j * phi)
    state[1, [0, 1]] = state[1, [1, 0]]
    psi = state.flatten()
    terms = {"ZZI": 1.0, "XIY": 0.5, "IYX": -0.7}
    energy = sum(weight * reduce(np.kron, [PAULI[letter] for letter in word]) for word, weight in terms.items())
    return np.vdot(psi, energy @ psi).real + (abs(psi[::3]) ** 2).sum()
