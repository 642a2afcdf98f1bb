"""Gradients that each lean on a different operation: transforms, selection, special functions and small matrices."""

import numpy as np
from workloads import Draw, Problem


def wave_packet(lib, scale=1):
    """Steers a particle with a potential, by the split-step Fourier method on 384 points."""
    xp, places = lib.xp, np.linspace(-12, 12, 384)

    def loss(weights, start, drift, places):
        kick = xp.exp(-0.02j * weights[0])
        end = lib.fold(lambda wave, t: xp.fft.ifft(drift * xp.fft.fft(kick * wave)), start, 60 * scale)
        return (xp.abs(end) ** 2 * (places - 3) ** 2).sum()

    drift = np.exp(-0.01j * (2 * np.pi * np.fft.fftfreq(384, 1 / 16)) ** 2)
    return Problem(loss, [places**2 / 8], [np.exp(-(places**2) / 9 + 1j * places), drift, places], True)


def deblurring(lib, scale=1):
    """A 160 by 240 image and its unknown blur, by two-dimensional transforms."""
    draw, fft, shape = Draw(), lib.xp.fft, (160 * scale, 240)

    def loss(weights, seen):
        return ((fft.irfft2(fft.rfft2(weights[0]) * fft.rfft2(weights[1], shape), shape) - seen) ** 2).mean()

    return Problem(loss, [draw(*shape), draw(9, 9, spread=0.1)], [draw(*shape)])


def shortfall(lib, scale=1):
    """The mean of the 25 worst of 2,500 days, for each of 40 portfolios."""
    draw = Draw()

    def loss(weights, returns):
        return lib.largest(-(weights[0] @ returns), 25).mean()

    return Problem(loss, [draw(40, 6)], [draw(6, 2500 * scale)])


def median_regression(lib, scale=1):
    """The least median of squares of 30,001 residuals."""
    draw, rows = Draw(), 30_001 * scale

    def loss(weights, features, outcomes):
        return lib.xp.median((features @ weights[0] - outcomes) ** 2)

    return Problem(loss, [draw(4)], [draw(rows, 4), draw(rows)])


def sliced_transport(lib, scale=1):
    """The distance between two clouds of 900 points, sorted along 24 directions."""
    draw, sort = Draw(np.float32), lib.xp.sort

    def loss(weights, others, directions):
        return ((sort(directions @ weights[0]) - sort(directions @ others)) ** 2).mean()

    return Problem(loss, [draw(3, 900 * scale)], [draw(3, 900 * scale, centre=1), draw(24, 3)])


def compartments(lib, scale=1):
    """A drug in five compartments, with 36 doses at uneven times."""
    draw, xp, doses = Draw(), lib.xp, 36 * scale

    def loss(weights, gaps, dose):
        flows = xp.exp(weights[0])
        rates = flows - xp.diag(flows.sum(0) + 0.1)
        return (lib.fold(lambda held, t: lib.expm(rates * gaps[t]) @ held + dose, dose, doses) ** 2).sum()

    return Problem(loss, [draw(5, 5, centre=-2)], [draw.rng.uniform(0.5, 3, doses), np.eye(5)[0]], True)


def impedance(lib, scale=1):
    """A circuit with diffusion and a constant-phase element, fitted at 3,000 frequencies."""
    draw, xp, count = Draw(), lib.xp, 3000 * scale

    def loss(weights, s, measured):
        series, transfer, capacity, exponent, delay = (weights[0][i] for i in range(5))
        root = xp.sqrt(s * delay)
        model = series + 1 / (capacity * s**exponent + 1 / (transfer + xp.tanh(root) / root))
        return (xp.abs(xp.log(model / measured)) ** 2).sum()

    data = [1j * np.geomspace(1e-2, 1e3, count), draw(count, centre=2, spread=0.1) - 0.5j]
    return Problem(loss, [np.array([0.3, 2.0, 0.05, 0.85, 1.5])], data)


def interferometer(lib, scale=1):
    """Four layers of phase shifts and mixers, on 200 beams of 56 modes."""
    draw, xp = Draw(), lib.xp

    def loss(weights, mixer, beams, wanted):
        for phases in weights:
            beams = (beams * xp.exp(1j * phases)) @ mixer
        return ((beams.real**2 + beams.imag**2 - wanted) ** 2).mean()

    mixer, shape = np.linalg.qr(draw(56, 56) + 1j * draw(56, 56))[0], (200 * scale, 56)
    return Problem(loss, [draw(56) for _ in range(4)], [mixer, draw(*shape) + 1j * draw(*shape), draw(*shape) ** 2])


def calibration(lib, scale=1):
    """A response curve of 75 knots that reweights 45,000 events to match a histogram."""
    draw, xp = Draw(), lib.xp

    def loss(weights, knots, energies, angles, counts):
        found, _ = xp.histogram(angles, 48, (-4.0, 4.0), weights=xp.interp(energies, knots, weights[0]))
        return ((found - counts) ** 2).mean()

    events = [draw(45_000 * scale) for _ in range(2)]
    return Problem(loss, [draw(75, centre=1, spread=0.1)], [np.sort(draw(75)), *events, draw(48, centre=900)])


def word_counts(lib, scale=1):
    """The Dirichlet-multinomial likelihood of 350 documents of 90 words."""
    draw, gammaln, documents = Draw(), lib.special.gammaln, 350 * scale

    def loss(weights, topics, counts):
        prior = lib.xp.exp(topics @ weights[0])
        totals = gammaln(prior.sum(1)) - gammaln((prior + counts).sum(1))
        return -(gammaln(prior + counts) - gammaln(prior)).sum() - totals.sum()

    counts = draw.rng.poisson(3, (documents, 90)).astype(float)
    return Problem(loss, [draw(4, 90, spread=0.5)], [draw(documents, 4), counts])


def rician_decay(lib, scale=1):
    """The decay of 2,200 voxels over 12 echoes, under the Rice distribution."""
    draw, xp, voxels = Draw(), lib.xp, 2200 * scale

    def loss(weights, times, seen):
        signal = xp.exp(weights[0] - weights[1] * times)
        return ((seen - signal) ** 2 / 2 - xp.log(lib.special.i0e(seen * signal))).sum()

    weights = [draw(voxels, 1, centre=2, spread=0.4), draw(voxels, 1, centre=1, spread=0.2)]
    return Problem(loss, weights, [np.linspace(0, 2, 12), np.abs(draw(voxels, 12, centre=3))])


def basket_option(lib, scale=1):
    """The sensitivities of an option on eight assets, from 6,000 normal draws of each."""
    draw, xp = Draw(), lib.xp

    def loss(weights, seed):
        spots, volatilities = weights
        shocks = lib.random.normal(lib.random.key(seed), (6000 * scale, 8))
        return xp.maximum((spots * xp.exp(volatilities * shocks - volatilities**2 / 2)).mean(1) - 1, 0).mean()

    return Problem(loss, [draw(8, centre=1, spread=0.1), draw(8, centre=0.3, spread=0.05)], [np.array(7)])


def flatness(lib, scale=1):
    """How far 700 patches of ten points are from their planes, by the eigenvectors of their scatter."""
    xp = lib.xp

    def loss(weights):
        centred = weights[0] - weights[0].mean(1, keepdims=True)
        spreads, axes = xp.linalg.eigh(centred.mT @ centred)
        return (spreads[:, 0] - axes[:, 2, 0] ** 2).sum()

    return Problem(loss, [Draw()(700 * scale, 10, 3)], [])


def random_effects(lib, scale=1):
    """The Gaussian likelihood of 800 subjects with five visits each, by Cholesky factors and solves."""
    draw, xp, subjects = Draw(), lib.xp, 800 * scale

    def loss(weights, designs, outcomes):
        loadings = designs @ weights[0]
        factors = xp.linalg.cholesky(loadings @ loadings.mT + xp.diag(xp.exp(weights[1])))
        return xp.log(xp.diagonal(factors, 0, 1, 2)).sum() + (xp.linalg.solve(factors, outcomes) ** 2).sum() / 2

    return Problem(loss, [draw(2, 2), draw(5, spread=0.3)], [draw(subjects, 5, 2), draw(subjects, 5, 1)])


def smoothing(lib, scale=1):
    """Holt's damped trend over 3,650 days: a recurrence of three numbers."""
    draw, days = Draw(), 3650 * scale

    def loss(weights, series):
        def forecast(state, t):
            level, trend, total = state
            error = series[t] - level - trend
            gains = weights[0]
            return level + trend + gains[0] * error, gains[2] * trend + gains[1] * error, total + lib.xp.log1p(error**2)

        return lib.fold(forecast, (series[0], series[1] - series[0], 0 * series[0]), days)[2]

    return Problem(loss, [np.array([0.4, 0.05, 0.9])], [np.cumsum(draw(days))], True)


def pendulums(lib, scale=1):
    """A loop of 150 steps, mapped over 180 starts."""
    draw, xp = Draw(), lib.xp

    def loss(weights, angles, speeds):
        def step(state, t):
            angle, speed = state
            speed = speed + 0.05 * (weights[0][t] - xp.sin(angle) - weights[1] * speed)
            return angle + 0.05 * speed, speed

        return xp.cos(lib.vmap(lambda *start: lib.fold(step, start, 150)[0])(angles, speeds)).mean()

    return Problem(loss, [draw(150), np.array(0.2)], [draw(180 * scale), draw(180 * scale)], True)


def projection(lib, scale=1):
    """The covariance of 60,000 rows, taken from seven columns down to three."""
    draw = Draw()

    def loss(weights, rows):
        scores = rows @ weights[0]
        return ((scores.T @ scores / len(rows) - lib.xp.eye(3)) ** 2).sum()

    return Problem(loss, [draw.layer(7, 3)], [draw(60_000 * scale, 7)])


def echo_canceller(lib, scale=1):
    """A filter of 101 taps on 22,050 samples."""
    draw, samples = Draw(np.float32), 22_050 * scale

    def loss(weights, played, heard):
        return ((lib.xp.convolve(played, weights[0], "valid") - heard) ** 2).mean()

    return Problem(loss, [draw(101, spread=0.1)], [draw(samples), draw(samples - 100)])


WORKLOADS = [
    *(wave_packet, deblurring, shortfall, median_regression, sliced_transport, compartments, impedance),
    *(interferometer, calibration, word_counts, rician_decay, basket_option, flatness, random_effects, smoothing),
    *(pendulums, projection, echo_canceller),
]
