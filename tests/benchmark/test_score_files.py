"""`realssa score` on files as other systems write them."""

import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import distributed
import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr
from hypothesis import given
from hypothesis import strategies as st

from realssa.benchmark.files import score_folders
from realssa.cli.score import score
from realssa.datasets import load
from realssa.datasets.item_names import Names, files_for
from realssa.datasets.transcript_tables import read_transcripts
from realssa.errors import RealssaError
from realssa.storage.text import read_text
from tests.cluster import dask_cluster, wait_for


@pytest.fixture
def golden(shared):
    return shared / "golden" / "metrics"


def test_the_command_matches_the_original_tools_with_any_number_of_workers(cli, golden, tmp_path):
    folders = [part for kind in ("estimate", "reference", "mixture") for part in (f"--{kind}s", golden / kind)]
    output = cli("score", *folders, "--jobs", 2, "--out", tmp_path / "all.csv", env={"REALSSA_CACHE": str(tmp_path)})
    expected, scored = pd.read_csv(golden / "expected.csv"), pd.read_csv(tmp_path / "all.csv")
    assert list(scored)[: expected.shape[1]] == list(expected)
    pd.testing.assert_frame_equal(scored[list(expected)], expected, rtol=0, atol=1e-3)
    assert "5 of 5" in output

    here = score_folders(golden / "estimate", golden / "reference", golden / "mixture").items
    pd.testing.assert_frame_equal(here.select_dtypes(float), scored.iloc[:, 1:-2], rtol=0, atol=1e-9)


def test_a_dask_cluster_gives_the_same_bytes_though_a_worker_is_killed(golden, tmp_path, monkeypatch):
    def scored(name, **where):
        monkeypatch.setenv("REALSSA_CACHE", str(tmp_path / name))
        score(
            golden / "estimate", tmp_path / f"{name}.csv", references=golden / "reference", metrics="sdr,pesq", **where
        )
        return (tmp_path / f"{name}.csv").read_bytes()

    with dask_cluster(tmp_path) as (address, workers), ThreadPoolExecutor() as threads:
        with distributed.Client(address, set_as_default=False) as watcher:
            watcher.wait_for_workers(2)
            name, pid = watcher.run(os.getpid).popitem()
            job = threads.submit(scored, "cluster", scheduler=address)
            wait_for(lambda: watcher.processing()[name] or job.done(), workers[0])
        os.kill(pid, signal.SIGKILL)
        assert not job.done()
        assert job.result() == scored("local", jobs=1)


def test_other_rates_channels_names_and_lengths(golden, tmp_path):
    def estimate(name):
        return soundfile.read(golden / "estimate" / f"{name}.flac")[0]

    folder = tmp_path / "out" / "test"
    folder.mkdir(parents=True)
    stereo = soxr.resample(estimate("g1_short"), 16_000, 44_100)[:, None].repeat(2, axis=1)
    soundfile.write(folder / "G1_Short-enhanced.WAV", stereo, 44_100, "PCM_24", format="WAV")
    soundfile.write(folder / "g2_masked_enhanced.aiff", np.pad(estimate("g2_masked"), (0, 300)), 16_000)
    soundfile.write(folder / "g3_filtered_offset_enhanced.wav", estimate("g3_filtered_offset")[:35_000], 16_000)
    (folder / "g4_long_enhanced.wav").write_text("not audio")
    (folder / "._g2_masked_enhanced.wav").write_text("a resource fork")

    items = score_folders(tmp_path / "out", golden / "reference", golden / "mixture", metrics="si_snri").items
    expected = pd.read_csv(golden / "expected.csv")
    assert items["id"].tolist() == expected["id"].tolist()
    assert items["si_snri"][0] == pytest.approx(expected["si_snri"][0], abs=0.3)  # resampling trims the top of the band
    assert items["si_snri"][1] == pytest.approx(expected["si_snri"][1], abs=1e-3)
    assert items["si_snri"][2] < expected["si_snri"][2] - 1  # a short estimate answers for what it leaves out
    assert items["notes"][1:3].tolist() == [
        "the estimate was cut by 300 samples",
        "the estimate was padded with zeros by 35400 samples; the estimate has a DC offset, which lowers SDR",
    ]
    assert "unreadable" in items["failure"][3]
    assert items["failure"][4] == "there is no estimate file"


def test_the_fingerprint_follows_the_references_not_their_place_or_the_estimates(golden, tmp_path):
    def fingerprint(estimates, references):
        return score_folders(golden / estimates, references, metrics="si_snr").data.fingerprint

    for path in (golden / "reference").iterdir():
        shutil.copyfile(path, tmp_path / path.name)
    assert fingerprint("estimate", golden / "reference") == fingerprint("mixture", tmp_path)
    shutil.copyfile(golden / "mixture" / "g1_short.flac", tmp_path / "g1_short.flac")
    assert fingerprint("estimate", golden / "reference") != fingerprint("estimate", tmp_path)


def test_estimates_alone_do_not_pass_for_the_same_data(golden):
    def fingerprint(estimates, **folders):
        return score_folders(golden / estimates, **folders, metrics="nisqa").data.fingerprint

    assert fingerprint("estimate") != fingerprint("reference")
    assert fingerprint("estimate", mixtures=golden / "mixture") == fingerprint("reference", mixtures=golden / "mixture")


@pytest.mark.parametrize(("first", "noted"), [("silence", True), ("others", True), ("voice", False)])
def test_a_voice_in_the_second_channel_is_noted(golden, tmp_path, first, noted):
    voice, mixture = (soundfile.read(golden / kind / "g1_short.flac")[0] for kind in ("reference", "mixture"))
    channels = {"silence": [0 * voice, voice], "others": [mixture - voice, voice], "voice": [voice, mixture - voice]}
    soundfile.write(tmp_path / "g1_short.wav", np.transpose(channels[first]), 16_000)
    notes = score_folders(tmp_path, golden / "reference", metrics="si_snr").items["notes"]
    assert ("second or a later channel" in notes[0]) == noted


def test_files_against_a_data_set(demo_set, tmp_path, capsys):
    examples = list(load(demo_set, "test"))
    for example in examples[1:]:
        soundfile.write(tmp_path / f"{example.id}.wav", example.target, 16_000, "FLOAT")
    score(tmp_path, tmp_path / "scores.csv", data=demo_set, metrics="si_snr", jobs=1)
    scored = pd.read_csv(tmp_path / "scores.csv")["si_snr"].tolist()
    assert scored == pytest.approx([np.nan, *[100] * (len(examples) - 1)], nan_ok=True)
    assert (
        f"1 of {len(examples)} items (such as {examples[0].id}): there is no estimate file" in capsys.readouterr().out
    )


def test_only_our_own_table_is_ever_replaced(golden, tmp_path):
    def run(metrics):
        score(golden / "estimate", tmp_path / "a.csv", references=golden / "reference", metrics=metrics, jobs=1)

    run("snr")
    run("si_snr")
    assert list(pd.read_csv(tmp_path / "a.csv"))[:2] == ["id", "si_snr"]
    (tmp_path / "a.csv").write_text("id,text\na,hello")
    with pytest.raises(RealssaError, match="did not write it"):
        run("snr")
    assert (tmp_path / "a.csv").read_text() == "id,text\na,hello"


def paired(folder, ids, files):
    for name in files:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()
    return {each: path.relative_to(folder).as_posix() for each, path in files_for(Names(ids), folder, "--x").items()}


@pytest.mark.parametrize(
    ("ids", "files"),
    [
        (["aB", "Ab"], ["aB.wav", "Ab.flac"]),
        (["a_1", "a_1_2", "a_10"], ["est_a_1.wav", "est_a_1_2.wav", "est_a_10.wav"]),
        (["cafe/1", "street/1"], ["cafe_1.wav", "street_1.wav"]),
        (["s1/x", "s2/y"], ["x.wav", "y.wav"]),
        (["s1/x", "s2/y"], ["s1/x_est.wav", "s2/y_est.wav"]),
        (["x", "y"], ["cafe/x.wav", "street/y.wav"]),
        (["x", "y"], ["x/output.wav", "y/output.wav"]),
        (["x_clean", "y_clean"], ["x_out.wav", "y_out.wav"]),
        (["caf\u00e9", "v1.5"], ["cafe\u0301.est.wav", "v1.5.est.wav"]),
    ],
)
def test_files_find_their_items(tmp_path, ids, files):
    assert paired(tmp_path, ids, files) == dict(zip(ids, files, strict=True))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["a.wav", "a.flac"], "Both"),
        (["a_mix.wav", "b_mix.wav", "a_est.wav"], "more than one kind"),
        (["s1/a.wav", "s2/a.wav"], "Both"),
        (["c.wav"], r"found c.wav, expected a name like a.wav"),
        (["a.txt"], "no audio files"),
    ],
)
def test_doubtful_pairings_are_refused(tmp_path, files, message):
    with pytest.raises(RealssaError, match=message):
        paired(tmp_path, ["a", "b"], files)


SAID = {"u_1": "Well, café; then", "007": "no more"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("text", "u_1 Well, café; then\n007   no more\nu_2 not ours\n"),
        ("t.txt", "# my notes\r\n\r\nU_1.wav: Well, café; then\r\n007.wav: no more".encode("cp1252")),
        ("t.csv", 'id,text\nu_1,"Well, café; then"\n007,no more\n'.encode("utf-8-sig")),
        ("t.csv", 'u_1,"Well, café; then"\n007,no more\n'),
        ("t.csv", "file,text\nu_1,Well, café; then\n007,no more\n"),
        ("t.csv", 'My set;;\n;;\nTranscript;Speaker;File\n"Well, café; then";x;C:\\wav\\u_1.WAV\nno more;y;007.wav\n'),
        ("t.tsv", "u_1\tWell, café; then\t\n007\tno more\t\n".encode("utf-16")),
        ("t.txt", "u_1|Well, café; then\n007|no more"),
        ("t.csv", 'id,context,sentence\nu_1,in a shop,"Well, café; then"\n007,at home,no more\n'),
        ("t.csv", ',id,text,sentence\n007,u_1,"Well, café; then",x\nu_1,007,no more,y\n'),
        ("t.txt", "u_1 Well, café;\n  then\n007 no more\n\nother not ours"),
        ("t.tsv", "u_1\tWell,\ncafé; then\n007\tno\nmore\nother\tnot ours\nat all"),
        ("t.csv", 'ID, Text\nu_1,"Well,\ncafé; then"\n007, no\nmore\nother,not ours'),
        ("t.txt", "u_1 Well, café; then\n007 no more\nu_2 ".encode() + b"it\x92s"),
        ("t.json", '{"u_1": "Well, café; then", "007": "no more"}'),
        ("t.jsonl", '{"audio": "a/u_1.flac", "text": "Well, café; then", "s": 2}\n{"audio": "007", "text": "no more"}'),
    ],
)
def test_transcripts_as_people_save_them(tmp_path, name, content):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    assert read_transcripts(tmp_path / name, Names(SAID)) == SAID


def test_an_unclosed_quote_does_not_swallow_the_next_line(tmp_path):
    (tmp_path / "t.tsv").write_text('a\t"Stop\nb\tnow\n')
    assert read_transcripts(tmp_path / "t.tsv", Names("ab")) == {"a": '"Stop', "b": "now"}


def test_a_folder_of_transcripts(tmp_path):
    (tmp_path / "u_1.txt").write_text("Text:  Well, café; then\nConf:  3\n", "utf-8")
    (tmp_path / "chapter.trans.txt").write_text("007 no more\n")
    assert read_transcripts(tmp_path, Names(SAID)) == SAID


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,anna,hello\nb,bob,bye", "Head the columns"),
        ("id,speaker\na,anna\nb,bob", "has the columns id, speaker"),
        ("a one\na two", "two transcripts of a"),
        ("a one\ntwo three\nb four", "line 2: 'two' is not an item"),
        ("id,text\na,one\nand two, three\nb,four", "line 3 may go on with the row of a"),
        ("id,text,speaker\na,one\ntwo,anna\nb,four,bob", "line 3 may go on"),
        ("id,transcript,sentence\na,one,two", "Head exactly one `text`"),
        ("file,path,text\na,b,one", "Head exactly one `id`"),
        ("id speaker text\na anna one", "spaces between its 3 columns"),
        ('a,"one\nb,two"', "opens a quote"),
        ("c x", "no transcript"),
    ],
)
def test_doubtful_transcripts_are_refused(tmp_path, content, message):
    (tmp_path / "t.csv").write_text(content)
    with pytest.raises(RealssaError, match=message):
        read_transcripts(tmp_path / "t.csv", Names("ab"))


def test_a_first_column_of_row_numbers_is_not_taken_for_the_ids(tmp_path):
    (tmp_path / "t.csv").write_text("row,id,text\n1,2,second\n2,1,first\n")
    assert read_transcripts(tmp_path / "t.csv", Names("12")) == {"1": "first", "2": "second"}


@given(st.text("aé中ß“ ", max_size=20), st.text("aé中ß“ ", max_size=20), st.sampled_from([0x92, 0xE9, 0xFF]))
def test_one_bad_byte_changes_no_other_character(tmp_path_factory, before, after, byte):
    (path := tmp_path_factory.getbasetemp() / "stray.txt").write_bytes(
        f"a {before}".encode() + bytes([byte]) + after.encode()
    )
    assert read_text(path) == f"a {before}{bytes([byte]).decode('cp1252')}{after}"
