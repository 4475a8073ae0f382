"""Time every command and public function at two sizes, the second ten times the first, and report peak memory.

python benchmarks/commands.py --count 2000 [--only generate,verify] [--corpora ../shared/data]

Each line is a new process, start-up included. The first size starts with an empty cache.
"""

import argparse
import contextlib
import os
import shlex
import sys
import tempfile
import time
from pathlib import Path

import psutil
from peaks import peaks_mb

ESTIMATES = """
import realssa, pathlib; from realssa.media.audio import write_audio
for e in realssa.load("set", "test"): write_audio(pathlib.Path("estimates", e.id + ".wav"), e.mixture + e.target)
"""
RECORDING = """
import numpy as np, pathlib, realssa; from realssa.media.audio import write_audio
clips = realssa.load("set", "test")[:{count} // 100]
write_audio(pathlib.Path("talk.wav"), np.concatenate([e.mixture for e in clips]))
np.save("talk.npy", np.concatenate([e.mouth for e in clips]))
"""
TALK = """
import numpy as np, realssa, soundfile, torch
audio, mouth = soundfile.read("talk.wav", dtype="float32")[0], np.load("talk.npy")
model = realssa.models.load("tiny", "run")
"""
STEPS = {
    "generate": "generate --count {count} --seed 41 --out set",
    "generate, four microphones": "generate --count {quarter} --seed 42 --mics 4 --stems all --out four",
    "generate, real corpora": "generate --count {quarter} --seed 43 --no-split {corpora} --out real",
    "generate, from a manifest": "generate --from four/manifest.parquet --stems none --out again",
    "generate, already there": "generate --count {count} --seed 41 --out set",
    "verify": "verify set",
    "verify, four microphones": "verify four",
    "inspect": "inspect set",
    "inspect, an item": "inspect four test-0000003",
    "inspect, a page": "inspect set --html",
    "export, folders": "export set --split test --format folders --out folders",
    "export, lhotse": "export set --split test --format lhotse --out lhotse",
    "export, look2hear": "export set --split test --format look2hear --out look2hear",
    "export, webdataset": "export four --format webdataset --out webdataset",
    "load, one item": 'import realssa; realssa.load("set", "train")[-1].mixture',
    "load, a split": 'import realssa\nfor e in realssa.load("set", "test"): e.mixture, e.target, e.mouth',
    "load, four microphones": 'import realssa\nfor e in realssa.load("four", "test"): e.mixture, e.far, e.mouth',
    "train": "train --model tiny --data set --budget {steps}steps --out run",
    "train, fresh mixtures": "train --model tiny --data set --budget {steps}steps --set mixing=fresh",
    "train, four microphones": "train --model tiny --data four --budget {steps}steps",
    "bench": "bench --model tiny --data set --checkpoint run --metrics si_snri,sdri,stoi --out rows",
    "bench, four microphones": "bench --model tiny --data four --checkpoint run --out rows",
    "_estimates": ESTIMATES,
    "score": "score --estimates estimates --data set --metrics si_snri,sdri,stoi --out rows/files.csv",
    "score, folders": "score --estimates estimates --references folders/test/target --metrics sdr,pesq --out pesq.csv",
    "leaderboard": "leaderboard rows",
    "leaderboard, a page": "leaderboard rows --html",
    "_recording": RECORDING,
    "extract": "extract talk.wav --mouth talk.npy --model tiny --checkpoint run --out voice.wav",
    "Stream": TALK + "stream = realssa.Stream(model)\n"
    "for at, frame in enumerate(mouth): stream.push(audio[640 * at : 640 * at + 640], frame[None])",
    "model": TALK + "with torch.no_grad(): model(torch.tensor(audio)[None], torch.tensor(mouth)[None])",
    "impulse_responses": "import numpy as np; from realssa.acoustics import impulse_responses\n"
    "points = np.random.default_rng(0).uniform(0.5, 3, ({count} // 10 + 4, 3))\n"
    "impulse_responses([11, 7, 3.4], 0.9, points[4:], points[:4])",
    "profile": "profile --model falcon --quick --seconds {seconds}",
    "models": "models",
}


def measured(step: str, folder: Path) -> tuple[float, float]:
    """Seconds, and the peak memory in MB of the largest process."""
    arguments = ["-c", step] if "import " in step else ["-m", "realssa", *shlex.split(step)]
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        job = psutil.Popen([sys.executable, *arguments], cwd=folder, stdout=log, stderr=log)
        peak_mb = max(peaks_mb(job).values(), default=0.0)
        if job.returncode:
            log.seek(0)
            sys.exit(f"{step}\n{log.read()}")
    return time.perf_counter() - start, peak_mb


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2000, help="mixtures in the smaller set")
    parser.add_argument("--only", default="", help="the first words of the lines to run")
    parser.add_argument("--corpora", type=Path, help="a folder with grid, LibriSpeech, noise and events")
    parser.add_argument("--keep", type=Path, help="work in this folder, and leave the files there")
    args = parser.parse_args()
    roles = {"target": "grid", "speech": "LibriSpeech", "noise": "noise", "events": "events"}
    corpora = [f"--{role}={args.corpora.resolve() / name}" for role, name in roles.items()] if args.corpora else []
    with contextlib.nullcontext(args.keep) if args.keep else tempfile.TemporaryDirectory() as scratch:
        os.environ["REALSSA_CACHE"] = str(Path(scratch, "cache").absolute())
        print(f"{'':28}{args.count:>9,} mixtures {10 * args.count:>9,} mixtures")
        for name, step in STEPS.items():
            if not name.startswith(tuple(args.only.split(","))) or ("{corpora}" in step and not corpora):
                continue
            figures = ""
            for count in (args.count, 10 * args.count):
                (folder := Path(scratch, str(count))).mkdir(parents=True, exist_ok=True)
                sizes = {"count": count, "quarter": count // 4, "steps": count // 40, "seconds": count / args.count}
                figures += "{:9.1f} s {:4.0f} MB".format(
                    *measured(step.format(corpora=shlex.join(corpora), **sizes), folder)
                )
            if not name.startswith("_"):
                print(f"{name:28}{figures}", flush=True)


if __name__ == "__main__":
    main()
