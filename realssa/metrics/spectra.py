"""The mel front end of the learned metrics, with librosa's conventions but not its start-up time."""

import functools

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from realssa.units import SAMPLE_RATE, Audio


def power_spectra(signal: Audio, size: int, hop: int, fft_size: int = 0, reflect: bool = False) -> NDArray[np.float32]:
    """Frames × bins, with centred Hann windows. Past its ends the signal is zero, or reflected."""
    padded = np.pad(signal, size // 2, "reflect") if reflect else np.pad(signal, size // 2)
    frames = sliding_window_view(padded, size)[::hop]
    spectra = scipy.fft.rfft(frames * np.hanning(size + 1)[:-1].astype(np.float32), fft_size or size)
    return spectra.real**2 + spectra.imag**2


@functools.cache
def mel_filters(size: int, bands: int, top_hz: float = SAMPLE_RATE / 2) -> NDArray[np.float32]:
    """Bins × bands: triangles of equal area on Slaney's scale, which is linear up to 1 kHz (15 mel)."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(top_hz / 1000) / step, bands + 2)
    corners = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(step * (mels - 15)))
    bins = np.fft.rfftfreq(size, 1 / SAMPLE_RATE)
    triangles = [np.interp(bins, corners[band : band + 3], [0, 1, 0]) for band in range(bands)]
    return (np.transpose(triangles) * 2 / (corners[2:] - corners[:-2])).astype(np.float32)
