"""The tree as a whole: the direction of imports, and the commands and links in the docs."""

import ast
import re
import runpy
import shlex
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import typer.main
from typer.testing import CliRunner

import realssa
from realssa.cli import app
from realssa.generation import GenerationRequest, generate
from realssa.media.audio import write_audio
from tests.conftest import ROOT

LAYERS = ["storage", "media", "acoustics", "corpora", "simulation", "datasets", "generation"]
LAYERS += ["metrics", "models", "training", "extraction", "benchmark", "report", "cli"]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("eval/*.md"), *ROOT.glob("manifests/*.md")]


def test_a_package_imports_only_from_those_above_it():
    for path in ROOT.glob("realssa/*/**/*.py"):
        own = LAYERS.index(path.relative_to(ROOT).parts[1])
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for name in (f"{getattr(node, 'module', '')}.{alias.name}".strip(".") for alias in node.names):
                    package, layer, *_ = [*name.split("."), ""]
                    assert package != "realssa" or layer not in LAYERS[own + 1 :], f"{path} imports {name}"


def test_no_two_public_classes_share_a_name():
    sources = (path.read_text("utf-8") for path in ROOT.glob("realssa/**/*.py"))
    names = Counter(name for source in sources for name in re.findall(r"^class ([A-Z]\w+)", source, re.MULTILINE))
    assert not [name for name, count in names.items() if count > 1]


def test_the_python_reference_is_current_and_every_name_has_an_example():
    script = runpy.run_path(str(ROOT / "scripts" / "api_reference.py"))
    assert script["PAGE"].read_text("utf-8") == script["page"](), "run python scripts/api_reference.py"
    assert all(">>> " in script["entry"](name) for names in script["SECTIONS"].values() for name in names)
    assert {f"realssa.{name}" for name in realssa.__all__} <= {
        n for names in script["SECTIONS"].values() for n in names
    }


QUIET_LIBRARY = """
import ctypes, gc, os, sys, warnings
import av, cv2, numba, numpy, pandas, pyarrow, scipy.signal, torch  # what they do on import is not ours

def state():
    filters = [each for each in warnings.filters if each[0] == "ignore" and each[2] in (Warning, UserWarning)]
    return dict(os.environ), filters, gc.get_threshold(), gc.get_freeze_count(), list(sys.path), torch.get_num_threads()

before, ctypes.CDLL.mallopt = state(), None
import realssa
example = realssa.load(sys.argv[1], "test")[0]
example.far, realssa.Crops(sys.argv[1])[0]
model = realssa.models.create("tiny")
realssa.Stream(model).push(example.mixture, example.mouth)
realssa.models.accelerate(model)(torch.tensor(example.mixture)[None], torch.tensor(example.mouth)[None])
realssa.score(example.mixture, example.target, metrics="sdr,stoi")
assert state() == before, [(old, new) for old, new in zip(before, state()) if old != new]
"""


def test_the_library_leaves_its_callers_process_alone(demo_set):
    done = subprocess.run([sys.executable, "-c", QUIET_LIBRARY, demo_set], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def commands(page):
    """The arguments of each `realssa` command in a page's `sh` blocks."""
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("realssa ")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_pages_commands_parse_and_its_links_lead_somewhere(page):
    for name, *arguments in commands(page):
        typer.main.get_command(app).commands[name].make_context(name, arguments)
    for link in re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text("utf-8")):
        assert (page.parent / link).exists(), link


@pytest.fixture
def named_files(tmp_path, shared, monkeypatch):
    """A working folder with the files that the docs' commands name."""
    monkeypatch.chdir(tmp_path)
    generate(GenerationRequest(Path("realssa-data"), count=6, overrides={"target.length_s": [0.8, 1.2]}))
    Path("my-set").symlink_to("realssa-data")
    example = realssa.load("realssa-data", "test")[0]
    for folder in ("my-system", "noisy", "enhanced-recordings", "clean"):
        write_audio(Path(folder, f"{example.id}.wav"), example.target if folder == "clean" else example.mixture)
    Path("text.csv").write_text(f"id,text\n{example.id},{example.text}")
    write_audio(Path("mixture.wav"), example.mixture)
    np.savez("mouth.npz", data=example.mouth)
    Path("talk.mp4").symlink_to(min((shared / "data" / "grid" / "s1").glob("*.mp4")))
    realssa.models.save(realssa.models.create("falcon", lip_encoder="small"), Path("model.safetensors"))
    blocks = (re.findall(r"```python\n(# mine.py.*?)```", page.read_text("utf-8"), re.DOTALL) for page in PAGES)
    Path("mine.py").write_text("\n".join(block for found in blocks for block in found))
    monkeypatch.delitem(sys.modules, "mine", raising=False)


def shortened(arguments):
    """Training stops after a step, sets are small, and scoring skips Whisper."""
    less = {"--budget": "1steps", "--count": "12", "--columns": "si_snri,parameters"}
    short = [less.get(before, word) for before, word in zip(["", *arguments], arguments, strict=False)]
    if arguments[0] in ("train", "bench"):
        short += ["--set", "crop_s=0.4", "--set", "batch_size=2"] + ["--budget", "1steps"] * ("--budget" not in short)
    if arguments[0] in ("score", "bench") and "--metrics" not in arguments:
        short += ["--metrics", "si_snri"]
    if arguments[0] in ("generate", "verify", "score", "bench", "export"):
        short += ["--jobs", "1"]
    return short


def test_the_docs_commands_run(named_files):
    """All but those that need a download or a full corpus."""
    outside = re.compile(r"download|released|/data|GRID|grid-s1|av-hubert|lip_weights|talk.mp4 --out")
    pages = [page for page in PAGES if page.parent.name == "docs"]
    runnable = [each for page in pages for each in commands(page) if not outside.search(" ".join(each))]
    assert len(runnable) > 20
    for arguments in runnable:
        result = CliRunner().invoke(app, shortened(arguments), catch_exceptions=False)
        assert result.exit_code == 0, (arguments, result.output)


def test_ci_runs_the_readmes_test_command():
    (command,) = [
        line for line in (ROOT / "README.md").read_text("utf-8").splitlines() if "pytest" in line and "&&" in line
    ]
    assert command in (ROOT / ".ci" / "run").read_text().replace("install -q", "install")
