"""`realssa inspect`."""

import re

import matplotlib.image
import numpy as np
import pytest
import soundfile

from realssa.cli.inspect import inspect
from realssa.datasets import load
from realssa.errors import RealssaError
from realssa.report.dataset_page import write_dataset_page
from realssa.report.inspection import write_item
from tests.benchmark.toy_sets import ToySet


def test_the_summary_counts_what_is_in_the_set(cli, demo_set):
    output = cli("inspect", demo_set)
    lengths = [len(example.mixture) / 16_000 for example in load(demo_set)]
    assert re.search(rf"^all +{len(lengths)} +{sum(lengths) / 3600:.2f} ", output, re.MULTILINE)
    assert re.search(rf"Length \(s\) +{min(lengths):.2f} .* {max(lengths):.2f}", output)
    assert "Demo data" in output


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
    written = write_item(ToySet(1, name="..", prefix="/../../$x_$"), 0, tmp_path / "out")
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
