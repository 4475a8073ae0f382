"""Scoring a model's output: nothing vanishes, nothing stale is reused, and real recordings need no reference."""

import dataclasses
import sys

import numpy as np
import pandas as pd
import pytest
import soundfile

from realssa.benchmark.files import score_files
from realssa.benchmark.leaderboard import build_leaderboard
from realssa.benchmark.results import Run, write_result
from realssa.benchmark.scoring import Scorer, expected_seconds, score_dataset, select_for
from realssa.datasets import Example, load
from realssa.errors import RealssaError
from realssa.media.audio import write_audio
from realssa.metrics import Selection, choose_metrics, pesq, ratios
from realssa.workers import workers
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


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("CUDA out of memory. Tried to allocate 2 GiB")])
def test_lack_of_memory_is_no_items_failure(monkeypatch, error):
    def exhausted(*_):
        raise error

    with pytest.raises(type(error)):
        score_dataset(ToySet(2), exhausted, choose_metrics("snr"))
    monkeypatch.setattr(ratios, "snr", exhausted)
    with pytest.raises(type(error)):
        score_dataset(ToySet(2), lambda each: each.target, choose_metrics("snr"))


@pytest.mark.parametrize("metrics", ["si_snri", "si_snri,pesq"])
def test_a_journal_spares_every_estimate_that_was_made(tmp_path, metrics):
    dataset, selection, separate = ToySet(5), choose_metrics(metrics), improving(lambda index: index)

    def scorer(indices, level="mixture"):
        opened = Scorer(dataset, selection, level, tmp_path / "journal")
        for index in indices:
            opened.add(index, dataset[index], separate(dataset[index]))
        return opened

    scorer([3, 0]).add(1, dataset[1], "the model raised")
    with (tmp_path / "journal").open("a") as journal:
        journal.write('[2, {"values": {"si_sn')
    assert scorer([]).pending == [1, 2, 4]
    resumed = scorer([4, 2, 1, 3]).finish(separate).items
    pd.testing.assert_frame_equal(resumed, score_dataset(dataset, separate, selection).items)
    assert [file.name for file in tmp_path.iterdir()] == ["journal"]
    assert scorer([]).pending == []
    assert len(scorer([], level=2.0).pending) == 5


def test_further_metrics_join_a_table_that_keeps_its_own():
    dataset, separate = ToySet(3), improving(lambda index: index)
    first = score_dataset(dataset, separate, choose_metrics("snri,stoi"))
    missing = choose_metrics("si_snri,stoi,snri").without({**first.versions, "snri": "older"})
    assert list(missing.versions) == ["si_snri", "snri"]
    stored = first.items.assign(snri=-1.0, frozen=7.0)
    both = score_dataset(dataset, separate, missing).added_to(stored, first.versions, first.metrics)
    at_once = score_dataset(dataset, separate, choose_metrics("si_snri,stoi,snri"))
    pd.testing.assert_frame_equal(both.items, at_once.items.assign(frozen=7.0))
    assert list(both.versions.items()) == list(at_once.versions.items())
    assert not choose_metrics("snri").without(both.versions)


def test_networks_in_batches_here_give_what_they_give_alone_in_workers(monkeypatch, tmp_path):
    monkeypatch.setenv("REALSSA_CACHE", str(tmp_path))
    dataset, separate, alone = ToySet(3), improving(lambda index: 9 * index), choose_metrics("nisqa,similarity,snr")
    batched = dataclasses.replace(alone, device="cpu:0")  # any device but "cpu" takes the route of a GPU
    found, expected = (score_dataset(dataset, separate, each).items for each in (batched, alone))
    pd.testing.assert_frame_equal(found, expected, atol=1e-4)
    assert len(list((tmp_path / "scores" / "batched").rglob("*.json"))) == 3
    assert expected_seconds(ToySet(30), alone) == pytest.approx(10 * expected_seconds(dataset, alone))


MINE = """
import numpy as np
from my_helper import SCALE

def error(estimate, reference, mixture):
    estimate -= reference
    return SCALE * np.abs(estimate).max()

error.lower_is_better = True

def sdr(estimate, reference, mixture):
    return float("nan") if estimate[0] > 0 else estimate.std() / mixture.std()

def broken(estimate, reference, mixture):
    return 1 / 0
"""


@pytest.fixture
def mine(tmp_path, monkeypatch):
    (tmp_path / "my_metrics.py").write_text(MINE)
    (tmp_path / "my_helper.py").write_text("SCALE = 2")
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    del sys.modules["my_metrics"], sys.modules["my_helper"]


def test_a_users_metric_runs_in_the_workers_and_states_its_direction(mine):
    dataset, selection = ToySet(4), choose_metrics("my_metrics:error,my_metrics:sdr")
    with workers(2):
        scores = score_dataset(dataset, lambda each: each.mixture, selection, level=False)
    assert scores.items["error"].tolist() == pytest.approx([2 * np.abs(each.near).max() for each in dataset], abs=1e-5)
    expected = [np.nan if each.mixture[0] > 0 else 1 for each in dataset]
    assert scores.items["my_metrics:sdr"].tolist() == pytest.approx(expected, nan_ok=True)
    assert [metric.sign for metric in scores.metrics.values()] == [-1, 1]


def test_a_users_metric_is_versioned_by_all_its_code_and_its_faults_are_named(mine):
    before = choose_metrics("my_metrics:error").versions
    (mine / "my_helper.py").write_text("SCALE = 2  # a comment")
    assert choose_metrics("my_metrics:error").versions == before
    (mine / "my_helper.py").write_text("SCALE = 3")
    assert choose_metrics("my_metrics:error").versions != before
    with pytest.raises(RealssaError, match=r"broken failed at .*my_metrics.py:15 with ZeroDivisionError"):
        score_dataset(ToySet(1), lambda each: each.target, choose_metrics("my_metrics:broken"))
    with pytest.raises(RealssaError, match="must be a function of"):
        choose_metrics("my_metrics:SCALE")


class HalfAbsent(ToySet):
    """Every second item's target is absent."""

    def __init__(self):
        super().__init__(8)
        self.table["target_absent"] = self.table.index % 2 == 1

    def example(self, index):
        example = super().example(index)
        if index % 2:
            example.target, example.mixture, example.text = 0 * example.target, example.near[0], ""
        return example


@pytest.mark.parametrize("gain", [1, -300, 1e-4])
def test_one_level_for_the_model_keeps_its_silence_and_saved_estimates_score_the_same(tmp_path, gain):
    dataset = HalfAbsent()
    selection = select_for(dataset, "snr")

    def separate(example):
        return gain * (example.target + example.near[0] / 1000)

    scores = score_dataset(dataset, separate, selection)
    present, absent = scores.items[::2], scores.items[1::2]
    assert absent["suppression"].tolist() == pytest.approx([60] * 4, abs=0.02)
    assert present["snr"].min() > 56 and present["suppression"].isna().all()
    assert absent[["snr", "si_snri", "wrong_speaker"]].isna().all(axis=None)
    assert not scores.items[["failure", "notes"]].any(axis=None)

    scorer = Scorer(dataset, selection, scores.level)
    for index, example in enumerate(dataset):
        write_audio(tmp_path / f"{example.id}.wav", scorer.add(index, example, separate(example)))
    pd.testing.assert_frame_equal(score_files(dataset, tmp_path, selection).items, scores.items, check_exact=True)


def test_silence_is_right_only_where_the_target_is_absent_so_muting_ranks_last(tmp_path):
    dataset, items = HalfAbsent(), {}
    systems = {
        "muted": lambda each: 0 * each.mixture,
        "quiet": lambda each: each.mixture / 1e6,
        "wrong talker": lambda each: each.near[0] + each.target / 100,
    }
    for name, separate in systems.items():
        scores = score_dataset(dataset, separate, select_for(dataset, "suppression"))
        items[name] = write_result(tmp_path / f"{name}.csv", Run(model=name), scores).items
    assert items["muted"]["failure"].tolist() == ["the estimate is silent", ""] * 4
    assert items["muted"]["suppression"][1::2].tolist() == [100] * 4
    assert items["quiet"]["suppression"][1::2].abs().max() < 1e-3
    (group,) = build_leaderboard([tmp_path]).groups
    assert [row.name for row in group.ranked] == ["quiet", "wrong talker", "muted"]


def test_wer_is_a_default_and_a_transcript_in_another_language_gets_a_note():
    dataset = ToySet(1, text="der Hund läuft über die Straße")
    selection = select_for(dataset, asr="openai/whisper-tiny")
    assert {"si_snri", "sdri", "pesq", "wer", "dnsmos_ovrl", "nisqa"} <= selection.versions.keys()
    assert selection.versions["wer"] != select_for(ToySet(1), "wer", "openai/whisper-tiny").versions["wer"]
    items = score_dataset(dataset, lambda each: each.target, select_for(dataset, "wer", selection.asr)).items
    assert items["notes"][0] == "no wer: the transcript is not English"
    assert items[["wer", "wer_words"]].isna().all(axis=None)
