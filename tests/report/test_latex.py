"""`--latex`, through a real TeX engine."""

import re
import subprocess

import numpy as np
import pytest

from realssa.metrics import Metric
from realssa.report.latex import escaped
from tests.report.boards import AT, HOSTILE, add, failing, published, trained
from tests.report.conftest import program

DOCUMENT = r"\documentclass{article}\usepackage{booktabs}\begin{document}%s\end{document}"


@pytest.fixture
def compile_tex(tmp_path):
    """Compile a document's body with pdfLaTeX, and give the log."""
    engine = program("pdflatex")

    def run(body):
        (tmp_path / "paper.tex").write_text(DOCUMENT % body, "ascii")
        command = [engine, "-no-shell-escape", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
        assert done.returncode == 0, done.stdout[-2000:]
        log = (tmp_path / "paper.log").read_text("latin-1")
        assert "Missing character" not in log
        return log

    return run


def lines(folder):
    """Model → its cells, in the first table."""
    text = (folder / "leaderboard.tex").read_text("ascii")
    body = text.partition("\\midrule\n")[2].partition("\\bottomrule")[0]
    rows = [line.removesuffix(r" \\").split(" & ") for line in body.splitlines()]
    return {name: cells for name, *cells in rows}


def test_bold_needs_the_paired_test_and_follows_the_metrics_direction(tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.3, 24)
    words = {"wer_words": 10}
    add(tmp_path, "oracle", {"si_snri": 40, "pesq": 4.5}, kind="reference")
    add(
        tmp_path, "a", {"si_snri": AT - 12, "pesq": 2 + noise - noise.mean(), "wer": 0}, items=words | {"wer_errors": 3}
    )
    add(tmp_path, "b", {"si_snri": AT - 13, "pesq": 1.99, "wer": 0}, items=words | {"wer_errors": 1})
    add(tmp_path, "leaky", {"si_snri": 30, "pesq": 4}, record={"seen_clips": 1})
    published(tmp_path, latex=True, columns="wer,pesq,si_snri")
    assert lines(tmp_path) == {
        "oracle": ["", "4.50", "40.00"],
        "a": ["30.0", "2.00", r"\textbf{\boldmath $-$0.50}"],
        "b": [r"\textbf{10.0}", "1.99", "$-$1.50"],
        r"leaky$^{\dagger}$": ["", "4.00", "30.00"],
    }


def test_seeds_give_a_deviation_and_a_lone_row_is_not_bold(tmp_path):
    for seed in range(3):
        add(tmp_path, "m", 4 + seed, **trained(seed=seed, series="s"))
    published(tmp_path, latex=True, columns="si_snri")
    assert lines(tmp_path) == {"m": [r"5.00 $\pm$ 1.00"]}


def test_tables_with_every_mark_and_users_text_compile(tmp_path, compile_tex):
    described = {"my_metric": Metric(label="my_metric", higher_is_better=False)}
    for at, name in enumerate([HOSTILE, "[1cm]", "*", r"\end{tabular}\input{missing}", "a\n\nb", "Модель 🙂 ǖ ½"]):
        for seed, test in enumerate(["a_b & c", HOSTILE]):
            run = trained(f"50%_{at % 2}", seed, name, still_improving=True, code={"realssa.units": "0"})
            more = {"items": failing(at == AT), "record": {"seen_clips": at == 2}, "described": described}
            add(tmp_path, name, {"si_snri": AT - at, "my_metric": at}, test=test, **more, **run)
    published(tmp_path, latex=True)
    text = (tmp_path / "leaderboard.tex").read_text("ascii")
    assert text.count(r"\toprule") == 3 and r"\multicolumn{1}{c}{a\_b \& c}" in text
    compile_tex(r"\input{leaderboard.tex}")


def test_many_rows_fit_their_pages(tmp_path, compile_tex):
    for at in range(50):
        add(tmp_path, f"model {at}", {"si_snri": -at, "sdri": -at, "pesq": 2, "dnsmos_ovrl": 3, "nisqa": 3}, steps=9)
    published(tmp_path, latex=True)
    log = compile_tex(r"\input{leaderboard.tex}")
    assert "Float too large" not in log and "Overfull" not in log
    assert len(re.findall("^model ", (tmp_path / "leaderboard.tex").read_text("ascii"), re.MULTILINE)) == 50


def test_any_character_compiles(compile_tex):
    codes = [*range(0x2800), *range(0x2800, 0x110000, 211), *range(0xFB00, 0x10000)]
    compile_tex("\n\n".join(escaped("".join(map(chr, codes[at : at + 40]))) for at in range(0, len(codes), 40)))


def test_tex_sets_the_very_characters_that_were_given(compile_tex):
    text = "a--b''c!`d#%&[x]*"
    log = compile_tex(
        rf"\showboxbreadth=99\showboxdepth=9\tracingonline=0\setbox0\hbox{{{escaped(text)}}}\tracingoutput=1\box0"
    )
    typeset = "".join(re.findall(r"\\OT1/cmr/m/n/10 (\S+)", log))
    assert typeset.replace("^^R", "`").removesuffix("1") == text
