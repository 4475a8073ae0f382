"""On a machine with gpuRIR: its agreement with the native engine, and `generate` against a plain gpuRIR script.

    python benchmarks/engines.py --peer ../shared/tools/peer_generate.py --data ../shared/data

The plain script is the pyroomacoustics peer with its responses taken from gpuRIR, as the paper set it up. Its time
leaves out its decoding of noise; ours is the whole command's, with the sources cached. Without --peer and --data only
the responses are compared. Each result is a line `name: value`, and the exit status is 1 if the engines disagree.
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
import scipy.signal
import soundfile
import soxr

import realssa
from realssa.acoustics import impulse_responses
from realssa.acoustics.gpurir import gpurir_images

MOST_ERROR = 0.05
ROOMS = {
    "meeting": ([5, 4, 2.8], 0.3, [[1, 1.2, 1.6], [4, 3, 1.2]], [[2, 2, 1.5], [2.05, 2, 1.5]]),
    "cafe": ([11, 9, 3.5], 0.6, [[2, 3, 1.6], [9, 7, 1.2]], [[4, 4, 1.5]]),
    "mall": ([30, 22, 6], 1.2, [[12, 9, 1.6], [25, 17, 1.2]], [[10, 8, 1.5]]),
    "street": ([50, 50, 20], 0.08, [[22, 21, 1.6], [40, 30, 1.2]], [[20, 20, 1.5]]),
}


def relative_error(theirs: np.ndarray, native: np.ndarray) -> float:
    """Below 6 kHz: the two engines' pulses differ in length, and so near the Nyquist frequency."""
    low = scipy.signal.butter(8, 6000, fs=16_000, output="sos")
    return float(np.linalg.norm(scipy.signal.sosfilt(low, theirs - native)) / np.linalg.norm(native))


def response_error(*room: object) -> float:
    theirs, native = impulse_responses(*room, engine=gpurir_images), impulse_responses(*room)
    return max(map(relative_error, theirs, native))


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


def compare_jobs(args: argparse.Namespace, scratch: Path) -> float:
    """Print the times, and give the worst difference between the two engines' first mixtures."""
    folders = {"target": "grid", "speech": "LibriSpeech", "noise": "noise", "events": "events"}
    command = [sys.executable, "-m", "realssa", "generate", f"--count={args.count}", f"--jobs={args.jobs}"]
    command += [f"--{role}={args.data / name}" for role, name in folders.items()]
    plain_s = plain_seconds(args, scratch)
    print(f"plain gpuRIR script: {plain_s:.1f} s")
    for name, engine in [("first run", "native"), ("gpurir", "gpurir"), ("native", "native")]:
        start = time.perf_counter()
        subprocess.run([*command, f"--engine={engine}", f"--out={scratch / name}"], check=True, stdout=sys.stderr)
        took = time.perf_counter() - start
        print(f"generate, {name}: {took:.1f} s, {plain_s / took:.1f}x")
    pairs = zip(realssa.load(scratch / "gpurir")[:40], realssa.load(scratch / "native")[:40], strict=True)
    return max(relative_error(theirs.mixture, native.mixture) for theirs, native in pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="holds grid, LibriSpeech, noise and events")
    parser.add_argument("--peer", type=Path)
    parser.add_argument("--count", type=int, default=4000)
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args()
    if bool(args.data) != bool(args.peer):
        parser.error("give both --data and --peer, or neither")
    errors = {f"{name} responses": response_error(*room) for name, room in ROOMS.items()}
    if args.peer:
        with tempfile.TemporaryDirectory() as scratch:
            errors["mixtures"] = compare_jobs(args, Path(scratch))
    for name, error in errors.items():
        print(f"error of {name}: {error:.1%}")
    agree = all(error < MOST_ERROR for error in errors.values())
    print(f"engines agree within {MOST_ERROR:.0%}: {'yes' if agree else 'NO'}")
    sys.exit(0 if agree else 1)


if __name__ == "__main__":
    main()
