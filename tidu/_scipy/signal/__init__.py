"""`scipy.signal`. The rest of it is SciPy's own Python over these, `scipy.fft` and `scipy.ndimage`."""

from tidu._scipy.signal import convolution, filters, spectra  # noqa: F401
