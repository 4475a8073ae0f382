from fractions import Fraction

import cv2
import numpy as np
import pytest

from realssa.errors import RealssaError
from realssa.media.cropping import refined
from realssa.media.mouths import NoFaceError, count_frames, read_mouths
from realssa.media.tracks import KEY_EVERY, follow_faces, mouth_path
from realssa.media.video import KeyPicture
from tests.media.making import flat, grid_pictures, write_video

FRAMES = np.random.default_rng(0).integers(0, 256, (3, 96, 96), dtype=np.uint8)


@pytest.fixture(scope="module")
def talker(shared):
    return grid_pictures(shared, "s1/bbaf2n.mpg")[24:41]


@pytest.fixture(scope="module")
def upright(talker, tmp_path_factory):
    return read_mouths(write_video(tmp_path_factory.mktemp("upright") / "a.mp4", talker))


def difference(mouths, others):
    return np.abs(mouths.astype(float) - others).mean()


@pytest.mark.parametrize(("clip", "shake_px"), [("s1/bbaf2n.mpg", 0), ("s2/swwp2s.mpg", 0), ("s23/priazn.mpg", 8)])
def test_key_frames_and_flow_stay_close_to_landmarks_on_every_frame(shared, clip, shake_px):
    shakes = np.round(shake_px * np.sin(np.arange(75)[:, None] * (0.5, 0.37))).astype(int)
    images = [np.roll(image, shake, (0, 1)) for image, shake in zip(grid_pictures(shared, clip), shakes, strict=True)]
    keys = [KeyPicture(frame, image, frame == 0) for frame, image in enumerate(images)]
    exact = mouth_path(follow_faces(keys, every=1), 75, [range(75)])
    rough = mouth_path(follow_faces(keys[::KEY_EVERY], small_too=False), 75, [range(75)])
    greys = [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in images]
    _, centre, step, seen = zip(*refined(greys, rough), strict=True)
    error_px = np.abs((centre - exact.centre) / exact.step)
    assert all(seen)
    assert error_px.mean() < 0.9
    assert error_px.max() < 4
    assert np.abs(step / exact.step - 1).max() < 0.03


def test_the_crop_is_centred_on_the_line_between_the_lips(shared):
    closed = read_mouths(shared / "data/grid/s1/bbaf2n.mpg")[:10].mean(axis=0)
    assert abs(30 + closed[30:66, 40:56].mean(axis=1).argmin() - 47.5) < 3
    dark = np.flatnonzero(closed[44:52, 15:81].min(axis=0) < closed[52:60, 15:81].mean() - 25)
    assert abs(15 + (dark[0] + dark[-1]) / 2 - 47.5) < 4


@pytest.mark.parametrize("degrees", [90, 180, -90])
def test_a_phones_rotation_is_undone(tmp_path, talker, upright, degrees):
    stored = [np.rot90(image, -degrees // 90) for image in talker]
    assert difference(read_mouths(write_video(tmp_path / "a.mov", stored, rotation=degrees)), upright) < 2.5


def test_size_tilt_and_movement_are_taken_out(tmp_path, talker, upright):
    turns = [
        cv2.getRotationMatrix2D((180, 144), 20, 3) + np.array([[0, 0, 200 + 6 * k], [0, 0, 280]]) for k in range(17)
    ]
    images = [cv2.warpAffine(image, turn, (960, 1000)) for image, turn in zip(talker, turns, strict=True)]
    assert difference(read_mouths(write_video(tmp_path / "a.mp4", images)), upright) < 4


def test_pixels_that_are_not_square(tmp_path, talker, upright):
    squeezed = [cv2.resize(image, (240, 288), interpolation=cv2.INTER_AREA) for image in talker]
    assert difference(read_mouths(write_video(tmp_path / "a.mp4", squeezed, aspect=Fraction(3, 2))), upright) < 3


def test_ten_bit_hdr_from_a_phone(tmp_path, talker, upright):
    tags = {"x265-params": "log-level=none:pools=1:colorprim=bt2020:transfer=arib-std-b67:colormatrix=bt2020nc"}
    path = write_video(tmp_path / "a.mov", talker, codec="libx265", pixels="yuv420p10le", options=tags)
    assert difference(read_mouths(path), upright) < 3


def test_videos_without_one_clear_talker_are_refused(tmp_path, talker):
    empty = flat([90] * 17, (288, 360))
    for images, reason in (
        (empty, "shows no face"),
        (talker[:16] + empty[:16], "no face for 50% of its length"),
        ([np.hstack([image, image]) for image in talker], "several faces"),
    ):
        with pytest.raises(NoFaceError, match=reason):
            read_mouths(write_video(tmp_path / "a.mp4", images))


def test_a_small_face_in_the_background_is_ignored(tmp_path, talker, upright):
    images = [np.hstack([np.pad(image[::2, ::2], ((0, 144), (0, 0), (0, 0))), image]) for image in talker]
    assert difference(read_mouths(write_video(tmp_path / "a.mp4", images)), upright) < 2.5


def test_ready_video_is_grey_by_the_usual_weights(tmp_path):
    path = write_video(tmp_path / "a.mp4", [np.full((96, 96, 3), (220, 120, 40), np.uint8)] * 3)
    assert difference(read_mouths(path), 0.299 * 220 + 0.587 * 120 + 0.114 * 40) < 2.5


@pytest.mark.parametrize(
    "array",
    [
        FRAMES,
        FRAMES / 255,
        FRAMES.astype(">f4"),
        np.asfortranarray(FRAMES),
        FRAMES[:, None],
        np.stack([FRAMES] * 3, -1),
    ],
)
def test_arrays_as_people_store_them(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    np.savez_compressed(tmp_path / "a.npz", other=[1], data=array)
    for name in ("a.npy", "a.npz"):
        np.testing.assert_array_equal(read_mouths(tmp_path / name), FRAMES)


def test_long_and_narrow_arrays(tmp_path):
    frames = np.tile(FRAMES, (300, 1, 1))
    np.savez(tmp_path / "a.npz", frames[:, 4:92, 4:92])
    assert count_frames(tmp_path / "a.npz") == 900
    np.testing.assert_array_equal(read_mouths(tmp_path / "a.npz")[:, 4:92, 4:92], frames[:, 4:92, 4:92])


@pytest.mark.parametrize(
    ("array", "reason"),
    [(FRAMES[:, :50], "shape"), (FRAMES[:0], "shape"), (FRAMES - 99.0, "not pixels"), (np.array([{}]), "unreadable")],
)
def test_other_arrays_are_refused(tmp_path, array, reason):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(RealssaError, match=reason):
        read_mouths(tmp_path / "a.npy")


def test_torch_files_are_read_without_running_code(tmp_path):
    import torch

    class Runs:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    torch.save(torch.from_numpy(FRAMES), tmp_path / "a.pt")
    torch.save(Runs(), tmp_path / "b.pt")
    np.testing.assert_array_equal(read_mouths(tmp_path / "a.pt"), FRAMES)
    with pytest.raises(RealssaError, match="unreadable"):
        read_mouths(tmp_path / "b.pt")
    assert not (tmp_path / "ran").exists()
