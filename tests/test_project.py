"""The tree as a whole: the direction of imports, and the commands and links in the docs."""

import ast
import re
import shlex

import pytest
import typer.main

from realssa.cli import app
from tests.conftest import ROOT

LAYERS = ["errors", "units", "storage", "media", "acoustics", "corpora", "simulation", "datasets", "generation"]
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


def test_ci_runs_the_readmes_test_command():
    (command,) = [
        line for line in (ROOT / "README.md").read_text("utf-8").splitlines() if "pytest" in line and "&&" in line
    ]
    assert command in (ROOT / ".ci" / "run").read_text().replace("install -q", "install")
