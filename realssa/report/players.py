"""One item as a page shows it: a player and a spectrogram for each signal, and the moving mouth."""

import base64
import io
from collections.abc import Mapping
from dataclasses import dataclass

import matplotlib.image
import numpy as np
import soundfile
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from realssa.units import MOUTH_PX, SAMPLE_RATE, Audio, Mouth

RANGE_DB = 70
COLOUR_MAP = "magma"
_WINDOW = 320


@dataclass(frozen=True)
class PlayedSignal:
    """A signal's sound and spectrogram, as data URLs."""

    name: str
    audio: str
    spectrogram: str


@dataclass(frozen=True)
class Player:
    """An item's signals and mouth."""

    tracks: list[PlayedSignal]
    mouth: str  # every frame, one below the other
    frames: int


def player(signals: Mapping[str, Audio], mouth: Mouth | None) -> Player:
    """The signals share one gain and one colour scale, so that their levels can be compared."""
    gain = 0.9 / max(1e-9, *(np.abs(signal).max() for signal in signals.values()))
    tracks = [
        PlayedSignal(name, _flac(signals[name] * gain), _jpeg(levels, COLOUR_MAP, -RANGE_DB, 0))
        for name, levels in spectrograms(signals).items()
    ]
    if mouth is None or not len(mouth):
        return Player(tracks, "", 0)
    return Player(tracks, _jpeg(mouth.reshape(-1, MOUTH_PX), "gray", 0, 255), len(mouth))


def spectrograms(signals: Mapping[str, Audio]) -> dict[str, NDArray[np.float32]]:
    """Pictures with 8 kHz at the top, in dB below the loudest point of any."""
    powers = {name: _power(signal).T[::-1] + 1e-20 for name, signal in signals.items()}
    peak = max(power.max() for power in powers.values())
    return {name: 10 * np.log10(power / peak) for name, power in powers.items()}


def _power(signal: Audio) -> NDArray[np.float32]:
    """Frames × bins, with Hann windows that overlap by half."""
    frames = sliding_window_view(np.pad(signal, _WINDOW // 2), _WINDOW)[:: _WINDOW // 2]
    return np.abs(np.fft.rfft(frames * np.hanning(_WINDOW))).astype(np.float32) ** 2


def data_url(kind: str, content: bytes) -> str:
    """A file as a URL that holds it."""
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def svg_url(content: bytes) -> str:
    """An SVG picture as a URL that holds it."""
    return data_url("image/svg+xml", content)


def _flac(signal: Audio) -> str:
    buffer = io.BytesIO()
    soundfile.write(buffer, signal, SAMPLE_RATE, format="FLAC")
    return data_url("audio/flac", buffer.getvalue())


def _jpeg(values: np.ndarray, colours: str, low: float, high: float) -> str:
    buffer = io.BytesIO()
    matplotlib.image.imsave(buffer, values, low, high, colours, format="jpeg", pil_kwargs={"quality": 82})
    return data_url("image/jpeg", buffer.getvalue())
