"""`realssa inspect`."""

import re
import warnings

import matplotlib.image
import numpy as np
import pytest
import soundfile

from realssa.cli.inspect import inspect
from realssa.datasets import load
from realssa.errors import RealssaError
from realssa.report import charts
from realssa.report.dataset_page import write_dataset_page
from realssa.report.inspection import write_item
from tests.benchmark.toy_sets import ToySet


def test_the_summary_counts_what_is_in_the_set(demo_set, capsys):
    inspect(demo_set)
    output = capsys.readouterr().out
    lengths = [len(example.mixture) / 16_000 for example in load(demo_set)]
    assert re.search(rf"^all +{len(lengths)} +{sum(lengths) / 3600:.2f} ", output, re.MULTILINE)
    assert re.search(rf"Length \(s\) +{min(lengths):.2f} .* {max(lengths):.2f}", output)
    assert "Demo data" in output
    assert not re.search("absent|Speed|Microphones|Occlusion|Resolution|Dropped|Offset", output)


def test_an_items_wavs_sum_to_its_mixture(demo_set, tmp_path):
    example = next(each for each in load(demo_set) if each.recipe.far and len(each.recipe.near) > 1)
    inspect(demo_set, example.id, tmp_path)
    stems = {path.stem: soundfile.read(path)[0] for path in tmp_path.rglob("*.wav")}
    assert {"target", "near-1", "near-2", "far", "noise"} <= set(stems)
    np.testing.assert_array_equal(stems.pop("mixture"), example.mixture)
    np.testing.assert_allclose(sum(stems.values()), example.mixture, atol=3e-4)
    assert matplotlib.image.imread(next(tmp_path.rglob("picture.png"))).std() > 0.1
    with pytest.raises(RealssaError, match=f"no item .* look like {example.id}"):
        inspect(demo_set, example.id.upper() + "x", tmp_path)


def test_an_id_cannot_lead_out_of_the_folder(tmp_path):
    with warnings.catch_warnings(action="error"):  # as of a glyph that the font lacks
        written = write_item(ToySet(1, name="..", prefix="/../../$x_$", text="你好"), 0, tmp_path / "out")
    assert {path.resolve().parent.parent for path in written} == {tmp_path / "out"}


def test_the_page_has_distributions_and_an_item_of_each_scene(demo_set, tmp_path, visit):
    inspect(demo_set, out=tmp_path, html=True)
    page = visit(tmp_path / "set.html")
    assert set(page.locator(".tag").all_text_contents()) == set(load(demo_set).table["scene"])
    assert page.get_by_alt_text("Measured RT60").count() == 1
    assert page.locator(".mouth").count() == page.locator(".room").count() == 6


@pytest.mark.parametrize("asked", [False, True])
def test_restricted_media_are_in_the_page_only_if_asked_for(tmp_path, asked):
    dataset = ToySet(2, redistributable=False, text="a private remark")
    page = write_dataset_page(dataset, [0], tmp_path, asked).read_text("utf-8")
    assert [secret in page for secret in ("data:audio", "data:image/jpeg", "a private remark")] == [asked] * 3


def test_the_further_conditions_are_shown_where_a_set_has_them(cli, tmp_path, capsys, visit):
    settings = {
        "near.overlap": 0.5,
        "target.absent": 0.5,
        "target.speed_m_per_s": 0.75,
        "near.speed_m_per_s": 0.5,
        "video.occlusion": 0.25,
        "video.resolution_px": 32,
        "video.dropped": 0.1,
        "video.offset_ms": 80,
    }
    options = [f"--set={key}={value}" for key, value in settings.items()]
    cli("generate", "--scene", "cafe", "--count", 6, "--no-split", "--mics", 2, "--out", tmp_path / "set", *options)
    table = load(tmp_path / "set").table
    inspect(tmp_path / "set", out=tmp_path, html=True)
    printed = capsys.readouterr().out
    assert f"The target is absent from {table['target_absent'].sum()} of 6 items" in printed
    medians = dict(re.findall(r"^(\w[^(\n]*?)(?: \(.*\))? +\S+ +\S+ +(\S+) +\S+ +\S+$", printed, re.MULTILINE))
    expected = {"Overlap": 0.5, "Speed per near talker": 0.5, "Microphones": 2, "Occlusion": 0.25, "Resolution": 32}
    expected |= {"Dropped frames": 0.1, "Offset of the video": 80}
    assert {label: float(medians[label]) for label in expected} == pytest.approx(expected, abs=0.02)
    page = visit(tmp_path / "set.html")
    assert page.get_by_alt_text("Overlap").count() == 1
    constant = page.locator(".constant span").all_inner_texts()
    assert {"Speed of the target (m/s): 0.75", "Microphones: 2", "Resolution (px): 32"} <= set(constant)
    assert (
        sum("Target: absent" in text for text in page.locator(".facts").all_inner_texts()) == table.target_absent.sum()
    )
    inspect(tmp_path / "set", table["id"][table["target_absent"]].iloc[0], tmp_path / "item")
    stems = {path.stem: soundfile.read(path)[0] for path in (tmp_path / "item").rglob("*.wav")}
    assert "target" not in stems and stems["mixture"].shape[1] == 2


def test_an_outlier_does_not_flatten_a_histogram(monkeypatch):
    values = np.append(np.random.default_rng(0).uniform(0.2, 1.2, 200), [6, 227])
    monkeypatch.setattr(charts, "picture", lambda figure, _: figure.axes[0])
    axes = charts.histogram([values], "RT60")
    heights = [bar.get_height() for bar in axes.patches]
    assert sum(heights) == 200 and max(heights) < 30 and axes.get_xlim()[1] < 1.3
    assert axes.get_xlabel() == "Off the scale: 2 up to 227"
