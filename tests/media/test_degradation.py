"""Each fault of a video, measured in the frames."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from realssa.media.degradation import VideoFaults, degrade

NUMBERED = np.arange(50, dtype=np.uint8)[:, None, None].repeat(96, 1).repeat(96, 2)
shares, seeds = st.floats(0, 0.9), st.integers(0, 2**32)


def numbers(seed=0, **faults):
    return degrade(NUMBERED, VideoFaults(**faults), seed)[:, 0, 0].astype(int)


@given(shares, seeds)
def test_occlusion_hides_one_span_that_holds_every_smaller_one(share, seed):
    hidden = np.flatnonzero(numbers(seed, occlusion=share) == 107)
    assert len(hidden) == round(50 * share)
    assert (np.diff(hidden) == 1).all()
    assert set(np.flatnonzero(numbers(seed, occlusion=share / 2) == 107)) <= set(hidden)
    assert NUMBERED.max() == 49


@given(shares, seeds)
def test_a_dropped_frame_repeats_the_last_one_that_arrived(share, seed):
    shown = numbers(seed, dropped=share)
    repeated = np.flatnonzero(shown != np.arange(50))
    assert len(repeated) == round(50 * share)
    assert (shown[repeated] == shown[repeated - 1]).all()


@pytest.mark.parametrize(("offset_ms", "frames"), [(120, 3), (-80, -2), (10, 0)])
def test_an_offset_moves_the_picture(offset_ms, frames):
    assert (numbers(offset_ms=offset_ms) == (np.arange(50) - frames).clip(0, 49)).all()


def test_low_resolution_removes_fine_stripes_and_keeps_broad_ones():
    stripes = np.stack([np.tile(128 + 100 * np.cos(2 * np.pi * np.arange(96) / period), (96, 1)) for period in (4, 48)])
    fine, broad = degrade(stripes.astype(np.uint8), VideoFaults(resolution_px=24), 0).std(axis=(1, 2))
    assert fine < 1
    assert broad == pytest.approx(100 / np.sqrt(2), rel=0.06)
