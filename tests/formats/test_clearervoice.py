import shutil

import numpy as np
import pytest

import realssa
from realssa import RealssaError
from tests.formats import builders as b

LINES = b.LIST.splitlines()


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return b.clearervoice(tmp_path_factory.mktemp("clearer") / "a/b/set")


def listed(corpus, text, encoding="utf-8"):
    return realssa.load(b.put(corpus[0].with_name("mine.csv"), text.encode(encoding)))


def level_db(signal):
    return 10 * np.log10(np.mean(signal.astype(float) ** 2))


def test_the_sir_is_minus_the_gain_and_the_peak_is_at_most_one(corpus):
    path, truth = corpus
    data = realssa.load(path.parent)
    assert list(data.table["split"]) == ["train", "val", "test", "test"]
    for example, line in zip(data, LINES, strict=True):
        fields = line.split(",")
        (sound, mouth), gain_db, samples = (
            truth["/".join(fields[1:4])],
            float(fields[8]),
            round(float(fields[9]) * 16000),
        )
        assert level_db(example.target) - level_db(example.near[0]) == pytest.approx(-gain_db, abs=1e-3)
        np.testing.assert_allclose(example.mixture, example.target + example.near[0], atol=1e-6)
        np.testing.assert_array_equal(example.mouth, mouth[: -(-samples // 640)])
        scale = example.target @ sound[:samples] / (sound[:samples] @ sound[:samples])
        np.testing.assert_allclose(example.target, scale * sound[:samples], atol=1e-5)
        peak, undivided = np.abs(example.mixture).max(), 10 ** (-max(gain_db, 0) / 20)
        assert scale == pytest.approx(undivided, 1e-4) if peak < 0.9999 else scale < undivided and peak < 1.000001
    assert np.abs(data[2].mixture).max() == pytest.approx(1) and not data[2].near[0][30 * 640 :].any()
    assert len(data[2].near_mouths[0]) == len(data[2].mouth)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (b.LIST.replace(",", ";").replace(".", ",").replace("\n", ";;\r\n"), "utf-8-sig"),
        (b.LIST.replace(",", "\t").replace("\t00001", "\t1").replace("599379368", "6"), "utf-16"),
        (
            "My mixtures,,,\n\nsplit,a,b,c,gain,d,e,f,gain,length\n"
            + b.LIST.replace("\n", "\n,,,\n")
            + "Total,,,,0,,,,0.02,4.644",
            "ascii",
        ),
        ("\n".join(", ".join(f'"{cell}"' for cell in line.split(",")) for line in LINES), "ascii"),
        (",0,1,2,3,4,5,6,7,8,9\n" + "".join(f"{n},{line}\n" for n, line in enumerate(LINES)), "ascii"),
        (b.LIST.replace("\nval", "\n# a note\nVal").replace("/", "\\"), "ascii"),
    ],
)
def test_a_list_as_people_save_it_is_the_same_set(corpus, text, encoding):
    saved, original = listed(corpus, text, encoding), realssa.load(corpus[0])
    assert saved.fingerprint == original.fingerprint and list(saved.table["id"]) == list(original.table["id"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("val,train", "vla,train", "line 2: the split 'vla'"),
        (",-7.25,1.0", ",-7.25", "line 2: it has 9 fields"),
        ("-7.25", "nan", "line 2: the gain 'nan'"),
        (",1.12", ",1e9", "line 4: the duration"),
        ("test,test,0VJqrlH9cdI", "test,..,..", "line 3: .* not a path inside"),
        ("0,test,0VJqrlH9cdI", "0,test,6.33E+18", "line 4, names .* missing"),
        ("9.5,1.5", "9.5,test,0VJqrlH9cdI,00001,1,1.5", "line 3, has another number of speakers"),
        (LINES[3], LINES[2], "twice"),
        (b.LIST, "id,text\na,b\n", "not a ClearerVoice list"),
    ],
)
def test_a_bad_line_is_named(corpus, old, new, message):
    with pytest.raises(RealssaError, match=message):
        listed(corpus, b.LIST.replace(old, new))


def test_gains_and_durations_are_part_of_the_fingerprint(corpus):
    texts = b.LIST, b.LIST.replace("-7.25", "-7.25001"), b.LIST.replace("1.12", "1.08")
    assert len({listed(corpus, text).fingerprint for text in texts}) == 3


def test_three_speakers(corpus):
    example = listed(corpus, LINES[2].replace("9.5,1.5", "9.5,train,id07077,oi72_HHDWY4/00288,-4,1.0"))[0]
    assert [level_db(each) - level_db(example.target) for each in example.near] == pytest.approx([9.5, -4], abs=1e-3)


def test_the_roots_are_found_beside_the_list(tmp_path):
    path, _ = b.clearervoice(tmp_path / "a/b/c")
    expected = realssa.load(path)[0].mixture
    shutil.copytree(path.with_name("audio_clean"), path.with_name("denoised"))
    with pytest.raises(RealssaError, match="Make a link named audio"):
        realssa.load(path)
    path.with_name("audio").symlink_to("denoised")
    np.testing.assert_array_equal(realssa.load(path)[0].mixture, expected)
    for name in ("audio_clean", "denoised"):
        shutil.rmtree(path.with_name(name))
    np.testing.assert_array_equal(realssa.load(path)[0].mixture, expected)  # from the videos' own sound
    shutil.rmtree(path.with_name("orig"))
    with pytest.raises(RealssaError, match="Make links named video and audio"):
        realssa.load(path)


def test_a_track_without_a_findable_face_gets_the_central_crop(tmp_path, shared):
    path, _ = b.clearervoice(tmp_path)
    frames = np.zeros((30, 224, 224), np.uint8)
    frames[:, 56:168, 56:168] = 200
    b.video(tmp_path / "orig/train/id08108/RCODGWdfzdY/00197.mp4", frames)
    np.testing.assert_array_equal(realssa.load(path)[0].mouth, np.full((26, 96, 96), 200))
