"""Try an installed wheel as a user would, in an empty folder: python wheel.py TEST_DATA

Every command runs on real video, and every name that the help and the docs offer is used once.
"""

import contextlib
import csv
import io
import os
import re
import subprocess
import sys
from pathlib import Path

SHARED = Path(sys.argv[1])
DOCS = "".join(page.read_text("utf-8") for page in Path(__file__).parent.parent.glob("docs/*.md"))
SIX_METRICS = ("si_snri", "sdri", "pesq", "wer", "dnsmos_ovrl", "nisqa")
os.environ |= {"REALSSA_CACHE": str(Path("cache").absolute()), "REALSSA_WEIGHTS": str(SHARED / "weights")}
os.environ |= {"OMP_NUM_THREADS": "1", "PYTHONWARNINGS": "error::DeprecationWarning:realssa"}


def command(line):
    """Through the installed script, in a process of its own."""
    print(f"realssa {line}", flush=True)
    done = subprocess.run([Path(sys.executable).with_name("realssa"), *line.split()], capture_output=True, text=True)
    if done.returncode or "Traceback" in done.stderr:
        sys.exit(done.stdout + done.stderr)
    return done.stdout


def quickly(line):
    """In this process, which saves the imports."""
    from realssa.cli import app

    print(f"realssa {line}", flush=True)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        assert not app(line.split(), standalone_mode=False)


def offered(option):
    """The plain names that the docs' commands give to an option."""
    return set(re.findall(rf"{option} ([a-z0-9][a-z0-9_-]*)(?=[ `\n])", DOCS))


def real_video():
    data = SHARED / "data"
    corpora = f"--target {data}/grid --speech {data}/LibriSpeech --noise {data}/noise --events {data}/events"
    command(f"generate --scene cafe --count 24 --jobs 1 {corpora}")
    command("verify realssa-data --jobs 1")
    command("bench --model falcon --lip-encoder small --budget 1steps --set batch_size=2 --asr openai/whisper-tiny "
            "--ablations blank --jobs 1 --out runs")  # fmt: skip
    with Path("runs/leaderboard.csv").open(encoding="utf-8-sig") as board:
        (row,) = (row for row in csv.DictReader(board) if row["model"] == "falcon")
    assert all(row[metric] for metric in SIX_METRICS), row
    (checkpoint,) = Path("runs").rglob("model.safetensors")
    for name in ("mirrored.mp4", "joined.ts"):
        command(f"extract {SHARED}/awkward/{name} --checkpoint {checkpoint} --out voice.mp4")
    quickly("leaderboard runs --html --latex")
    quickly("inspect realssa-data --html")


def every_name():
    from realssa import models
    from realssa.datasets.exports.job import FORMATS
    from realssa.storage.folders import bundled

    for name in re.findall(r"^  (\w+) ", command("--help").partition("Commands:")[2], re.MULTILINE):
        quickly(f"{name} --help")
    demo = "--target demo --speech demo --noise demo --events demo --music demo --count 3 --jobs 1"
    for name in {path.stem for path in bundled("scenes").iterdir()} | {"meeting", "cafe", "mall", "street"}:
        quickly(f"generate --scene {name} {demo} --out scene-{name}")
    for name in offered("--protocol") | {"realssa", "hard", "open", "wild"}:
        quickly(f"generate --protocol {name} {demo} --out protocol-{name}")
    assert len(list((bundled("eval") / "experiments").glob("*.toml"))) > 10
    for name in FORMATS:
        quickly(f"export scene-2mix --format {name} --jobs 1 --out export-{name}")
    for name in models.names():
        models.create(name, lip_encoder="small")
    for name in offered("--lip-encoder"):
        models.lip_encoder(name)
    assert offered("--model") - {"all", "mixture", "dp-lipcoder"} <= set(models.names())


real_video()
every_name()
