"""Losses in a small electrical grid, whose voltages come from Gauss-Seidel sweeps."""

import numpy as np

LINES = {("plant", "town"): 0, ("town", "mill"): 1, ("plant", "mill"): 2}


def inputs():
    return np.array([[0.02, 0.06], [0.03, 0.09], [0.05, 0.2]]), np.array([0, -0.5 - 0.2j, -0.3 - 0.1j])


def loss(impedances, power):
    buses = {name: number for number, name in enumerate(["plant", "town", "mill"])}
    admittance = np.zeros((3, 3), "complex")
    for ends, line in LINES.items():
        pair = [buses[name] for name in ends]
        admittance[np.ix_(pair, pair)] += np.array([[1, -1], [-1, 1]]) / (impedances[line] @ [1, 1j])
    voltage = np.ones(3) + 0j
    for _, bus in np.ndindex(2, 2):
        bus += 1
        others = np.delete(admittance[bus] * voltage, bus).sum()
        voltage[bus] = (np.conj(power[bus] / voltage[bus]) - others) / admittance[bus, bus]
    voltage.imag[0] = 0
    return np.real(voltage @ (admittance @ voltage).conj()) + np.degrees(np.angle(voltage)).min()
