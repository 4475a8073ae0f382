"""On a machine with gpuRIR: its agreement with the native engine, and the whole job timed three ways.

    python benchmarks/engines.py --peer ../shared/tools/peer_generate.py --data ../shared/data

The plain gpuRIR script is the pyroomacoustics peer with its responses taken from gpuRIR, as the paper set it up.
"""

import argparse
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import joblib
import numpy as np
import soundfile
import soxr

from realssa.acoustics import impulse_responses
from realssa.acoustics.gpurir import gpurir_images


def plain_responses(rng: object, size: np.ndarray, rt60_s: float, mic: np.ndarray, points: list, stock: bool) -> object:
    import gpuRIR

    walls = np.full(6, 0.1) if rt60_s < 0.2 else gpuRIR.beta_SabineEstimation(size, rt60_s)
    early_s, whole_s = (gpuRIR.att2t_SabineEstimator(decay_db, rt60_s) for decay_db in (15, 60))
    flight_s = np.linalg.norm(np.array(points) - mic, axis=1).max() / 343
    early_s, whole_s = early_s + flight_s, whole_s + flight_s
    images = gpuRIR.t2n(early_s, size)
    return gpuRIR.simulateRIR(size, walls, np.array(points), mic[None], images, whole_s, 16_000, early_s)[:, 0]


def plain_mixtures(peer: Path, indices: range, speech: list, noises: list, out: Path) -> None:
    mixture = runpy.run_path(str(peer))["mixture"]
    mixture.__globals__["responses"] = plain_responses
    for index in indices:
        mixture(index, speech, noises, 48_000, out, False)


def plain_seconds(args: argparse.Namespace, out: Path) -> float:
    speech = [(str(path), soundfile.info(path).frames) for path in sorted((args.data / "LibriSpeech").rglob("*.flac"))]
    noises = []
    for path in sorted((args.data / "noise").rglob("*.ogg")):
        signal, rate = soundfile.read(path, always_2d=True)
        soundfile.write(copy := out / f"{path.stem}.wav", signal := soxr.resample(signal[:, 0], rate, 16_000), 16_000)
        noises.append((str(copy), len(signal)))
    start, shares = time.perf_counter(), np.array_split(range(args.count), args.jobs)
    joblib.Parallel(args.jobs)(joblib.delayed(plain_mixtures)(args.peer, s, speech, noises, out) for s in shares)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds grid, LibriSpeech, noise and events")
    parser.add_argument("--peer", type=Path, required=True)
    parser.add_argument("--count", type=int, default=4000)
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args()
    room = [11, 9, 3.5], 0.7, [[2, 3, 1.6], [9, 7, 1.2]], [[4, 4, 1.5]]
    native, theirs = impulse_responses(*room), impulse_responses(*room, engine=gpurir_images)
    print(f"correlation of the two engines' responses: {np.corrcoef(native.ravel(), theirs.ravel())[0, 1]:.4f}")
    folders = {"target": "grid", "speech": "LibriSpeech", "noise": "noise", "events": "events"}
    command = [sys.executable, "-m", "realssa", "generate", f"--count={args.count}", f"--jobs={args.jobs}"]
    command += [f"--{role}={args.data / name}" for role, name in folders.items()]
    with tempfile.TemporaryDirectory() as scratch:
        plain_s = plain_seconds(args, Path(scratch))
        print(f"plain gpuRIR script: {plain_s:.1f} s")
        for name, engine in [("filling the cache", "native"), ("gpurir", "gpurir"), ("native", "native")]:
            start = time.perf_counter()
            subprocess.run([*command, f"--engine={engine}", f"--out={scratch}/{name}"], check=True, capture_output=True)
            print(f"{name}: {(took := time.perf_counter() - start):.1f} s, {plain_s / took:.1f}x")


if __name__ == "__main__":
    main()
