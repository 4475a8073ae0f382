import itertools

import numpy as np
import pytest

from realssa.corpora import ROLES, open_corpus
from realssa.corpora.drawn_mouths import DEMO_DATA, demo_lines
from tests.corpora.test_layouts import clips, listing


def test_it_is_small():
    assert sum(path.stat().st_size for path in DEMO_DATA.rglob("*")) < 6e6


@pytest.mark.parametrize(("role", "needed"), [("target", 6), ("speech", 19), ("noise", 4), ("events", 6), ("music", 1)])
def test_three_disjoint_splits_each_serve_every_scene(role, needed):
    pairs = set(listing(open_corpus("demo", role), "group", "split"))
    assert len(pairs) == len(dict(pairs))
    assert all(sum(split == name for _, split in pairs) >= needed for name in ("train", "val", "test"))


def test_the_shipped_index_matches_the_files():
    everything = []
    for role in ROLES:
        corpus = open_corpus("demo", role)
        assert all(corpus.store.files.digest(clip.audio, clip.video) == clip.digest for clip in clips(corpus))
        everything += clips(corpus)
    assert len({clip.digest for clip in everything}) == len(list(DEMO_DATA.rglob("*.opus")))


def test_words_and_lips_are_in_step_with_the_sound():
    corpus = open_corpus("demo", "target")
    scores, shut, wide = np.zeros(9), [], []
    for clip, (text, words) in list(zip(clips(corpus), listing(corpus, "text", "words"), strict=True))[::24]:
        sound, mouth = corpus.store.audio(clip), corpus.store.mouth(clip)
        assert len(sound) == 640 * len(mouth)
        assert [word["word"] for word in words] == text.rstrip(".").split()
        assert np.sum(sound[words[0]["start"] : words[-1]["end"]] ** 2) > 0.97 * np.sum(sound**2)
        opening, level = (mouth[:, 30:66] < 40).sum(axis=(1, 2)), sound.reshape(-1, 640).std(axis=1)
        scores += [np.corrcoef(np.roll(opening, shift), level)[0, 1] for shift in range(-4, 5)]
        phonemes = demo_lines()[clip.key.removesuffix(".opus")]["phonemes"]
        for (_, start), (symbol, end) in itertools.pairwise(phonemes):
            {"m": shut, "p": shut, "æ": wide, "ɑ": wide}.get(symbol, []).append(
                opening[(start + end) // 1280 % len(mouth)]
            )
    assert abs(scores.argmax() - 4) <= 1
    assert np.mean(wide) > 5 * np.mean(shut)
