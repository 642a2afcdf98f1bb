import itertools

import numpy as np
import pytest
from scipy import signal

import tidu
from tests.tidu._scipy.comparing import X, agrees, each
from tests.tidu._scipy.values import drawn, same_values

MIXING = np.sin(np.outer(np.arange(1, 33), np.arange(1, 7)) ** 1.5)
SOS = signal.butter(3, 0.3, output="sos")
STFT = signal.ShortTimeFFT(np.hanning(8), 3, 1.0)
T = np.linspace(0, 1, 6)


def wave(x):
    return MIXING @ x


def image(x):
    return np.sin(MIXING[:5] * x)


def monic(x):
    return np.r_[1, x[3:5]]


def section(x):
    return np.r_[x[:3], monic(x)][None]


CALLS = [
    lambda x: (signal.convolve(image(x), image(x)[:2], "same"), signal.correlate(wave(x), x, method="fft")),
    lambda x: (signal.fftconvolve(image(x), x[None], axes=1), signal.oaconvolve(np.tile(wave(x), 4), x[:3])),
    lambda x: signal.convolve2d(image(x), x.reshape(2, 3), fillvalue=x[0]),
    lambda x: signal.correlate2d(image(x), 1j * x.reshape(2, 3), "same", "symm"),
    lambda x: signal.lfilter(x[:2], x[2:], wave(x), zi=x[:3]),
    lambda x: signal.lfilter(x, monic(1j * x), image(x), axis=0),
    lambda x: signal.lfilter([1], np.r_[1, wave(x)[:20] / 20], wave(x)),
    lambda x: (signal.lfilter_zi(x[:2], x[2:]), signal.lfiltic(x[:2], x[2:], x[:2]), signal.sosfilt_zi(section(x))),
    lambda x: signal.sosfilt(section(x), wave(x), zi=x[None, :2]),
    lambda x: signal.filtfilt(*signal.butter(2, x[0]), wave(x)),
    lambda x: signal.sosfiltfilt(section(x), wave(x)),
    lambda x: (signal.savgol_filter(wave(x), 5, 2), signal.detrend(wave(x), bp=[10]), signal.hilbert(x)),
    lambda x: (signal.resample(x, 9), signal.resample_poly(x, 3, 2), signal.upfirdn(x, wave(x), 2, 3)),
    lambda x: (signal.decimate(wave(x), 2, n=2), signal.deconvolve(wave(x)[:8], x[2:4])),
    lambda x: (signal.welch(wave(x), x[0], nperseg=8), signal.periodogram(x)),
    lambda x: (signal.csd(wave(x), x, nperseg=4), signal.coherence(wave(x), wave(x**2), nperseg=8)),
    lambda x: (signal.istft(signal.stft(wave(x), nperseg=16)[2] ** 2), signal.spectrogram(wave(x), nperseg=8)),
    lambda x: (STFT.stft(wave(x)), signal.lombscargle(T, x, T + 1), signal.czt(x)),
    lambda x: (signal.freqz(x, worN=8), signal.freqz(x[:3], x[3:], worN=x), signal.freqs(x[:3], x[3:], worN=T)),
    lambda x: (signal.medfilt(wave(x), 5), signal.medfilt2d(image(x)), signal.wiener(wave(x))),
    lambda x: (signal.firwin(7, x[0]), signal.iirnotch(x[0], 5), signal.chirp(x, x[0], 1, 2)),
]
UNCOMPILED_CALLS = [
    lambda x: signal.lsim((x[:2], x[3:]), x, T),
    lambda x: (signal.butter(3, x[0], output="sos"), signal.bilinear(x[:2], x[3:])),
]


@each(CALLS)
def test_a_call_agrees_with_scipy(call):
    agrees(call)


@each(UNCOMPILED_CALLS)
def test_a_call_whose_shapes_depend_on_values_is_differentiated(call):
    agrees(call, compiles=False)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_convolutions_are_centred_as_scipys_are(mode):
    for shapes in [((5,), (2,)), ((3,), (8,)), ((5, 6), (2, 5)), ((2, 3), (4, 6)), ((3, 4, 5), (2, 2, 2))]:
        a, b = (drawn(*shape) * np.exp(1j * drawn(*shape)) for shape in shapes)
        same_values(lambda a, b: [f(a, b, mode, "direct") for f in (signal.convolve, signal.correlate)], a, b)
        if a.ndim == 2:
            ways = list(itertools.product((signal.convolve2d, signal.correlate2d), ("fill", "wrap", "symm")))
            same_values(lambda a, b, ways=ways: [f(a, b, mode, boundary, 0.3) for f, boundary in ways], a, b)


@pytest.mark.parametrize(("taps", "poles", "samples"), [(1, 2, 5), (7, 1, 2), (7, 3, 9), (2, 4, 1)])
def test_a_filters_final_state_is_scipys(taps, poles, samples):
    operands = drawn(taps), 2 + drawn(poles), drawn(samples, 3), drawn(max(taps, poles) - 1, 1)
    same_values(lambda b, a, x, zi: signal.lfilter(b, a, x, 0, zi), *operands)


def test_sections_filter_along_a_middle_axis():
    same_values(lambda x, zi: signal.sosfilt(SOS, x, 1, zi), drawn(2, 9, 3), drawn(2, 2, 2, 3))


def test_single_precision_is_kept_where_scipy_keeps_it():
    def results(x):
        return signal.lfilter(x[:2], x[2:], x), signal.lfilter([1], [1, 0.5], x), signal.detrend(x)

    same_values(results, X.astype(np.float32), tolerance=1e-5)


@pytest.mark.parametrize("mode", ["constant", "symmetric", "reflect", "edge", "wrap", "antireflect"])
def test_upfirdn_extends_the_signal(mode):
    same_values(lambda h, x: signal.upfirdn(h, x, 3, 2, 0, mode, 0.3), drawn(17), drawn(6, 2))


@pytest.mark.parametrize("fft_mode", ["onesided", "onesided2X", "twosided", "centered"])
def test_segments_are_transformed_as_scipy_transforms_them(fft_mode):
    for padding, shift, mfft in [("zeros", None, 6), ("edge", 0, 9), ("even", 2, 8), ("odd", 0, 6)]:
        stft = signal.ShortTimeFFT(T + 1, 2, 3.0, fft_mode=fft_mode, mfft=mfft, phase_shift=shift, scale_to="psd")
        same_values(lambda x, f=stft, p=padding: f.stft_detrend(x, "linear", padding=p, k_offset=1), drawn(15))


def test_a_compiled_filter_and_its_gradient_run_natively():
    gradient = tidu.jit(tidu.grad(lambda a, x: np.sum(signal.lfilter([1], a, x) ** 2)))
    assert tidu.Backend.REFERENCE not in {kernel.backend for kernel in gradient.plan(monic(X), np.ones(5000)).kernels}


def test_the_first_coefficient_of_a_denominator_has_a_slope_where_it_is_one():
    agrees(lambda a: (signal.lfiltic([1, 2], a, [1, 2]), signal.lfilter_zi([1, 2], a)), monic(X), compiles=False)


def test_a_denominator_that_starts_with_zero_raises_in_compiled_code():
    with pytest.raises(ValueError, match="cannot be zero"):
        tidu.jit(lambda a: signal.lfilter([1], a, X))(np.array([0.0, 1.0]))


def test_a_leading_zero_is_not_dropped_with_its_slope():
    with pytest.raises(tidu.TraceError, match="leading zeros"):
        tidu.grad(lambda b: signal.lsim((b, [1, 2, 3]), X, T)[1].sum())(np.array([0.0, 1.0]))


def test_sections_of_odd_order_need_a_padding_length_under_jit():
    with pytest.raises(tidu.TraceError, match="padlen"):
        tidu.jit(signal.sosfiltfilt)(SOS, wave(X))
    compiled = tidu.jit(lambda sos, x: signal.sosfiltfilt(sos, x, padlen=7))
    np.testing.assert_allclose(compiled(SOS, wave(X)), signal.sosfiltfilt(SOS, wave(X), padlen=7))


def test_an_unsupported_extension_is_named():
    with pytest.raises(tidu.TraceError, match="upfirdn does not support mode='line'"):
        tidu.grad(lambda x: signal.resample_poly(x, 3, 2, padtype="line").sum())(X)


def test_one_plan_filters_signals_of_every_length():
    def filtered(x):
        return signal.sosfilt(SOS, signal.lfilter(X, [1, -0.5], x))

    compiled = tidu.jit(filtered, shapes=["n"])
    for x in (X, wave(X)):
        np.testing.assert_allclose(compiled(x), filtered(x))
