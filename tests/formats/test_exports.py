import errno
import json
import re
import shutil
import subprocess
import sys
import time
from io import BytesIO
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import realssa
from realssa import RealssaError
from realssa.datasets.exports import job
from realssa.datasets.exports.items import safe_keys
from realssa.datasets.exports.job import FORMATS, export
from realssa.datasets.exports.record import RECORD
from realssa.generation import GenerationRequest, generate
from realssa.storage.atomic import sole_writer
from realssa.workers import workers
from tests.formats import builders as b


def small_set(folder, **options):
    corpora = dict.fromkeys(("target", "speech", "noise", "events"), "demo")
    generate(GenerationRequest(out=folder, count=4, corpora=corpora, split_by="none", **options))
    return folder


@pytest.fixture(scope="module")
def array_set(tmp_path_factory):
    return small_set(tmp_path_factory.mktemp("array") / "set", mics=4, stems="all")


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    root = tmp_path_factory.mktemp("pairs")
    b.two_mix(root)
    return root


@pytest.fixture(params=["demo_set", "array_set", "pairs"])
def source(request):
    return request.getfixturevalue(request.param)


def sound(file):
    return soundfile.read(file, dtype="float32")[0].T


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder): path.read_bytes() for path in files}


def test_folders(source, tmp_path):
    export(source, "folders", tmp_path, "test")
    data, table = realssa.load(source, "test"), pd.read_csv(tmp_path / "test/items.csv")
    assert list(table["id"]) == list(data.table["id"]) and len(list(tmp_path.glob("test/mixture/*"))) == len(data)
    for example, key in zip(data, table["key"], strict=True):
        expected = {"mixture": example.mixture, "target": example.target} | {
            f"near{n}": s for n, s in enumerate(example.near)
        }
        for stem, signal in expected.items():
            np.testing.assert_array_equal(sound(tmp_path / "test" / stem / f"{key}.flac"), signal)
        np.testing.assert_array_equal(np.load(tmp_path / "test/mouth" / f"{key}.npy"), example.mouth)


def test_all_stems_add_up_and_a_set_that_stores_none_gives_the_same_files(array_set, tmp_path):
    export(array_set, "folders", tmp_path / "all")
    export(small_set(tmp_path / "bare", mics=4, stems="none"), "folders", tmp_path / "none")
    for mixture in (tmp_path / "all/test/mixture").iterdir():
        stems = [sound(path) for path in tmp_path.glob(f"all/test/*/{mixture.name}") if path != mixture]
        np.testing.assert_allclose(sum(stems), sound(mixture), atol=len(stems) / 32768)
        assert mixture.read_bytes() == (tmp_path / "none/test/mixture" / mixture.name).read_bytes()


@pytest.fixture(scope="module")
def wild_set(tmp_path_factory):
    changes = {"near.overlap": [0.3, 0.6], "target.absent": 0.5, "video.occlusion": 0.5}
    changes["room.mics_m"] = [[0.02 * mic, 0, 0] for mic in range(9)]
    folder = small_set(tmp_path_factory.mktemp("wild") / "set", scenes=["meeting"], overrides=changes, seed=1)
    assert set(realssa.load(folder).table.target_absent) == {True, False}
    return folder


def test_further_conditions_and_large_arrays_reach_the_folders(wild_set, tmp_path):
    export(wild_set, "folders", tmp_path)
    data, table = realssa.load(wild_set), pd.read_csv(tmp_path / "test/items.csv")
    for example, row in zip(data, table.itertuples(), strict=True):
        target = sound(tmp_path / f"test/target/{row.key}.wav")
        np.testing.assert_array_equal(target, example.target)
        np.testing.assert_array_equal(np.load(tmp_path / f"test/mouth/{row.key}.npy"), example.mouth)
        assert len(target) == 9 and target.any() != row.target_absent and row.occlusion == 0.5
        assert np.linalg.norm(np.diff(json.loads(row.mics_m), axis=0), axis=1) == pytest.approx([0.02] * 8, abs=2e-3)


def test_a_supervision_covers_the_targets_speech_and_an_absent_target_has_none(wild_set, tmp_path):
    import lhotse

    export(wild_set, "lhotse", tmp_path)
    for cut, example in zip(lhotse.load_manifest(tmp_path / "cuts.jsonl.gz"), realssa.load(wild_set), strict=True):
        lhotse.validate(cut)
        np.testing.assert_array_equal(cut.load_audio(), example.mixture)
        assert len(cut.supervisions) == example.target.any()
        for spoken in cut.supervisions:
            within = example.target[:, round(spoken.start * 16000) : round(spoken.end * 16000)]
            assert spoken.duration < cut.duration and np.sum(within**2) > 0.99 * np.sum(example.target**2)


def test_scoring_the_folders_equals_scoring_the_set(demo_set, tmp_path):
    from realssa.benchmark.files import score_files, score_folders
    from realssa.benchmark.scoring import select_for
    from realssa.datasets.item_names import Names
    from realssa.datasets.transcript_tables import read_transcripts

    export(demo_set, "folders", tmp_path / "out", "test")
    data, test = realssa.load(demo_set, "test"), tmp_path / "out/test"
    for example in data:
        b.put(tmp_path / "estimates" / f"{example.id}.wav", b.wav((example.mixture + example.target) / 2))
    direct = score_files(data, tmp_path / "estimates", select_for(data, "si_snri")).items
    exported = score_folders(tmp_path / "estimates", test / "target", test / "mixture", None, "si_snri").items
    assert list(exported["si_snri"]) == list(direct["si_snri"]) and direct["si_snri"].min() > 4
    assert read_transcripts(test / "transcripts.txt", Names(data.table["id"])) == {e.id: e.text for e in data}


def test_look2hear_as_the_authors_loaders_read_it(source, tmp_path):
    import torch

    export(source, "look2hear", tmp_path, "test")
    lists = [json.loads((tmp_path / "tt" / f"{name}.json").read_text()) for name in ("mix", "target", "near")]
    for example, (mix, samples), (target, mouths, _), near in zip(realssa.load(source, "test"), *lists, strict=True):
        signals = [example.mixture, example.target, *example.near]
        for path, signal in zip([mix, target, *(path for path, _ in near)], signals, strict=True):
            averaged = soundfile.read(path, dtype="float32")[0].mean(axis=-1)
            assert averaged.shape == (samples,) and Path(path).is_absolute()
            np.testing.assert_allclose(averaged, np.atleast_2d(signal).mean(axis=0), atol=1e-7)
        np.testing.assert_array_equal(torch.load(mouths, weights_only=True), np.stack([example.mouth] * 3, axis=-1))
        components = json.loads(Path(mix.replace(".wav", "_meta.json")).read_text())["components"]
        assert [[c["path"], samples] for c in components if c["type"] == "near"] == near


def test_look2hear_without_near_talkers_reads_back_as_the_authors_folders(tmp_path):
    truth = b.sim(tmp_path / "sim")
    export(tmp_path / "sim", "look2hear", out := tmp_path / "out")
    mixtures, near = (json.loads((out / "cv" / name).read_text()) for name in ("mix.json", "near.json"))
    assert near == [[entry] for entry in mixtures]
    with pytest.raises(RealssaError, match="is an export"):
        realssa.load(out)
    (out / RECORD).unlink()
    b.assert_holds(realssa.load(out), truth)


def test_lhotse(source, tmp_path):
    import lhotse

    export(source, "lhotse", tmp_path, "test")
    for cut, example in zip(
        lhotse.load_manifest(tmp_path / "cuts.jsonl.gz"), realssa.load(source, "test"), strict=True
    ):
        lhotse.validate(cut)
        assert tuple(cut.mouth.shape) == example.mouth.shape
        spoken = cut.supervisions[0]
        assert (cut.source_id, spoken.text or "", spoken.speaker) == (example.id, example.text, example.speaker)
        np.testing.assert_array_equal(cut.load_audio(), np.atleast_2d(example.mixture))
        np.testing.assert_array_equal(cut.load_near0_recording(), np.atleast_2d(example.near[0]))
        piece = cut.truncate(offset=0.4, duration=0.8)
        np.testing.assert_array_equal(piece.load_target_recording(), np.atleast_2d(example.target)[:, 6400:19200])
        np.testing.assert_array_equal(piece.load_mouth(), example.mouth[10:30])


def test_lhotse_lists_the_whole_set_and_each_split(pairs, tmp_path):
    import lhotse

    export(pairs, "lhotse", tmp_path)
    whole, val = (list(lhotse.load_manifest_lazy(tmp_path / name)) for name in ("cuts.jsonl.gz", "cuts_val.jsonl.gz"))
    assert [cut.custom["split"] for cut in whole] == ["train"] * 4 + ["val"] * 4 + ["test"] * 4
    assert [cut.id for cut in val] == [cut.id for cut in whole[4:8]]


def test_webdataset(source, tmp_path, monkeypatch):
    import webdataset

    monkeypatch.setattr(job, "PART_ITEMS", 3)
    export(source, "webdataset", tmp_path, "test")
    shards = sorted(map(str, tmp_path.glob("test/*.tar")))
    samples = webdataset.WebDataset(shards, shardshuffle=False).decode()
    for sample, example in zip(samples, realssa.load(source, "test"), strict=True):
        assert (sample["json"]["id"], sample["json"]["text"]) == (example.id, example.text)
        np.testing.assert_array_equal(sample["mouth.npy"], example.mouth)
        np.testing.assert_array_equal(sound(BytesIO(sample["mixture.flac"])), example.mixture)
        np.testing.assert_array_equal(sound(BytesIO(sample["near0.flac"])), example.near[0])
    assert len(shards) > 1


def test_real_recordings_keep_enrolment_and_no_segment_gets_the_whole_transcript(tmp_path):
    import lhotse

    truth = b.real(tmp_path / "real")
    export(tmp_path / "real", "lhotse", tmp_path / "cuts")
    cuts = list(lhotse.load_manifest(tmp_path / "cuts/cuts.jsonl.gz"))
    assert [cut.supervisions[0].text for cut in cuts] == ["five six", None, None]
    assert cuts[1].recording_text == "one two three four"
    np.testing.assert_array_equal(cuts[0].load_enrolment_recording()[0], truth[cuts[0].source_id]["enrolment"])
    with pytest.raises(RealssaError, match="no clean targets"):
        export(tmp_path / "real", "look2hear", tmp_path / "other")


def test_full_scale_does_not_wrap_round(tmp_path):
    path, _ = b.clearervoice(tmp_path / "set")
    export(path, "folders", tmp_path / "out", "test")
    example, key = realssa.load(path, "test")[0], pd.read_csv(tmp_path / "out/test/items.csv")["key"][0]
    for stem in ("mixture", "target"):
        np.testing.assert_allclose(
            sound(tmp_path / "out/test" / stem / f"{key}.flac"), getattr(example, stem), atol=1e-4
        )


def test_users_text_stays_text_and_inside_the_folder(tmp_path):
    rng, key = np.random.default_rng(0), "=cmd|x"
    b.shard(tmp_path / "sim/test-0.tar", b.sim_members(key, b.voice(rng, 4, 640), b.voice(rng, 4, 640), b.lips(rng, 1)))
    export(tmp_path / "sim", "folders", tmp_path / "out")
    row = pd.read_csv(tmp_path / "out/test/items.csv").iloc[0]
    assert (row["id"], row["key"]) == ("'=cmd|x", "_cmd_x") and (tmp_path / "out/test/target/_cmd_x.flac").is_file()


@given(
    st.lists(
        st.tuples(st.text("aA./\\-é\0 ") | st.text("xé", min_size=170), st.sampled_from(["val", "test"])), unique=True
    )
)
def test_keys_are_distinct_plain_names(items):
    keys = safe_keys([each for each, _ in items], [split for _, split in items])
    assert len({key.casefold() for key in keys}) == len(items)
    assert all(re.fullmatch(r"\w[\w-]*", key) and len(key.encode()) < 200 for key in keys)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("step", ["write_atomically", "_put"])
def test_a_full_disk_leaves_no_export_and_the_next_run_completes_it(pairs, tmp_path, monkeypatch, name, step):
    out, original, calls = tmp_path / "out", getattr(job, step), []
    export(pairs, name, out)
    expected = contents(out)
    shutil.rmtree(out)

    def failing(*arguments):
        calls.append(arguments)
        if step == "_put" or len(calls) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        original(*arguments)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(job, step, failing)
        export(pairs, name, out)
    assert not (out / RECORD).exists() and not list(out.glob("*.gz"))
    with pytest.raises(RealssaError, match="different export: its fingerprint is"):
        export(pairs, name, out, "test")
    written, write_part = [], job.write_part
    monkeypatch.setattr(job, "write_part", lambda *arguments: written.append(arguments[2]) or write_part(*arguments))
    export(pairs, name, out)
    assert contents(out) == expected and written == ([] if step == "_put" else ["val-000000", "test-000000"])


def test_a_killed_command_resumes_and_workers_write_the_same_bytes(demo_set, tmp_path, cli):
    with workers(1):
        export(demo_set, "webdataset", tmp_path / "whole")
    arguments = ["export", demo_set, "--format", "WebDataset", "--out", out := tmp_path / "out"]
    with subprocess.Popen([sys.executable, "-m", "realssa", *arguments, "--jobs", "1"]) as process:
        while process.poll() is None and not (out / ".exporting/files").exists():
            time.sleep(0.005)
        process.kill()
    assert "Demo data" in cli(*arguments, "--jobs", 2)
    assert contents(out) == contents(tmp_path / "whole")


def test_nothing_else_is_ever_overwritten(pairs, tmp_path, monkeypatch):
    mine = b.put(tmp_path / "mine/test/notes.txt", "mine")
    export(pairs, "lhotse", done := tmp_path / "done")
    before = contents(tmp_path)
    refusals = [(mine.parent.parent, "is not empty"), (mine, "is a file"), (pairs / "new", "inside the data set")]
    for out, message in [*refusals, (done, "its format is lhotse, not folders")]:
        with pytest.raises(RealssaError, match=message):
            export(pairs, "folders", out)
    assert export(pairs, "lhotse", done).counts == {"train": 4, "val": 4, "test": 4} and contents(tmp_path) == before
    (done / "cuts.jsonl.gz").unlink()
    with pytest.raises(RealssaError, match="its files have changed"):
        export(pairs, "lhotse", done)
    with sole_writer(tmp_path / "busy"), pytest.raises(RealssaError, match="Another run"):
        export(pairs, "folders", tmp_path / "busy")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1e6))
    with pytest.raises(RealssaError, match="needs about"):
        export(pairs, "folders", tmp_path / "small")
    assert not (tmp_path / "small").exists()
