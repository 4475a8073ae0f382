"""`realssa score` against a loop over the original tools, on the same files and cores.

    python benchmarks/scoring.py [--clips 64] [--speech FOLDER]

Both sides score SDRi, PESQ, STOI, DNSMOS and NISQA on clips of 1 to 7.5 s. The loop uses fast_bss_eval, pesq, pystoi,
Microsoft's speechmos and torchmetrics' NISQA, in one single-threaded process per core, which is its fastest form.
Each side is timed as a whole command, start-up included, and realssa starts with no saved scores.
Then `realssa.score` and the same tools each score one 4 s clip, in this process and on one thread.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import soundfile

RATE = 16_000
KINDS = ("estimate", "reference", "mixture")
COLUMNS = ["sdri", "pesq", "stoi", "dnsmos_ovrl", "dnsmos_sig", "dnsmos_bak", "dnsmos_p808", "nisqa"]


def write_clips(folder: Path, speech_folder: Path, count: int, whole_frames: bool) -> None:
    """Lengths spread evenly over 1 to 7.5 s: any number of samples, or whole video frames as in a generated set."""
    from realssa.datasets.item_names import audio_files
    from realssa.media.audio import read_audio

    speech = np.concatenate([read_audio(path) for _, path in audio_files(speech_folder, "--speech")[:40]])
    speech *= 0.05 / speech.std()
    rng = np.random.default_rng(0)
    for index, seconds in enumerate(rng.permutation(np.linspace(1, 7.5, count))):
        samples = int(seconds * 25) * 640 if whole_frames else int(seconds * RATE) + 1
        target, other = (speech[at : at + samples] for at in rng.integers(len(speech) - samples, size=2))
        rest = other + 0.01 * rng.standard_normal(samples)
        for kind, signal in zip(KINDS, (target + 0.2 * rest, target, target + rest), strict=True):
            (folder / kind).mkdir(parents=True, exist_ok=True)
            soundfile.write(folder / kind / f"{index:04}.wav", signal.clip(-1, 0.999), RATE)


def original_tools(estimate: np.ndarray, reference: np.ndarray, mixture: np.ndarray, nisqa_folder: str) -> list[float]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import fast_bss_eval
    import onnxruntime
    import pesq
    import pystoi
    import torch
    from speechmos import dnsmos
    from torchmetrics.functional.audio import nisqa

    if dnsmos.dnsmos is None:  # speechmos offers no way to set its threads
        options, session = onnxruntime.SessionOptions(), onnxruntime.InferenceSession
        options.intra_op_num_threads = 1
        onnxruntime.InferenceSession = lambda path: session(path, options)
        nisqa.NISQA_DIR = nisqa_folder
    after, before = (fast_bss_eval.sdr(reference[None], signal[None])[0] for signal in (estimate, mixture))
    mos = dnsmos.run(estimate, RATE)
    return [
        after - before,
        pesq.pesq(RATE, reference, estimate, "wb"),
        pystoi.stoi(reference, estimate, RATE),
        *(mos[f"{part}_mos"] for part in ("ovrl", "sig", "bak", "p808")),
        nisqa.non_intrusive_speech_quality_assessment(torch.tensor(estimate).float(), RATE)[0].item(),
    ]


def signals(folder: Path, name: str) -> list[np.ndarray]:
    return [soundfile.read(folder / kind / f"{name}.wav")[0] for kind in KINDS]


def run_loop(folder: Path, nisqa_folder: str) -> None:
    def row(name: str) -> list[object]:
        return [name, *original_tools(*signals(folder, name), nisqa_folder)]

    names = sorted(path.stem for path in (folder / "reference").iterdir())
    rows = joblib.Parallel(n_jobs=-1)(joblib.delayed(row)(name) for name in names)
    pd.DataFrame(rows, columns=["id", *COLUMNS]).to_csv(folder / "loop.csv", index=False)


def one_clip(folder: Path, nisqa_folder: str) -> list[float]:
    """The median seconds of the original tools and of `realssa.score`, taking turns, after a first call of each."""
    import torch

    import realssa

    torch.set_num_threads(1)
    clips = (signals(folder, path.stem) for path in sorted((folder / "reference").iterdir()))
    clip = [signal[: 4 * RATE] for signal in next(each for each in clips if len(each[0]) >= 4 * RATE)]
    sides = (lambda: original_tools(*clip, nisqa_folder), lambda: realssa.score(*clip, metrics=COLUMNS))
    rounds = [[timeit.timeit(side, number=1) for side in sides] for _ in range(6)]
    return [statistics.median(seconds) for seconds in zip(*rounds[1:], strict=True)]


def timed(*arguments: object, **environment: str) -> float:
    started = time.perf_counter()
    subprocess.run(
        [sys.executable, *map(str, arguments)], env=os.environ | environment, check=True, capture_output=True
    )
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--clips", type=int, default=64)
    parser.add_argument("--speech", type=Path, help="A folder of speech. Default: the demo corpus.")
    parser.add_argument("--whole-frames", action="store_true", help="Lengths of whole video frames.")
    parser.add_argument("--loop", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.loop:
        return run_loop(Path(options.loop[0]), options.loop[1])

    import realssa
    from realssa.metrics import nisqa
    from realssa.storage.weights import web_file

    weights = str(web_file("nisqa.tar", nisqa.URL, nisqa.SHA256).parent)
    speech = options.speech or Path(realssa.__file__).parent / "corpora" / "demo_data" / "speech"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_clips(folder, speech, options.clips, options.whole_frames)
        write_clips(folder / "warm-up", speech, 1, False)
        timed(__file__, "--loop", folder / "warm-up", weights)  # librosa compiles on its first ever use
        loop_s = timed(__file__, "--loop", folder, weights)
        inputs = [part for kind in KINDS for part in (f"--{kind}s", folder / kind)]
        command = ["-m", "realssa", "score", *inputs, "--metrics", ",".join(COLUMNS), "--out", folder / "ours.csv"]
        ours_s = timed(*command, REALSSA_CACHE=str(folder / "cache"), REALSSA_WEIGHTS=weights)
        again_s = timed(*command, REALSSA_CACHE=str(folder / "cache"), REALSSA_WEIGHTS=weights)
        ours, loop = (pd.read_csv(folder / f"{side}.csv")[COLUMNS] for side in ("ours", "loop"))
        tools_s, function_s = one_clip(folder, weights)

    print(f"{options.clips} clips of 1 to 7.5 s on {joblib.cpu_count()} cores")
    print(f"original tools  {loop_s:6.1f} s")
    print(f"realssa score   {ours_s:6.1f} s  {loop_s / ours_s:.1f}×")
    print(f"  run again     {again_s:6.1f} s")
    print(f"largest difference between the two: {(ours - loop).abs().max().max():.1e}")
    print("One 4 s clip on one thread")
    print(f"original tools  {tools_s:6.2f} s")
    print(f"realssa.score   {function_s:6.2f} s  {tools_s / function_s:.1f}×")
    return None


if __name__ == "__main__":
    main()
