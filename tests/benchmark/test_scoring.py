"""Scoring a model's output: nothing vanishes, nothing stale is reused, and real recordings need no reference."""

import numpy as np
import pandas as pd
import pytest
import soundfile

from realssa.benchmark.scoring import score_dataset, select_for
from realssa.datasets import Example, load
from realssa.errors import RealssaError
from realssa.metrics import Selection, choose_metrics, pesq
from tests.benchmark.toy_sets import ToyExample, ToySet, improving


def test_every_item_keeps_its_row_and_a_failure_its_reason():
    def separate(example):
        if example.index == 1:
            raise RuntimeError("shapes\ndiffer")
        outputs = {2: example.target * np.nan, 3: example.target * 0, 4: np.ones((2, 9)), 5: None}
        return outputs.get(example.index, improving(lambda _: 7)(example)[None])

    items = score_dataset(ToySet(7), separate, choose_metrics("si_snri")).items
    assert items["si_snri"].tolist() == pytest.approx([7, *[np.nan] * 5, 7], abs=1e-3, nan_ok=True)
    assert items["failure"].tolist() == [
        "",
        "the model raised RuntimeError: shapes differ",
        "the estimate holds NaN or infinity",
        "the estimate is silent",
        "the estimate has the shape (2, 9), not one channel",
        "",
        "",
    ]


def test_a_damaged_item_is_noted_and_not_held_against_the_model(monkeypatch):
    intact = ToyExample.read_stem

    def read_stem(example, name):
        if example.index == 1:
            raise RealssaError("shard 7 is damaged")
        return intact(example, name) * (example.index != 2 or name != "target")

    monkeypatch.setattr(ToyExample, "read_stem", read_stem)
    items = score_dataset(ToySet(3), lambda example: example.target, choose_metrics("si_snri")).items
    assert items["notes"][:2].tolist() == ["", "not scored: shard 7 is damaged"]
    assert items["notes"][2] == "the reference is silent, so the target counts as absent"
    assert (items["failure"] == "").all()


def test_a_models_level_and_sign_do_not_matter_but_a_files_do():
    def snri(gain, level):
        return score_dataset(ToySet(1), lambda each: gain * each.target, choose_metrics("snri"), level).items["snri"][0]

    assert snri(-40, True) == snri(0.5, True) == pytest.approx(100, abs=0.01)
    assert snri(0.5, False) == pytest.approx(6.0206, abs=1e-3)


def test_an_interrupted_run_resumes_and_nothing_stale_is_reused(monkeypatch, tmp_path):
    monkeypatch.setenv("REALSSA_CACHE", str(tmp_path))
    calls, stop_at = [], [3]

    def measure(trial):
        if len(calls) in stop_at:
            raise KeyboardInterrupt
        calls.append(1)
        return {"pesq": float(trial.estimate.std())}

    def measured(decibels):
        calls.clear()
        items = score_dataset(ToySet(5), improving(decibels), choose_metrics("pesq")).items
        return len(calls), items["pesq"].tolist()

    monkeypatch.setattr(pesq, "measure_wide", measure)
    with pytest.raises(KeyboardInterrupt):
        measured(lambda index: index)
    stop_at.clear()
    count, values = measured(lambda index: index)
    assert count == 2
    assert measured(lambda index: index) == (0, values)
    assert measured(lambda index: index + (index == 4))[0] == 1
    min((tmp_path / "scores").rglob("*.json"), key=lambda path: path.stat().st_mtime_ns).write_text("{")
    assert measured(lambda index: index) == (1, values)
    monkeypatch.setattr(pesq, "prepare", lambda: "pesq 99")
    assert measured(lambda index: index) == (5, values)


def test_a_generated_set_scores_its_mixture_at_zero_and_its_near_talker_as_wrong(demo_set):
    dataset = load(demo_set, "test")
    metrics = select_for(dataset, "sdri")
    unchanged = score_dataset(dataset, lambda example: example.mixture, metrics).items
    assert unchanged["id"].tolist() == dataset.table["id"].tolist()
    assert unchanged[["si_snri", "sdri"]].abs().max().max() < 1e-3
    assert unchanged["sir_db"].tolist() == [min(each) for each in dataset.table["near_sir_db"]]
    assert score_dataset(dataset, lambda example: example.near[-1], metrics).items["wrong_speaker"].eq(1).all()


class Recordings(ToySet):
    """Two sentences of one recording, listed in the wrong order, and a third as enrolment audio."""

    has_reference = has_near = False

    def __init__(self, folder):
        super().__init__(2)
        paths = sorted(folder.glob("*.flac"))
        self.clips = [soundfile.read(path, dtype="float32")[0] for path in paths]
        lengths = [len(self.clips[1]), len(self.clips[0])]
        self.table = pd.DataFrame({"id": ["second", "first"], "target_speaker": "reader", "samples": lengths})
        texts = dict(line.split(maxsplit=1) for line in next(folder.glob("*.txt")).read_text().splitlines())
        self.text = f"{texts[paths[0].stem]} {texts[paths[1].stem]}"

    def example(self, index):
        example = Example()
        example.id, example.text, example.recording = self.table["id"][index], self.text, ("talk", 2 - index)
        example.mixture, example.enrolment = self.clips[1 - index], self.clips[2]
        return example


def test_real_recordings_are_scored_without_a_reference(shared):
    dataset = Recordings(shared / "data" / "LibriSpeech" / "test-other" / "1998" / "15444")
    metrics = select_for(dataset, asr="openai/whisper-tiny")
    assert set(metrics.families) == {"dnsmos", "nisqa", "wer", "similarity"}
    with pytest.raises(RealssaError, match="clean references"):
        select_for(dataset, "si_snri")

    items = score_dataset(dataset, lambda example: example.mixture, metrics).items.set_index("id")
    assert items["wer_words"].sum() == pytest.approx(len(dataset.text.split()), abs=2)  # the transcript counts once
    assert items["wer"]["first"] < 0.35
    assert items["similarity"].min() > 0.75
    assert items[["dnsmos_ovrl", "nisqa"]].min().min() > 2

    muted = score_dataset(dataset, lambda example: example.mixture * (example.id == "first"), metrics).items
    assert muted["wer_errors"].sum() > items["wer_errors"].sum() + 5


def test_an_item_past_the_limit_is_noted_before_the_model_runs():
    dataset, heard = ToySet(3), []
    dataset.table.loc[1, "samples"] = 21 * 60 * 16_000
    scores = score_dataset(dataset, lambda each: heard.append(each.index) or each.mixture, select_for(dataset, "snr"))
    assert heard == [0, 2] and scores.items["notes"].str.contains("over 20 minutes").tolist() == [False, True, False]


def test_a_part_past_the_limit_still_belongs_to_its_recording(monkeypatch):
    monkeypatch.setattr(ToyExample, "recording", ("talk", 1))
    dataset = ToySet(2, has_reference=False)
    dataset.table.loc[1, "samples"] = 21 * 60 * 16_000
    scores = score_dataset(dataset, lambda each: each.mixture, Selection({"snr": "1"}))
    assert scores.items["recording"].tolist() == ["talk", "talk"]
