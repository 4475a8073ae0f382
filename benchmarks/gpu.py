"""Every GPU path, through the real commands, in one table. It needs no network and no data, and stops within 8 minutes.

    python benchmarks/gpu.py [--only train,bench] [--asr FOLDER] [--data DIR --peer SCRIPT] [--keep DIR]

It exits with 1 if a result is wrong or a speed-up was dropped. A speed below its goal is only reported.
WER needs --asr, a Whisper folder, and NISQA its file in REALSSA_WEIGHTS. --data and --peer are for engines.py.
`--device cpu --toy` tries this script's own logic.
"""

import argparse
import contextlib
import importlib.util
import multiprocessing
import os
import shlex
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import psutil
import soundfile
import torch
from rich.console import Console
from rich.table import Table
from rich.text import Text
from steps import PLAIN, timed_step

import realssa
from realssa import cli, models
from realssa.storage.weights import local_weights
from realssa.training.runs import read_run
from realssa.training.state import Progress

PAPERS_TEST_ITEMS = 9169


class Row(NamedTuple):
    check: str
    found: str
    goal: str = ""
    verdict: str = "ok"


def right(check: str, found: str, goal: str, holds: bool) -> Row:
    return Row(check, found, goal, "ok" if holds else "FAILED")


def quick(check: str, found: str, goal: str, holds: bool) -> Row:
    return Row(check, found, goal, "ok" if holds else "slow")


def command(line: str) -> float:
    """Run `realssa LINE` as its script does, and give the seconds that it took."""
    sys.argv, start = ["realssa", *shlex.split(line)], time.perf_counter()
    print(shlex.join(sys.argv), flush=True)
    try:
        cli.main()
    except SystemExit as end:
        if end.code:
            raise RuntimeError(end.code) from None
    return time.perf_counter() - start


def prepare(options: Any) -> Iterator[Row]:
    """Demo mixtures, and random weights, which cost what trained ones do."""
    sizes, shorter = ((12, 2), "--set target.length_s=0.8:0.8 --jobs 1") if options.toy else ((1000, 12), "")
    seconds = command(f"generate --count {sizes[0]} {shorter} --out data")
    command(f"generate --count {sizes[1]} {shorter} --no-split --seed 1 --out few")
    if not options.toy:
        command("generate --count 400 --no-split --seed 2 --out many")
    models.save(models.create(options.model), "model.safetensors")
    yield Row("generate", f"{sizes[0]} mixtures in {seconds:.0f} s")


def speedups_row(check: str, used: list[str], expected: set[str], options: Any) -> Row:
    if options.device == "cpu":
        return Row(check, "they need a GPU", verdict="not run")
    return right(check, ", ".join(used) or "none", ", ".join(sorted(expected)), expected <= set(used))


def ways(options: Any, crops: int, speedup: str) -> list[dict[str, Any]]:
    """The settings of plain float32, and those with the speed-ups."""
    size = {"batch_size": 2, "crop_s": 0.4, "loaders": 0} if options.toy else {"batch_size": crops}
    return [size | PLAIN, size | ({} if options.device == "cpu" else {"speedup": speedup})]


def trained(options: Any, settings: dict[str, Any], out: str) -> Progress:
    line = f"train --model {options.model} --lip-encoder small --data data --device {options.device} --out {out}"
    typed = " ".join(f"--set {key}={value}" for key, value in settings.items())
    command(f"{line} --budget {2 if options.toy else 100}steps {typed}")
    return read_run(Path(out)).progress


def train(options: Any) -> Iterator[Row]:
    """Compiled, as a long run is by default."""
    both = ways(options, 32, "compiled")
    plain, fast = map(partial(trained, options), both, ("plain", "fast"))
    gap_db = abs(fast.best_loss - plain.best_loss)
    yield speedups_row("train: speed-ups", fast.speedups, {"kernels", "bf16", "compiled", "graphs"}, options)
    yield right("train: validation against plain", f"{gap_db:.3f} dB", "0.1 dB", gap_db <= 0.1)
    plain_ms, fast_ms = (timed_step(options.model, Path("data"), options.device, way).ms for way in both)
    ratio, rate = plain_ms / fast_ms, 1000 * both[1]["batch_size"] / fast_ms
    yield quick(
        "train: against plain float32", f"{ratio:.1f}×: {fast_ms:.1f} against {plain_ms:.1f} ms", "4×", ratio >= 4
    )
    yield quick("train: crops a second", f"{rate:.0f}, after {fast.setup_seconds:.0f} s", "1000", rate >= 1000)


def step(name: str, options: Any) -> Iterator[Row]:
    plain, fast = (timed_step(name, Path("data"), options.device, way) for way in ways(options, 4, "graphs"))
    row = speedups_row(f"steps: {name}", fast.speedups, {"kernels", "bf16", "graphs"}, options)
    ratio = plain.ms / fast.ms
    found = f"{ratio:.1f}×: {fast.ms:.1f} against {plain.ms:.1f} ms"
    yield quick(row.check, found, "2×", ratio >= 2) if row.verdict == "ok" else row


def profile(options: Any) -> Iterator[Row]:
    brief = "--quick --seconds 0.4" if options.toy else ""
    command(f"profile --model {options.model} --device {options.device} {brief} --out profile.csv")
    found = pd.read_csv("profile.csv").fillna({"speedups": "no speed-up"}).iloc[-1]
    yield quick("profile: latency", f"{found.latency_ms:.1f} ms, with {found.speedups}", "5 ms", found.latency_ms <= 5)


def bench(options: Any) -> Iterator[Row]:
    wanted = {"si_snri": True, "sdri": True, "pesq": importlib.util.find_spec("pesq"), "dnsmos_ovrl": not options.toy}
    wanted |= {"nisqa": local_weights("nisqa.tar") and not options.toy, "wer": options.asr}
    metrics = [name for name in wanted if wanted[name]]
    line = f"bench --checkpoint model.safetensors --metrics {','.join(metrics)}"
    line += f" --asr {shlex.quote(str(options.asr))}" if options.asr else ""
    line += " --jobs 1" if options.toy else ""
    for device, out in (("cpu", "on-cpu"), (options.device, "on-device")):
        command(f"{line} --data few --ablations none --device {device} --out {out}")
    on_cpu, on_device = (realssa.read_results(out).groupby("row")[metrics].mean() for out in ("on-cpu", "on-device"))
    gaps = (on_cpu - on_device).abs().drop(index="clean-target").max().drop("wer", errors="ignore")
    yield right("bench: scores against the CPU", f"{gaps.max():.4f} ({gaps.idxmax()})", "0.02", gaps.max() <= 0.02)
    if not options.toy:
        seconds = command(f"{line} --data many --device {options.device} --out timed")
        minutes = seconds / len(realssa.load("many")) * PAPERS_TEST_ITEMS / 60
        found = f"{minutes:.1f} min, scaled from 400 items; {', '.join(metrics)}"
        yield quick("bench: the paper's test split", found, "10 min", minutes <= 10)


def difference_db(found: np.ndarray, expected: np.ndarray) -> float:
    return float(10 * np.log10(np.square(found - expected).sum() / np.square(expected).sum() + 1e-12))


def extract(options: Any) -> Iterator[Row]:
    example = realssa.load("few")[0]
    soundfile.write("mixture.wav", example.mixture, 16_000)
    np.save("mouth.npy", example.mouth)
    for device, out in (("cpu", "cpu.wav"), (options.device, "device.wav")):
        command(f"extract mixture.wav --mouth mouth.npy --checkpoint model.safetensors --device {device} --out {out}")
    error_db = difference_db(soundfile.read("device.wav")[0], soundfile.read("cpu.wav")[0])
    yield right("extract: against the CPU", f"{error_db:.0f} dB", "-40 dB", error_db <= -40)


@torch.no_grad()
def stream(options: Any) -> Iterator[Row]:
    example, model = realssa.load("few")[0], models.load("model.safetensors")
    whole = model(torch.tensor(example.mixture)[None], torch.tensor(example.mouth)[None])[0].numpy()
    live, start = realssa.Stream(model.to(options.device)), time.perf_counter()
    pieces = [*map(live.push, example.mixture.reshape(-1, 640), example.mouth[:, None]), live.flush()]
    factor, error_db = (time.perf_counter() - start) * 16_000 / len(whole), difference_db(np.concatenate(pieces), whole)
    found = f"{error_db:.0f} dB, at a real-time factor of {factor:.2f}"
    yield right("stream: against the whole clip", found, "-40 dB", error_db <= -40)


def gpurir(options: Any) -> Iterator[Row]:
    if options.device == "cpu" or not importlib.util.find_spec("gpuRIR"):
        yield Row("gpurir", "it needs a GPU and the gpuRIR package", verdict="not run")
        return
    seconds = command("generate --engine gpurir --count 200 --out rooms")
    command("verify rooms")
    yield Row("gpurir: generate and verify", f"200 mixtures in {seconds:.0f} s")
    if not (options.data and options.peer):
        yield Row("gpurir: engines.py", "it needs --data and --peer", verdict="not run")
        return
    script = [sys.executable, Path(__file__).with_name("engines.py"), "--data", options.data, "--peer", options.peer]
    done = subprocess.run([*script, "--count", "1000"], stdout=subprocess.PIPE, text=True)
    yield right("gpurir: engines.py", done.stdout.strip(), "agrees; 4×", not done.returncode)


Check = Callable[[Any], Iterator[Row]]


def checks(options: Any) -> dict[str, Check]:
    """The most telling first, since time may run out."""
    found = {check.__name__: check for check in (prepare, train, bench, extract, stream, profile, gpurir)}
    others = sorted(set(models.names()) - {options.model}, key=lambda name: (name.endswith("-offline"), name))
    found |= {f"steps: {name}": partial(step, name) for name in ([options.model] if options.toy else others)}
    return {name: check for name, check in found.items() if name.startswith(("prepare", *options.only.split(",")))}


def _report(name: str, check: Check, options: Any, folder: Path, rows: Any) -> None:
    os.chdir(folder)
    with Path("log.txt").open("a") as log:
        for stream_number in (1, 2):
            os.dup2(log.fileno(), stream_number)
    try:
        for row in check(options):
            rows.put(tuple(row))
    except Exception as error:
        traceback.print_exc()
        rows.put((name, repr(error), "", "FAILED"))


def in_own_process(name: str, check: Check, options: Any, folder: Path, left_s: float) -> list[Row]:
    """A fault on the GPU can spoil its whole process. Forking is safe, as this process never touches the GPU."""
    if left_s <= 0:
        return [Row(name, "out of time; use --only", verdict="not run")]
    context = multiprocessing.get_context("fork")
    queue, rows = context.SimpleQueue(), []
    process = context.Process(target=_report, args=(name, check, options, folder, queue))
    process.start()
    process.join(left_s)
    while not queue.empty():
        rows.append(Row(*queue.get()))
    if process.is_alive():
        for each in (*psutil.Process(process.pid).children(recursive=True), process):
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()
        return [*rows, Row(name, "out of time; use --only", verdict="not run")]
    return [*rows, Row(name, f"ended with {process.exitcode}", verdict="FAILED")] if process.exitcode else rows


def main() -> int:
    def absolute(path: str) -> Path:
        return Path(path).absolute()

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="falcon")
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--only", default="", help="of train, bench, extract, stream, profile, gpurir and steps")
    parser.add_argument("--minutes", type=float, default=7.75, help="checks that have not ended by then are left out")
    parser.add_argument("--toy", action="store_true", help="the smallest sizes")
    for name in ("asr", "data", "peer"):
        parser.add_argument(f"--{name}", type=absolute)
    parser.add_argument("--keep", type=absolute, help="work in this folder, and leave the files and log.txt there")
    options, start = parser.parse_args(), time.monotonic()
    if options.device != "cpu" and not torch.cuda.device_count():
        parser.error("PyTorch sees no GPU. Install its CUDA build, or try the logic with --device cpu --toy.")
    os.environ["HF_HUB_OFFLINE"] = "1"
    rows = []
    with contextlib.nullcontext(options.keep) if options.keep else tempfile.TemporaryDirectory() as folder:
        Path(folder).mkdir(parents=True, exist_ok=True)
        for name, check in checks(options).items():
            print(f"{time.monotonic() - start:4.0f} s  {name}", file=sys.stderr, flush=True)
            rows += in_own_process(name, check, options, Path(folder), start + 60 * options.minutes - time.monotonic())
        if failed := any(row.verdict == "FAILED" for row in rows):
            print(Path(folder, "log.txt").read_text()[-6000:], file=sys.stderr)
    table = Table("Check", "Found", "Goal", "")
    for row in rows:
        table.add_row(*map(Text, row))
    Console(width=140).print(table)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
