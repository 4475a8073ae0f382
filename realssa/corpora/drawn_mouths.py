"""The demo corpus's mouths, drawn from its phoneme timings."""

import functools
import gzip
import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from realssa.units import MOUTH_PX, SAMPLES_PER_FRAME, Mouth

DEMO_DATA = Path(__file__).with_name("demo_data")
LINES = "lines.json.gz"

_SHAPES = {  # IPA symbols → opening, width, how far the teeth show, how far the tongue shows
    "_": (0.0, 0.9, 0.0, 0.0),
    "pbm": (-0.35, 0.97, 0.0, 0.0),  # pressed, so that the lips still meet after smoothing
    "fv": (0.1, 0.97, 1.0, 0.0),
    "θð": (0.28, 0.95, 0.5, 1.0),
    "sz": (0.2, 1.08, 1.0, 0.0),
    "ʃʒ": (0.33, 0.76, 1.0, 0.0),
    "tdnɾ": (0.26, 0.98, 0.7, 0.4),
    "lɫ": (0.42, 0.94, 0.35, 0.9),
    "ɹrɚɜ": (0.32, 0.78, 0.45, 0.1),
    "wuʊ": (0.24, 0.56, 0.0, 0.0),
    "oɔɒ": (0.68, 0.68, 0.1, 0.1),
    "aæɑ": (1.0, 1.0, 0.25, 0.3),
    "ʌɐə": (0.6, 0.92, 0.3, 0.2),
    "eɛ": (0.66, 1.08, 0.4, 0.3),
    "iɪᵻj": (0.38, 1.16, 0.65, 0.1),
}
_SHAPE_OF = {symbol: shape for symbols, shape in _SHAPES.items() for symbol in symbols}
_HIDDEN = (0.42, 0.94, 0.4, 0.0)  # sounds made at the back of the mouth
_GLIDE = np.array([1, 2, 3, 4, 5, 6, 5, 4, 3, 2, 1]) / 36  # lips move through 100 ms, in steps of 10 ms
_GLIDE_STEP = 160


@functools.cache
def demo_lines() -> dict[str, dict[str, Any]]:
    """For each spoken clip: `text`, `words` as (word, start, end) and `phonemes` as (symbol, end), in samples."""
    return json.loads(gzip.decompress((DEMO_DATA / LINES).read_bytes()))


def drawn_mouth(line: str, frames: int) -> Mouth:
    """Lips, teeth and tongue. Each speaker has a face of their own, and each clip a slow drift of the head."""
    opening, width, teeth, tongue = _movement(demo_lines()[line]["phonemes"], frames)
    looks = _generator(line.rpartition("/")[0]).uniform((110, 0.55, 20, 5.5), (190, 0.78, 25, 8)).tolist()
    skin, lip_shade, half_width_px, lip_px = looks
    waypoints = _generator(line).uniform(-2, 2, (2, frames // 20 + 2))
    drift = [np.interp(np.arange(frames) / 20, np.arange(len(way)), way).astype(np.float32) for way in waypoints]
    pixels = np.arange(MOUTH_PX, dtype=np.float32) - (MOUTH_PX - 1) / 2
    x, y = pixels - drift[0][:, None, None], pixels[:, None] - drift[1][:, None, None]

    gap, reach = 0.4 + 11 * np.maximum(opening, 0), half_width_px * width
    image = skin * (1 - 0.0016 * y) - 0.008 * x * x

    def region(half_width: int, top: int, bottom: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The pixels that a feature can reach, and their x and y."""
        middle = MOUTH_PX // 2
        rows, columns = slice(middle + top, middle + bottom), slice(middle - half_width, middle + half_width)
        return image[:, rows, columns], x[:, :, columns], y[:, rows]

    nose, u, v = region(15, -37, -25)
    nose += _oval(np.abs(u) - 7, v + 31, 4.5, 2.5) * (0.45 * skin - nose)
    chin, u, v = region(16, 15, 41)
    chin += _oval(u, v - 20 - 1.3 * gap, 13, 2) * (0.86 * skin - chin)
    lips, u, v = region(32, -24, 24)
    lips += _oval(u, v, reach, gap + lip_px * (1.9 - width + 0.6 * np.minimum(opening, 0))) * (lip_shade * skin - lips)
    inside, u, v = region(27, -15, 15)
    shade = 22 + 98 * tongue * _oval(u, v - 0.5 * gap, reach * 0.45, 0.8 * gap)
    shade += np.clip(6 * teeth - gap - v, 0, 1) * np.clip(gap - 0.8, 0, 1) * (228 - shade)
    inside += _oval(u, v, reach * 0.84, gap) * (shade - inside)
    return np.rint(image, out=image).astype(np.uint8)


def _movement(phonemes: list[tuple[str, int]], frames: int) -> np.ndarray:
    """The four shape values in the middle of each frame: 4 × frames × 1 × 1."""
    shapes = np.array([*(_SHAPE_OF.get(symbol, _HIDDEN) for symbol, _ in phonemes), _SHAPE_OF["_"]])
    middles = (np.arange(frames) + 0.5) * SAMPLES_PER_FRAME
    times = middles[:, None] + (np.arange(len(_GLIDE)) - len(_GLIDE) // 2) * _GLIDE_STEP
    spoken = shapes[np.searchsorted([end for _, end in phonemes], times)]
    return (spoken * _GLIDE[:, None]).sum(axis=1).T.astype(np.float32)[:, :, None, None]


def _oval(x: np.ndarray, y: np.ndarray, half_width: Any, half_height: Any) -> np.ndarray:
    """How much of each pixel a lens shape covers."""
    across = x / half_width
    cover = np.where(np.abs(across) < 1, half_height * (1 - across * across) + 0.5, 0) - np.abs(y)
    return np.clip(cover, 0, 1, out=cover)


def _generator(name: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(name.encode()))
