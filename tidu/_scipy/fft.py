"""`scipy.fft`."""
