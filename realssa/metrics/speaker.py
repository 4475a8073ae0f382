"""Speaker similarity: the cosine between voice embeddings from Resemblyzer's GE2E network (Wan et al., 2018)."""

import functools
import hashlib
import importlib.util
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from realssa.errors import RealssaError
from realssa.metrics.inference import inference, magnitudes, mel_filters
from realssa.metrics.trial import Measured, Trial, Unscorable, defect
from realssa.storage.disk import file_sha256
from realssa.storage.weights import web_file
from realssa.units import Audio

COMMIT = "15d828edebe06bc72b9cabc8ef8ca5ab2cb457ce"
URL = f"https://github.com/resemble-ai/Resemblyzer/raw/{COMMIT}/resemblyzer/pretrained.pt"
SHA256 = "39373b86598fa3da9fcddee6142382efe09777e8d37dc9c0561f41f0070f134e"
LEVEL_DBFS = -30
FRAME, HOP, BANDS = 400, 160, 40
PIECE, STEP, LEAST_FILL = 160, 77, 0.75  # 1.6 s pieces, 1.3 a second; the last counts if three quarters full
_PIECES_AT_ONCE = 256


def prepare() -> str:
    """Fetches and names the weights."""
    return f"Resemblyzer GE2E {file_sha256(_weights())[:8]}"


def measure(trials: Sequence[Trial], device: str) -> list[Measured]:
    """Against the reference, or for a real recording against the speaker's enrolment audio."""
    results: list[Measured] = [Unscorable("no reference or enrolment audio")] * len(trials)
    voices = (trial.enrolment if trial.reference is None else trial.reference for trial in trials)
    known = {index: voice for index, voice in enumerate(voices) if voice is not None and not defect(voice)}
    if known:
        heard, wanted = np.split(embed([*(trials[index].estimate for index in known), *known.values()], device), 2)
        for index, cosine in zip(known, (heard * wanted).sum(1).tolist(), strict=True):
            results[index] = {"similarity": cosine}
    return results


def embed(signals: Sequence[Audio], device: str) -> np.ndarray:
    """Signals × 256 unit vectors: the mean over overlapping pieces, at one fixed level. Pauses are not cut out."""
    network = _network(device)
    with inference():
        pieces = [_pieces(signal, device) for signal in signals]
        hidden = torch.cat([network["lstm"](batch)[1][0][-1] for batch in torch.cat(pieces).split(_PIECES_AT_ONCE)])
        vectors = nn.functional.normalize(network["linear"](hidden).relu())
        means = torch.stack([own.mean(0) for own in vectors.split([len(each) for each in pieces])])
        return nn.functional.normalize(means).cpu().numpy()


def _pieces(signal: Audio, device: str) -> Tensor:
    """Pieces × frames × bands."""
    count = max(0, len(signal) // HOP + 1 - PIECE + STEP) // STEP + 1
    if count > 1 and len(signal) / HOP - (count - 1) * STEP < LEAST_FILL * PIECE:
        count -= 1
    gain = 10 ** (LEVEL_DBFS / 20) / np.sqrt(np.square(signal, dtype=np.float64).mean())
    padded = np.pad(signal * gain, (0, max(0, ((count - 1) * STEP + PIECE) * HOP - len(signal))))
    power = magnitudes(torch.tensor(padded, dtype=torch.float32, device=device), FRAME, HOP).square()
    return (power @ mel_filters(FRAME, BANDS, power.device)).unfold(0, PIECE, STEP)[:count].mT


def _weights() -> Path:
    """From the installed package, which is never imported (it needs a compiled voice detector), else its makers."""
    if (package := importlib.util.find_spec("resemblyzer")) and package.origin:
        return Path(package.origin).with_name("pretrained.pt")
    try:
        return web_file("resemblyzer.pt", URL, SHA256)
    except RealssaError as error:
        raise RealssaError(f"{error} Or run `pip install --no-deps resemblyzer`.") from None


def _makers_state(path: Path) -> dict[str, Tensor]:
    """Their file is too old for PyTorch's weights-only loader, so nothing but its known bytes is ever loaded."""
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != SHA256:
        raise RealssaError(f"{path} does not have the SHA-256 {SHA256}. Download it again from {URL}.")
    return torch.load(io.BytesIO(content), map_location="cpu", weights_only=False)["model_state"]


@functools.cache
def _network(device: str) -> nn.ModuleDict:
    with torch.device("meta"):  # random starting weights would draw from the caller's generator
        network = nn.ModuleDict({"lstm": nn.LSTM(BANDS, 256, 3, batch_first=True), "linear": nn.Linear(256, 256)})
    state = _makers_state(_weights())
    network.load_state_dict({name: state[name] for name in network.state_dict()}, assign=True)
    return network.to(device).eval()
