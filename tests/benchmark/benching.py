"""Running `realssa bench` in this process, on short clips."""

import shlex
import sys
import textwrap
from pathlib import Path

import pytest
from typer.testing import CliRunner

from realssa.benchmark.results import find_results
from realssa.cli import app

USERS = "tests.benchmark.own_models"
SHORT = ["--set", "target.length_s=[0.8,1.0]", "--jobs", 1]
QUICK = "--budget 1steps --set crop_s=0.4 --set batch_size=2 --set loaders=0"


def run(*arguments, fails=False):
    """A text argument is split as a shell would."""
    words = [word for each in arguments for word in (shlex.split(each) if isinstance(each, str) else [str(each)])]
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    assert bool(result.exit_code) == fails, result.output
    return result.output


def bench(*arguments):
    typed = " ".join(map(str, arguments))
    defaults = {"--metrics": "si_snri", "--ablations": "none", "--jobs": 1, "--out": "runs"}
    return run("bench", *arguments, *(f"{key} {value}" for key, value in defaults.items() if key not in typed))


def results(folder="runs", kind="model"):
    return [each for each in find_results([Path(folder)]) if each.record.run.kind == kind]


def current(folder="runs"):
    (only,) = [each for each in results(folder) if not each.superseded]
    return only


def write_module(name, source):
    """As a user's edit between two commands, each of which imports afresh."""
    Path(f"{name}.py").write_text(textwrap.dedent(source))
    for module in [each for each in sys.modules if each.startswith("my_")]:
        del sys.modules[module]


@pytest.fixture(scope="session")
def sets(tmp_path_factory):
    """`small` has three splits. `everything` is one test split from all clips, and `one` has a single item."""
    folder = tmp_path_factory.getbasetemp() / "bench-sets"
    if not folder.exists():
        run("generate --count 80 --out", folder / "small", *SHORT)
        run("generate --count 10 --no-split --seed 1 --out", folder / "everything", *SHORT)
        run("generate --count 1 --no-split --out", folder / "one", *SHORT)
    return folder


@pytest.fixture
def here(sets, tmp_path, monkeypatch):
    """A working folder that holds the sets. The leaderboard's files, which have their own tests, are not made."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("realssa.report.publish", lambda *_: ["none"])
    for each in sets.iterdir():
        Path(each.name).symlink_to(each)
    return tmp_path
