"""An engine that takes the early part of each response from gpuRIR.

gpuRIR ends its process on a CUDA error and does not survive a fork, so it runs in a fresh process of its own,
which this module also is. Its diffuse tail, and with it its one global seed, is never used.
"""

import functools
import importlib.util
import os
import pickle
import subprocess
import sys

import numpy as np
from numpy.typing import NDArray

from realssa.errors import RealssaError
from realssa.units import SAMPLE_RATE, SOUND_M_PER_S, Audio

_WAY_OUT = (
    "It needs an NVIDIA GPU, the CUDA toolkit and `pip install https://github.com/DavidDiazGuerra/gpuRIR/zipball/master`"
    " (AGPL). Or leave out --engine: the native engine needs none of these."
)
_PULSE_SAMPLES = 128


def gpurir_images(room_m: NDArray, reflection: float, sources_m: NDArray, mics_m: NDArray, ends: NDArray) -> Audio:
    """As `images.image_sources`, in one call to gpuRIR for all sources and microphones."""
    server = _server(os.getpid())
    assert server.stdin and server.stdout
    try:
        pickle.dump((room_m, reflection, sources_m, mics_m, int(ends.max())), server.stdin)
        server.stdin.flush()
        early: Audio = pickle.load(server.stdout)  # from our own process
    except (EOFError, BrokenPipeError):
        _server.cache_clear()
        raise RealssaError(f"gpuRIR stopped with exit status {server.wait()}. {_WAY_OUT}") from None
    if not (np.isfinite(early).all() and early.any(axis=-1).all()):
        raise RealssaError(f"gpuRIR returned an empty response. {_WAY_OUT}")
    return early


def check_gpurir() -> None:
    """Refuse now, rather than in the middle of a job, if gpuRIR cannot run."""
    gpurir_images(np.full(3, 3.0), 0.5, np.ones((1, 3)), np.full((1, 3), 2.0), np.array([[400]]))


@functools.cache
def _server(owner_pid: int) -> subprocess.Popen[bytes]:
    if importlib.util.find_spec("gpuRIR") is None:
        raise RealssaError(f"gpuRIR is not installed. {_WAY_OUT}")
    return subprocess.Popen([sys.executable, "-m", __name__], stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def _serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what gpuRIR prints must not mix with the replies
    try:
        import gpuRIR
    except ImportError as error:
        sys.exit(f"gpuRIR: {error}")
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        room_m, reflection, sources_m, mics_m, samples = pickle.load(sys.stdin.buffer)
        # The cut-off lies after the last direct sound: an earlier one would give zeros.
        seconds = (samples + _PULSE_SAMPLES) / SAMPLE_RATE
        images = (2 * np.ceil(seconds * SOUND_M_PER_S / room_m) + 3).astype(int).tolist()
        walls = np.full(6, -reflection)  # gpuRIR negates these
        early = gpuRIR.simulateRIR(room_m, walls, sources_m, mics_m, images, seconds, SAMPLE_RATE, c=SOUND_M_PER_S)
        pickle.dump(np.ascontiguousarray(early[..., :samples], np.float32), replies)
        replies.flush()


if __name__ == "__main__":
    _serve()
