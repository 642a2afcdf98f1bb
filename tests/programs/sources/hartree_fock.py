"""Mean-field iterations for a chain of atoms."""

import numpy as np
from scipy.special import erf


def inputs():
    return (np.array([0.0, 1.1, 2.5, 3.4]),)


def loss(positions):
    r = abs(np.subtract.outer(positions, positions))
    coulomb = np.divide(erf(r), r, out=np.full_like(r, 2 / np.pi**0.5), where=r > 0)
    overlap = np.exp(-(r**2))
    core = -np.exp(-r) - np.diagflat(coulomb.sum(0))
    inverse_root = np.linalg.inv(np.linalg.cholesky(overlap))
    density = np.zeros_like(core)
    for _ in range(2):
        fock = core - density * coulomb / 2
        fock.flat[:: len(fock) + 1] += coulomb @ density.diagonal()
        _, orbitals = np.linalg.eigh(inverse_root @ fock @ inverse_root.T)
        occupied = (inverse_root.T @ orbitals)[:, :2]
        density = 2 * np.einsum("ik,jk", occupied, occupied)
    np.fill_diagonal(r, np.inf)
    return np.einsum("ij,ij", density, core + fock) / 2 + np.triu(1 / r).sum()
