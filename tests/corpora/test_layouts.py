"""Each layout, on a small folder built to the corpus's own description."""

import itertools
import json
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

from realssa.corpora import Clip, open_corpus
from realssa.errors import RealssaError
from tests.media.making import RATE, noise, write_clip, write_sound

TALK, OTHER_TALK = "a_b-cD3fGh1", "-ZZZZZZZZZ_"
PROGRAMMES = [f"553541569906879404{k}" for k in range(3)]
SEEDS = itertools.count()


def build(root, *names, texts=None):
    for name in names:
        if name.lower().endswith((".mp4", ".m4a")):
            write_clip(root / name, next(SEEDS))
        else:
            write_sound(root / name, noise(0.6, next(SEEDS)))
    for name, text in (texts or {}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")


def listing(corpus, *columns):
    return [tuple(row.values()) for row in corpus.clips.select(columns).to_pylist()]


def clips(corpus):
    return [Clip(*row) for row in listing(corpus, *Clip._fields)]


def test_lrs3(tmp_path):
    table = (
        "Text:  GOOD {LG} MORNING\nConf:  4\n\nWORD START END ASDSCORE\nGOOD 0.08 0.31 6.2\nMORNING 0.31\t0.50 7.0\n"
    )
    texts = {f"pretrain/{TALK}/00001.txt": table, f"test/{OTHER_TALK}/00001.txt": "Text:  HELLO\nConf:  3\n"}
    names = [f"pretrain/{TALK}/00001.mp4", f"test/{OTHER_TALK}/00001.mp4", f"trainval/{TALK}/50001.mp4"]
    build(tmp_path / "lrs3", *names, texts=texts)
    corpus = open_corpus(tmp_path, "target")
    assert (corpus.layout, corpus.redistributable) == ("lrs3", False)
    assert listing(corpus, "key", "speaker", "split", "text") == [
        (names[0], TALK, "train", "GOOD MORNING"),
        (names[1], OTHER_TALK, "test", "HELLO"),
        (names[2], TALK, "train", ""),
    ]
    assert [tuple(word.values()) for word in corpus.clips["words"][0].as_py()] == [
        ("GOOD", 1280, 4960),
        ("MORNING", 4960, 8000),
    ]
    assert listing(open_corpus(tmp_path / "lrs3/test", "speech"), "key", "speaker") == [(names[1], OTHER_TALK)]


def test_lrs2_takes_its_splits_from_the_lists(tmp_path):
    lists = {
        f"{split}.txt": f"{each}/00001 NF\r\n" for split, each in zip(("train", "val", "test"), PROGRAMMES, strict=True)
    }
    build(tmp_path, *(f"mvlrs_v1/main/{each}/00001.mp4" for each in PROGRAMMES), texts=lists)
    for root in (tmp_path, tmp_path / "mvlrs_v1/main"):
        corpus = open_corpus(root, "target")
        assert corpus.layout == "lrs2"
        assert listing(corpus, "speaker", "split") == list(zip(PROGRAMMES, ("train", "val", "test"), strict=True))


def test_av_hubert(tmp_path):
    ids = [f"short-pretrain/{TALK}/00002_1", f"test/{OTHER_TALK}/00001"]
    texts = {
        "file.list": ids[0] + "\n",
        "label.list": "first words\n",
        "30h_data/test.tsv": f"/\n{ids[1]}\t/gone/v.mp4\t/gone/a.wav\t15\t9600\n",
        "30h_data/test.wrd": "second words\n",
    }
    build(tmp_path, *(f"audio/{each}.wav" for each in ids), f"test/{OTHER_TALK}/00001.mp4", texts=texts)
    for each in ids:
        write_clip(tmp_path / f"video/{each}.mp4", 30, with_sound=False)
    for root in (tmp_path, tmp_path / "video"):
        corpus = open_corpus(root, "target")
        assert (corpus.layout, corpus.rejected) == ("lrs-av-hubert", [])
        assert listing(corpus, "speaker", "split", "text") == [
            (TALK, "train", "first words"),
            (OTHER_TALK, "test", "second words"),
        ]
    clip = clips(corpus)[0]
    assert np.corrcoef(corpus.store.audio(clip), soundfile.read(tmp_path / f"audio/{ids[0]}.wav")[0])[0, 1] > 0.9999
    np.testing.assert_allclose(corpus.store.mouth(clip)[:, 0, 0], 30 + 4 * np.arange(15), atol=2)


def test_auto_avsr(tmp_path):
    name = f"pretrain/{TALK}/00001_00"
    build(tmp_path, f"lrs3/lrs3_video_seg24s/{name}.wav", texts={f"lrs3/lrs3_text_seg24s/{name}.txt": "BARE TEXT"})
    write_clip(tmp_path / f"lrs3/lrs3_video_seg24s/{name}.mp4", 0, with_sound=False)
    for root in (tmp_path, tmp_path / "lrs3/lrs3_video_seg24s"):
        corpus = open_corpus(root, "target")
        assert (corpus.layout, corpus.rejected) == ("lrs-auto-avsr", [])
        assert listing(corpus, "key", "speaker", "text", "samples") == [(f"{name}.mp4", TALK, "BARE TEXT", 9600)]


def test_npz_crops(tmp_path):
    frames = np.random.default_rng(0).integers(0, 256, (15, 96, 96), dtype=np.uint8)
    build(
        tmp_path, f"raw_audio/{TALK}_50001.wav", *(f"tr/{part}/{TALK}_50001_1.2_x.wav" for part in ("mix", "s1", "s2"))
    )
    (tmp_path / "mouths").mkdir()
    for name in (f"{TALK}_50001", f"{OTHER_TALK}_00001"):
        np.savez(tmp_path / f"mouths/{name}.npz", data=frames)
    corpus = open_corpus(tmp_path, "target")
    assert (corpus.layout, listing(corpus, "speaker")) == ("lrs-npz", [(TALK,)])
    assert corpus.rejected == [(f"{OTHER_TALK}_00001.npz", "has no sound file of the same name")]
    np.testing.assert_array_equal(corpus.store.mouth(clips(corpus)[0]), frames)


def test_voxceleb2_prefers_the_video(tmp_path):
    build(
        tmp_path,
        f"dev/mp4/id00012/{TALK}/00001.mp4",
        f"dev/aac/id00012/{TALK}/00001.m4a",
        f"test/aac/id00017/{TALK}/00001.m4a",
    )
    corpus = open_corpus(tmp_path, "speech")
    assert (corpus.layout, corpus.rejected) == ("voxceleb2", [])
    assert [
        (speaker, split, bool(video)) for speaker, split, video in listing(corpus, "speaker", "split", "video")
    ] == [
        ("id00012", "train", True),
        ("id00017", "test", False),
    ]


def test_grid_with_misnumbered_alignments(tmp_path):
    texts = {
        "alignments/s6/bbaf2n.align": "0 2500 sil\r\n2500 5000 bin\r\n",
        "alignments/s5/swizzs.align": "0 7500 sil\r\n7500 10000 set\r\n",
    }
    build(
        tmp_path,
        "s5/bbaf2n.mp4",
        "s9/bbaf2n.mp4",
        "s6/video/mpg_6000/swizzs.MP4",
        "audio_25k/s5/bbaf2n.wav",
        "__MACOSX/s5/lbax4n.mp4",
        texts=texts,
    )
    corpus = open_corpus(tmp_path, "target")
    assert (corpus.layout, corpus.rejected) == ("grid", [])
    assert listing(corpus, "speaker", "text", "words") == [
        ("s5", "bin blue at f two now", [{"word": "bin", "start": 1600, "end": 3200}]),
        ("s6", "set white in z zero soon", [{"word": "set", "start": 4800, "end": 6400}]),
        ("s9", "bin blue at f two now", []),
    ]


def test_real_grid_at_any_level(shared):
    corpus = open_corpus(shared / "data/grid/s2", "target")
    assert listing(corpus, "key", "speaker", "samples") == [
        ("s2/pwij3p.mpg", "s2", 47_360),
        ("s2/swwp2s.mpg", "s2", 47_360),
    ]
    assert " ".join(word["word"] for word in corpus.clips["words"][1].as_py()) == "set white with p two soon"
    assert corpus.store.mouth(clips(corpus)[0]).shape == (74, 96, 96)


def test_real_librispeech_at_any_level(shared):
    whole, part = (open_corpus(shared / "data/LibriSpeech" / level, "speech") for level in ("", "test-other"))
    assert (whole.layout, len(whole.clips), len(set(listing(whole, "speaker")))) == ("librispeech", 91, 77)
    columns = "key", "speaker", "digest", "split", "text"
    assert listing(part, *columns) == [row for row in listing(whole, *columns) if row[3] == "test"]
    lines = [
        line for path in shared.glob("data/LibriSpeech/*/*/*/*.trans.txt") for line in path.read_text().splitlines()
    ]
    assert sorted(f"{key.split('/')[2][:-5]} {text}" for key, text in listing(part, "key", "text")) == sorted(lines)
    with pytest.raises(RealssaError, match=r"has no picture \(91 such\)"):
        open_corpus(shared / "data/LibriSpeech", "target")


def test_wham_takes_one_channel_and_skips_speed_changes(tmp_path):
    names = [f"40pc020{k}_0.52421_409c021e_-0.52421.wav" for k in "abc"]
    meta = f"utterance_id,Noise Band,File ID\n{names[0]},1,file7\n{names[1]},1,file7\n"
    build(
        tmp_path,
        f"tr/{names[0]}",
        f"tr/{names[1]}",
        f"tr/{names[0][:-4]}sp08.wav",
        texts={"metadata/noise_meta_tr.csv": meta},
    )
    write_sound(tmp_path / "cv" / names[2], np.stack([noise(1, 900), noise(1, 901)], 1), subtype="FLOAT")
    corpus = open_corpus(tmp_path, "noise")
    assert (corpus.layout, corpus.rejected) == ("wham", [])
    (split, group), *rest = listing(corpus, "split", "group")
    assert split == "val" and group != "tr/file7" and rest == [("train", "tr/file7")] * 2
    assert np.corrcoef(corpus.store.audio(clips(corpus)[0]), noise(1, 900))[0, 1] > 0.9999


def test_wham_at_48_khz(tmp_path):
    table = "\ufeffFilename,File Length (sec),WHAM! Split,Location ID\nf0.wav,1,Valid,loc3\nf1.wav,1,Test,loc4\n"
    build(tmp_path, "audio/f0.wav", "audio/f1.wav", texts={"high_res_metadata.csv": table})
    for root in (tmp_path, tmp_path / "audio"):
        corpus = open_corpus(root, "noise")
        assert corpus.layout == "wham48k"
        assert listing(corpus, "split", "group") == [("val", "location loc3"), ("test", "location loc4")]


def test_fsd50k_leaves_out_speech_and_music(tmp_path):
    texts = {
        "FSD50K.ground_truth/dev.csv": 'fname,labels,mids,split\n1,"Bark,Dog,Animal",x,val\n'
        '2,"Male_speech_and_man_speaking,Speech",x,train\n3,"Electric_guitar,Music",x,train\n',
        "FSD50K.ground_truth/eval.csv": 'fname,labels,mids\n4,"Vehicle_horn_and_car_horn_and_honking,Car",x\n',
    }
    build(tmp_path, *(f"FSD50K.dev_audio/{k}.wav" for k in (1, 2, 3)), "FSD50K.eval_audio/4.wav", texts=texts)
    corpus = open_corpus(tmp_path, "events")
    assert listing(corpus, "label", "split") == [("Bark", "val"), ("Vehicle horn and car horn and honking", "test")]
    assert corpus.rejected == [("FSD50K.dev_audio/2.wav", "is speech"), ("FSD50K.dev_audio/3.wav", "is music")]
    build(tmp_path, texts={"FSD50K.ground_truth/eval.csv": "name,tags\n4,Car\n"})
    with pytest.raises(RealssaError, match=r"eval\.csv.*'fname'"):
        open_corpus(tmp_path, "events")


def test_esc50_old_and_new(tmp_path):
    table = "filename,fold,target,category\n1-100-A-0.wav,1,0,dog\n5-200-B-1.wav,5,1,rooster\n"
    build(tmp_path / "new", "audio/1-100-A-0.wav", "audio/5-200-B-1.wav", texts={"meta/esc50.csv": table})
    build(tmp_path / "old", "101 - dog/1-100-A.ogg", "102 - rooster/5-200-B.ogg")
    for root in ("new", "new/audio", "old"):
        corpus = open_corpus(tmp_path / root, "events")
        assert corpus.layout == "esc50"
        assert listing(corpus, "label", "split", "group") == [("dog", "train", "100"), ("rooster", "test", "200")]


def source(path, label, start=0.0, end=0.6):
    return {"path": path, "label": label, "chunk_start_second": start, "chunk_end_second": end, "snr_db": 0.0}


def test_hive_rendered(tmp_path):
    records = {
        "m0": {"sources": [source("A/x.wav", "Male speech, man speaking"), source("A/y.wav", "Slam")]},
        "m1": {"sources": [source("A/y.wav", "Slam"), source("A/z.wav", "Violin, fiddle")]},
        "m2": {"labels": ["Bark", "Thunder"]},
    }
    loose = tmp_path / "loose"
    names = [f"{mixture}.{part}.wav" for mixture in records for part in ("mix", "s1", "s2")]
    build(loose, *names, texts={f"{mixture}.json": json.dumps(record) for mixture, record in records.items()})
    (tmp_path / "hive/val/2mix").mkdir(parents=True)
    (tmp_path / "hive/val/2mix/tar_2.tar").write_bytes(b"broken" * 200)
    with tarfile.open(tmp_path / "hive/val/2mix/tar_1.tar", "w") as archive:
        for path in loose.iterdir():
            archive.add(path, path.name)
    for root in (loose, tmp_path / "hive"):
        corpus = open_corpus(root, "events")
        assert (corpus.layout, listing(corpus, "label")) == ("hive", [("Slam",), ("Bark",), ("Thunder",)])
        assert [reason for _, reason in corpus.rejected[:2]] == ["is speech", "is music"]
        assert np.corrcoef(corpus.store.audio(clips(corpus)[0]), soundfile.read(loose / "m0.s2.wav")[0])[0, 1] > 0.9999
    assert corpus.rejected[2] == ("val/2mix/tar_2.tar", "is unreadable (not a whole Hive archive)")
    assert set(listing(corpus, "split")) == {("val",)}


@pytest.mark.parametrize("form", ["lists of records", "records of lists", "json"])
def test_hive_recipes_cut_local_sources(tmp_path, form):
    write_sound(tmp_path / "bbc/long.flac", noise(8))
    mixtures = [
        [source("BBC/long.flac", "Slam", 5.0, 6.5), source("BBC/long.flac", "Speech", 0.0, 1.0)],
        [source("BBC/long.flac", "Slam", 5.0, 6.5), source("BBC/gone.wav", "Bark"), source("AVE/a.wav", "Bark")],
    ]
    (tmp_path / "hive/validation").mkdir(parents=True)
    if form == "json":
        text = json.dumps([{"sources": each} for each in mixtures])
        build(tmp_path, texts={"hive/metadata/val/2mix/val_2mix_metadata_tar0001.json": text})
    else:
        turned = [{name: [each[name] for each in sources] for name in sources[0]} for sources in mixtures]
        table = pa.table({"sources": mixtures if form == "lists of records" else turned})
        pq.write_table(table, tmp_path / "hive/validation/data.parquet")
    with pytest.raises(RealssaError, match=r"dataset_paths\.json"):
        open_corpus(tmp_path / "hive", "events")
    build(tmp_path, texts={"hive/dataset_paths.json": json.dumps({"BBC": str(tmp_path / "bbc")})})
    corpus = open_corpus(tmp_path / "hive", "events")
    assert listing(corpus, "key", "split", "group") == [("BBC/long.flac@5.0:6.5", "val", "BBC/long.flac")]
    assert len(corpus.rejected) == 3
    assert str(tmp_path) not in str(corpus.clips.to_pylist())
    assert np.corrcoef(corpus.store.audio(clips(corpus)[0]), noise(8)[5 * RATE : 104_000])[0, 1] > 0.9999


def test_plain_folders(tmp_path):
    names = ["ann/day 1/a.MP4", "ann/day 2/a.wav", "loose.flac", "other.wav", "zoe\u0301/it's.mp4"]
    build(tmp_path / "a", *names, ".hidden/a.wav", "ann/._a.wav", texts={"zoe\u0301/it's.txt": "Ça  va\r\nbien.\r\n"})
    build(tmp_path / "elsewhere", "b.wav")
    (tmp_path / "a/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "a/ann/loop").symlink_to(tmp_path / "a")
    corpus = open_corpus(tmp_path / "a", "speech")
    assert (corpus.layout, corpus.rejected) == ("folder", [])
    assert listing(corpus, "key", "speaker", "text") == [
        (names[0], "ann", ""),
        (names[1], "ann", ""),
        ("linked/b.wav", "linked", ""),
        ("loose.flac", "unsorted", ""),
        ("other.wav", "unsorted", ""),
        ("zoé/it's.mp4", "zoé", "Ça va bien."),
    ]
    assert clips(open_corpus(tmp_path / "a", "target")) == [clips(corpus)[0], clips(corpus)[-1]]
