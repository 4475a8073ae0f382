"""The job: the same bytes however it is run, resuming, and refusals."""

import errno
import hashlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest

import realssa
from realssa import RealssaError
from realssa.datasets import writing
from realssa.datasets.card import read_card
from realssa.generation import GenerationRequest, generate
from realssa.generation.preparing import prepare
from realssa.simulation.protocols import builtin_protocols, read_protocol
from realssa.simulation.splits import split_counts
from realssa.storage.atomic import sole_writer
from tests.cluster import dask_cluster, wait_for
from tests.generation.conftest import save, voice

COMMAND = [sys.executable, "-m", "realssa", "generate", "--count", "80"]


def contents(folder):
    files = [f for f in folder.rglob("*") if f.is_file() and f.name not in (".lock", "corpora.local.json")]
    return {str(f.relative_to(folder)): hashlib.sha256(f.read_bytes()).hexdigest() for f in files}


def small(out, corpora, **options):
    return generate(GenerationRequest(out, **{"count": 6, "scenes": ["meeting"], "corpora": corpora} | options))


def test_workers_and_hash_seed_change_no_byte_and_torch_is_never_imported(cli, demo_set, tmp_path):
    settings = {"PYTHONHASHSEED": "7", "PYTHONPROFILEIMPORTTIME": "1"}
    output = cli("generate", "--count", 80, "--jobs", 2, "--out", tmp_path / "set", env=settings)
    assert contents(tmp_path / "set") == contents(demo_set)
    assert "demo corpus" in output and "About 80 mixtures" in output
    assert " numba\n" in output and " torch\n" not in output


def test_help_imports_nothing_heavy(cli):
    output = cli("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "generate" in output and " numpy\n" not in output


def test_corpus_location_and_file_order_change_no_byte(tmp_path, own_corpora, monkeypatch):
    small(tmp_path / "a", own_corpora)
    for file in sorted((tmp_path / "corpora").rglob("*.wav"), reverse=True):
        copy = tmp_path / "mövéd" / file.relative_to(tmp_path / "corpora")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    monkeypatch.setenv("REALSSA_CACHE", str(tmp_path / "other-cache"))
    small(tmp_path / "b", {role: place.replace("corpora", "mövéd") for role, place in own_corpora.items()})
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_a_killed_run_never_loads_and_resumes_with_its_finished_shards(demo_set, tmp_path):
    out = tmp_path / "set"
    with subprocess.Popen([*COMMAND, "--jobs", "1", "--out", out], cwd=tmp_path) as process:
        wait_for((out / ".unfinished" / "train-000000.arrow").exists, process)
        process.send_signal(signal.SIGKILL)
    with pytest.raises(RealssaError, match="unfinished"):
        realssa.load(out)
    with pytest.raises(RealssaError, match="different data set"):
        generate(GenerationRequest(out, count=80, seed=1))
    first = (out / "train" / "train-000000.tar").stat()
    generate(GenerationRequest(out, count=80))
    assert contents(out) == contents(demo_set)
    assert (out / "train" / "train-000000.tar").stat().st_mtime_ns == first.st_mtime_ns


def test_parts_in_any_order_equal_the_whole(demo_set, tmp_path):
    cards = [generate(GenerationRequest(tmp_path, count=80, shard=(part, 3))) for part in (3, 1, 1, 2)]
    assert [card is not None for card in cards] == [False, False, False, True]
    assert contents(tmp_path) == contents(demo_set)


def test_a_dask_cluster_gives_the_same_bytes_though_a_worker_is_killed(demo_set, tmp_path):
    def is_writing(worker):
        return any("/.partial-" in file.path for file in psutil.Process(worker.pid).open_files())

    out = tmp_path / "set"
    with (
        dask_cluster(tmp_path) as (address, workers),
        subprocess.Popen([*COMMAND, "--scheduler", address, "--out", out], cwd=tmp_path) as job,
    ):
        wait_for(lambda: any(is_writing(worker) for worker in workers), job)
        next((worker for worker in workers if is_writing(worker)), workers[0]).kill()
        assert job.wait(600) == 0
    assert contents(out) == contents(demo_set)


def test_a_full_disk_loses_nothing_and_a_damaged_set_is_repaired(demo_set, tmp_path, monkeypatch):
    out = shutil.copytree(demo_set, tmp_path / "set")
    os.truncate(out / "val" / "val-000000.tar", 5000)
    with pytest.raises(RealssaError, match=r"val-000000\.tar"):
        realssa.load(out)

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(writing, "encode_audio", full)
        generate(GenerationRequest(out, count=80))
    generate(GenerationRequest(out, count=80))
    assert contents(out) == contents(demo_set)


def test_nothing_else_is_overwritten(demo_set, tmp_path):
    before = contents(demo_set)
    for change in ({"seed": 1}, {"stems": "all"}, {"overrides": {"near.count": 1}}):
        with pytest.raises(RealssaError, match="different data set"):
            generate(GenerationRequest(demo_set, count=80, **change))
    assert contents(demo_set) == before
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(RealssaError, match="not empty"):
        generate(GenerationRequest(tmp_path, count=3))
    with (
        sole_writer(tmp_path / "busy" / ".unfinished" / "part-1-of-1"),
        pytest.raises(RealssaError, match="Another run"),
    ):
        generate(GenerationRequest(tmp_path / "busy", count=3))


def test_hours_are_met_within_one_clip_per_split(tmp_path):
    generate(GenerationRequest(tmp_path, hours=0.05, scenes=["2mix", "meeting"], stems="none"))
    table = realssa.load(tmp_path).table
    for split, share in {"train": 0.8464, "val": 0.0767, "test": 0.0770}.items():
        assert table[table.split == split].samples.sum() / 16_000 == pytest.approx(
            180 * share, abs=table.samples.max() / 16_000
        )


@pytest.mark.parametrize("name", [name for name in builtin_protocols() if not read_protocol(name)[1].splits])
def test_a_trial_of_a_protocol_has_its_recipes_but_not_its_name(tmp_path, name, monkeypatch):
    any_corpora = read_protocol(name)[1].model_copy(update={"layouts": {}})
    monkeypatch.setattr("realssa.generation.preparing.read_protocol", lambda _: (name, any_corpora))
    card = generate(GenerationRequest(tmp_path, protocol=name, count=3, stems="none"))
    whole = prepare(GenerationRequest(tmp_path, protocol=name))
    assert (card.protocol, realssa.load(tmp_path).protocol, whole.origin.protocol) == (None, None, name)
    assert realssa.load(tmp_path, "test")[0].recipe == whole.planner.samplers["test"].recipe(0)


def test_the_papers_protocol_has_the_papers_sizes():
    assert split_counts(read_protocol("realssa")[1].count) == {"train": 100_826, "val": 9_133, "test": 9_169}


def test_a_changed_protocol_cannot_bear_the_name_of_ours(tmp_path):
    (tmp_path / "wild.toml").write_text(builtin_protocols()["wild"].read_text().replace("seed = 42", "seed = 1"))
    with pytest.raises(RealssaError, match="another name"):
        read_protocol(str(tmp_path / "wild.toml"))


def test_a_sets_command_makes_it_again(cli, tmp_path):
    options = {"scenes": ["street"], "overrides": {"near.count": 2}, "split_by": "none", "mics": 2, "seed": 5}
    card = generate(GenerationRequest(tmp_path / "a", protocol="wild", count=2, **options))
    assert card.scenes["outdoor"].near.count == (2, 2) and (card.mics, card.seed) == (2, 5)
    assert card.fingerprint in cli(*shlex.split(realssa.load(tmp_path / "a").command)[1:], "--jobs", 1, cwd=tmp_path)


def test_a_corpus_that_is_not_needed_and_a_narrow_test_split_are_mentioned(tmp_path, own_corpora, capsys):
    card = small(tmp_path / "set", own_corpora, scenes=["2mix_noise"])
    output = " ".join(capsys.readouterr().err.split())
    assert "take nothing from the folder named for: speech, events" in output
    assert "only 1 target clip" in card.remarks[-1] and card.remarks[-1] in output


def test_from_rebuilds_the_same_bytes_and_names_a_changed_source(tmp_path, own_corpora):
    small(tmp_path / "a", own_corpora)
    manifest = shutil.copy(tmp_path / "a" / "manifest.parquet", tmp_path / "shared.parquet")
    assert str(tmp_path) not in str(pq.read_table(manifest).to_pylist()) + str(pq.read_schema(manifest).metadata)
    generate(GenerationRequest(tmp_path / "b", manifest=manifest, corpora=own_corpora))
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    save(Path(own_corpora["noise"]) / "1.wav", voice(999, 3))
    with pytest.raises(RealssaError, match=r"noise: 1\.wav differs"):
        generate(GenerationRequest(tmp_path / "c", manifest=manifest, corpora=own_corpora))


def test_a_changed_source_is_never_served_from_the_cache(tmp_path, own_corpora):
    small(tmp_path / "a", own_corpora)
    for file in Path(own_corpora["noise"]).iterdir():
        stat, hertz = file.stat(), 1000 + int(file.stem)
        save(file, np.sin(2 * np.pi * hertz * np.arange(48_000) / 16_000))
        os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    small(tmp_path / "b", own_corpora)
    for example in realssa.load(tmp_path / "b"):
        assert np.abs(np.fft.rfft(example.noise[:16_000])).argmax() == pytest.approx(1001, abs=3)


def test_unusable_sources_are_named_counted_and_left_out(tmp_path, own_corpora, capsys):
    noise = Path(own_corpora["noise"])
    (noise / "broken.wav").write_text("not audio")
    save(noise / "silent.wav", np.zeros(16_000))
    save(noise / "nan.wav", np.full(16_000, np.nan))
    card = small(tmp_path / "set", own_corpora)
    assert set(card.left_out["noise"]) == {"broken.wav", "silent.wav", "nan.wav"}
    assert "3 unusable" in (output := capsys.readouterr().err) and "silent.wav" in output
    assert str(tmp_path) not in card.model_dump_json()


def test_a_target_without_a_face_gives_way(tmp_path, own_corpora, shared):
    for speaker in ("s2", "s3", "s4"):
        (tmp_path / "faces" / speaker).mkdir(parents=True)
        shutil.copy(min((shared / "data" / "grid" / speaker).glob("*.mpg")), tmp_path / "faces" / speaker / "clip.mpg")
    for number in range(4):
        save(tmp_path / "faces" / f"wall{number}" / "clip.wav", voice(number, 1))
        with av.open(tmp_path / "faces" / f"wall{number}" / "clip.mp4", "w") as video:
            stream = video.add_stream("mpeg4", 25, width=160, height=120)
            for _ in range(25):
                video.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((120, 160, 3), 90 + number, np.uint8))))
            video.mux(stream.encode())
    corpora = own_corpora | {"target": str(tmp_path / "faces")}
    with pytest.raises(RealssaError, match="need 1 in the test split; found 0"):  # the splits do not bend
        small(tmp_path / "set", corpora, count=12)
    card = small(tmp_path / "set", corpora, count=12, split_by="none")
    assert set(realssa.load(tmp_path / "set").table.target_speaker) == {"s2", "s3", "s4"}
    assert card.left_out["target"] and all(
        "wall" in key and "face" in why for key, why in card.left_out["target"].items()
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"scenes": ["cafe"]}, "speech corpus has too few usable speakers.*need 18 in the train split; found 6"),
        ({"corpora": {"target": "demo"}}, "No corpus is named for: speech, noise, events"),
        ({"hours": 1}, "exactly one of"),
        ({"count": 10**9}, "10,000,000"),
        ({"count": 9_000_000, "stems": "all", "mics": 4}, "Make room"),
        ({"scenes": ["2mix"], "mics": 4}, "--mics 1"),
        ({"mics": 17}, "--mics must be 1 to 16"),
        ({"mics": 16, "overrides": {"mic_spacing_m": 0.1}}, "at least 3.10 to hold the microphones"),
        ({"mics": 4, "overrides": {"mics_m": [[0, 0], [0.1, 0]]}}, "4 microphones, but the scene small_meeting has 2"),
        ({"overrides": {"room.mic_spacing_m": 0.05}}, "Add --mics"),
        ({"overrides": {"near.moving": 0.5}}, "without a speed"),
        ({"scenes": ["2mix"], "overrides": {"near.distance_m": 2}}, "does nothing"),
        ({"shard": (0, 4)}, "counts from 1"),
        ({"count": None, "protocol": "hard"}, "leave out --scene, or add --count"),
        ({"count": None, "scenes": (), "protocol": "open"}, "needs grid as its target corpus; found demo"),
    ],
)
def test_a_job_that_cannot_be_done_is_refused_before_anything_is_written(tmp_path, own_corpora, options, cause):
    with pytest.raises(RealssaError, match=cause):
        small(tmp_path / "set", **{"corpora": own_corpora} | options)
    assert not (tmp_path / "set").exists()


def test_the_card_reports_what_was_realised(demo_set):
    card, table = read_card(demo_set), realssa.load(demo_set).table
    far_m = np.concatenate(list(table[table.scene == "medium_indoor"].far_distance_m))
    assert card.realised["medium_indoor"]["far_distance_m"] == pytest.approx((far_m.min(), far_m.max()), abs=1e-3)
    assert card.format_version == 2 and "demo corpus" in card.remarks[0]
