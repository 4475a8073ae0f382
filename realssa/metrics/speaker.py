"""Speaker similarity: the cosine between voice embeddings from Resemblyzer's GE2E network (Wan et al., 2018)."""

import functools
import importlib.util
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from realssa.errors import RealssaError
from realssa.metrics.inference import inference
from realssa.metrics.spectra import mel_filters, power_spectra
from realssa.metrics.trial import Trial, required
from realssa.storage.disk import file_sha256
from realssa.storage.weights import web_file
from realssa.units import Audio

COMMIT = "15d828edebe06bc72b9cabc8ef8ca5ab2cb457ce"
URL = f"https://github.com/resemble-ai/Resemblyzer/raw/{COMMIT}/resemblyzer/pretrained.pt"
SHA256 = "39373b86598fa3da9fcddee6142382efe09777e8d37dc9c0561f41f0070f134e"
LEVEL_DBFS = -30
FRAME, HOP, BANDS = 400, 160, 40
PIECE, STEP, LEAST_FILL = 160, 77, 0.75  # 1.6 s pieces, 1.3 a second; the last counts if three quarters full


def prepare() -> str:
    return f"Resemblyzer GE2E {file_sha256(_weights())[:8]}"


def measure(trial: Trial) -> dict[str, float]:
    """Against the reference, or for a real recording against the speaker's enrolment audio."""
    voice = required(trial.enrolment if trial.reference is None else trial.reference, "reference or enrolment audio")
    return {"similarity": float((embed(trial.estimate) * embed(voice)).sum())}


def embed(signal: Audio) -> NDArray[np.float32]:
    """A unit vector: the mean over overlapping pieces, at one fixed level. Pauses are not cut out."""
    import torch

    pieces = max(0, len(signal) // HOP + 1 - PIECE + STEP) // STEP + 1
    if pieces > 1 and len(signal) / HOP - (pieces - 1) * STEP < LEAST_FILL * PIECE:
        pieces -= 1
    gain = 10 ** (LEVEL_DBFS / 20) / np.sqrt(np.square(signal, dtype=np.float64).mean())
    padded = np.pad(signal * gain, (0, max(0, ((pieces - 1) * STEP + PIECE) * HOP - len(signal))))
    mel = power_spectra(padded.astype(np.float32), FRAME, HOP) @ mel_filters(FRAME, BANDS)
    batch = sliding_window_view(mel, (PIECE, BANDS))[::STEP, 0][:pieces]
    network = _network()
    with inference():
        _, (hidden, _) = network["lstm"](torch.tensor(batch))
        each = torch.nn.functional.normalize(network["linear"](hidden[-1]).relu())
        return torch.nn.functional.normalize(each.mean(0), dim=0).numpy()


def _weights() -> Path:
    """From the installed package, which is never imported (it needs a compiled voice detector), else its makers."""
    if (package := importlib.util.find_spec("resemblyzer")) and package.origin:
        return Path(package.origin).with_name("pretrained.pt")
    try:
        return web_file("resemblyzer.pt", URL, SHA256)
    except RealssaError as error:
        raise RealssaError(f"{error} Or run `pip install --no-deps resemblyzer`.") from None


@functools.cache
def _network() -> Any:
    import torch

    layers = {"lstm": torch.nn.LSTM(BANDS, 256, 3, batch_first=True), "linear": torch.nn.Linear(256, 256)}
    network = torch.nn.ModuleDict(layers)
    state = torch.load(_weights(), map_location="cpu", weights_only=True)["model_state"]
    network.load_state_dict({name: state[name] for name in network.state_dict()})
    return network.eval()
