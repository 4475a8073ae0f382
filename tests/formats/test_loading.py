"""What holds for every kind of data set."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import realssa
from realssa import RealssaError
from tests.formats import builders as b

KINDS = {
    "sim": (b.sim, "test/*.tar"),
    "real": (b.real, "references/*.wav"),
    "two_mix": (b.two_mix, "mouths/633*.npz"),
    "videos": (b.videos, "bob/*.mkv"),
    "clearervoice": (b.clearervoice, "audio_clean/test/*/*.wav"),
}


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    root = tmp_path_factory.mktemp("sets")
    for name, (build, _) in KINDS.items():
        build(root / name)
    return root


def change_one_bit(path):
    """In place, with the size and the modification time as they were."""
    before, content = path.stat(), bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("kind", KINDS)
def test_the_fingerprint_follows_content_and_not_location(sets, tmp_path, kind):
    copy = shutil.copytree(sets / kind, tmp_path / "another name")
    assert realssa.load(copy).fingerprint == realssa.load(sets / kind).fingerprint
    change_one_bit(min(copy.glob(KINDS[kind][1])))
    assert realssa.load(copy).fingerprint != realssa.load(sets / kind).fingerprint


def test_mouth_keys_are_equal_for_equal_frames_only(sets):
    examples = [example for kind in KINDS for example in realssa.load(sets / kind)]
    frames = {(example.mouth_key, example.mouth.tobytes()) for example in examples}
    assert len(frames) == len({key for key, _ in frames}) < len(examples)


def test_sets_have_readable_names_wherever_they_are_entered(sets):
    names = [realssa.load(sets / place).name for place in (*KINDS, "sim/test", "two_mix/audio/wav16k/min/tt")]
    assert names[:5] == ["RealSSA-Sim", "RealSSA-Real", "LRS2-2Mix", "videos", "ClearerVoice-clearervoice-2mix"]
    assert names[5:] == ["RealSSA-Sim", "LRS2-2Mix"]


@pytest.mark.parametrize("mark", ["card.json", "manifest.parquet", ".unfinished"])
def test_a_folder_that_generate_has_touched_is_never_read_as_another_format(tmp_path, mark):
    b.videos(tmp_path / "set", ["a.mkv"])
    b.put(tmp_path / "set" / mark, "")
    with pytest.raises(RealssaError, match=r"damaged|unfinished|no card\.json"):
        realssa.load(tmp_path / "set")
    with pytest.raises(RealssaError, match="Give that folder"):
        realssa.load(tmp_path)


def test_what_is_no_data_set_is_refused(demo_set, tmp_path):
    with pytest.raises(RealssaError, match="is not a data set"):
        realssa.load(tmp_path)
    with pytest.raises(RealssaError, match="unpacked"):
        realssa.load(b.put(tmp_path / "lrs2.tar.gz", ""))
    with pytest.raises(RealssaError, match="Give that folder"):
        realssa.load(demo_set / "test")


def test_loading_needs_no_torch(sets):
    code = "import sys, realssa; [realssa.load(p)[0].mixture for p in sys.argv[1:]]; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, *(sets / kind for kind in KINDS)], check=True)


def arrays(example):
    return example.id, example.mixture.tobytes(), example.mouth.tobytes()


@pytest.mark.parametrize(("workers", "start"), [(0, None), (2, "fork"), (2, "forkserver"), (2, "spawn")])
def test_data_loader(sets, demo_set, workers, start):
    from torch.utils.data import ConcatDataset, DataLoader

    data = [realssa.load(path, "test") for path in (demo_set, *(sets / kind for kind in KINDS))]
    expected = [arrays(example) for each in data for example in each]
    loader = DataLoader(
        ConcatDataset(data), None, num_workers=workers, multiprocessing_context=start, collate_fn=arrays
    )
    assert [tuple(each) for each in loader] == expected and np.unique([each[1] for each in expected]).size > 15
