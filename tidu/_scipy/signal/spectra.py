"""What spectral estimates are made of: segments, and their trends."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from scipy import fft, signal
from scipy.signal._spectral_py import _fft_helper  # type: ignore[attr-defined]

from tidu._scipy.serving import serves
from tidu._scipy.stencils import pad_along, segments
from tidu._tracing.array.traced_array import asarray
from tidu._tracing.follow.calls import followed
from tidu_rules.errors import ShapeError

_PADDINGS: dict[str, dict[str, Any]] = {
    "zeros": {},
    "edge": {"mode": "edge"},
    "even": {"mode": "reflect"},
    "odd": {"mode": "reflect", "reflect_type": "odd"},
}


@serves(signal.detrend)
def detrend(data: Any, axis: int, type: str, bp: Any) -> Any:
    if type not in ("linear", "l"):
        return NotImplemented
    x = np.moveaxis(asarray(data), axis, -1)
    x, breaks = x if x.dtype.char in "fdFD" else x.astype(float), np.union1d([0, x.shape[-1]], np.asarray(bp, int))
    if breaks[0] < 0 or breaks[-1] > x.shape[-1]:
        raise ShapeError(f"the breakpoints {bp} do not lie within the {x.shape[-1]} samples.")
    pieces = []
    for start, stop in itertools.pairwise(breaks):
        ramp = np.arange(stop - start) - (stop - start - 1) / 2
        ramp = (ramp / (np.linalg.norm(ramp) or 1)).astype(x.dtype)  # of length 1, and orthogonal to a constant
        piece = x[..., start:stop] - np.mean(x[..., start:stop], axis=-1, keepdims=True)
        pieces.append(piece - (piece @ ramp)[..., None] * ramp)
    return np.moveaxis(np.concatenate(pieces, axis=-1), -1, axis)


@serves(signal.ShortTimeFFT.stft_detrend)
def stft_detrend(self: Any, x: Any, detr: Any, p0: Any, p1: Any, k_offset: int, padding: str, axis: int) -> Any:
    """All segments at once. SciPy's loop over them, which `welch` and `csd` run too, would be unrolled."""
    x = np.moveaxis(asarray(x), axis, -1)
    n, length, is_complex = x.shape[-1], self.m_num, x.dtype.kind == "c"
    is_mistaken = padding not in _PADDINGS or n < length - self.m_num_mid or (is_complex and self.onesided_fft)
    if is_mistaken or not (detr is None or isinstance(detr, str)):  # a function is owed one segment at a time
        return NotImplemented
    p0, p1 = followed(self.p_range)(n, p0, p1)
    start = p0 * self.hop - self.m_num_mid + k_offset
    stop = start + (p1 - p0) * self.hop + length
    x = pad_along(x[..., max(start, 0) : stop], max(-start, 0), max(stop - n, 0), **_PADDINGS[padding])
    parts = segments(x, self.hop * np.arange(p1 - p0), length)
    parts = parts if detr is None else followed(signal.detrend)(parts, type=detr)
    spectra = _spectra(self, parts * np.conj(self.win)).astype(complex)
    return np.moveaxis(spectra, -1, axis % x.ndim)


def _spectra(transform: Any, parts: Any) -> Any:
    parts, mode = pad_along(parts, 0, transform.mfft - transform.m_num), transform.fft_mode
    if transform.phase_shift is not None:
        parts = np.roll(parts, -((transform.phase_shift + transform.m_num_mid) % transform.m_num), axis=-1)
    spectra = followed(fft.rfft if transform.onesided_fft else fft.fft)(parts)
    if mode == "onesided2X":  # these frequencies stand for their negatives too
        spectra[..., 1 : (transform.mfft + 1) // 2] *= np.sqrt(2) if transform.scaling == "psd" else 2
    return np.fft.fftshift(spectra, axes=-1) if mode == "centered" else spectra


@serves(_fft_helper)
def segment_spectra(x: Any, win: Any, detrend_func: Any, nperseg: int, noverlap: int, nfft: int, sides: str) -> Any:
    """For `stft` and `spectrogram`, which would ask for a view of overlapping windows that can be written to."""
    starts = np.arange(0, x.shape[-1] - nperseg + 1, nperseg - noverlap)
    parts = win * followed(detrend_func)(segments(x, starts, nperseg))
    return followed(fft.fft)(parts, nfft) if sides == "twosided" else followed(fft.rfft)(parts.real, nfft)
