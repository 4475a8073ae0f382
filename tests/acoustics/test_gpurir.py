import importlib.util
from pathlib import Path

import numpy as np
import pytest
import scipy.signal

import realssa
from realssa.acoustics import gpurir, impulse_responses
from realssa.generation import GenerationRequest, generate

STAND_IN = Path(__file__).parent / "stand_in"


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.syspath_prepend(STAND_IN)
    monkeypatch.setenv("PYTHONPATH", str(STAND_IN))
    gpurir._server.cache_clear()
    yield
    gpurir._server.cache_clear()


def relative_error(signal, reference):
    """Below 6 kHz: the two engines' pulses differ in length, and so near the Nyquist frequency."""
    low = scipy.signal.butter(8, 6000, fs=16_000, output="sos")
    return np.linalg.norm(scipy.signal.sosfilt(low, signal - reference)) / np.linalg.norm(reference)


@pytest.mark.parametrize(("room", "rt60", "far"), [([6, 5, 3], 0.4, [5, 4, 1]), ([50, 50, 20], 0.05, [25, 20, 1])])
def test_it_agrees_with_the_native_engine(stand_in, room, rt60, far):
    arguments = room, rt60, [[1, 1.3, 1.2], far], [[2, 2, 1.5], [2.03, 2, 1.5]]
    theirs, native = impulse_responses(*arguments, engine=gpurir.gpurir_images), impulse_responses(*arguments)
    for source in range(2):
        assert relative_error(theirs[source], native[source]) < 0.03


@pytest.mark.parametrize("speed", [0, 1])
def test_a_whole_job_agrees_with_the_native_one(stand_in, tmp_path, speed):
    options = {"count": 1, "scenes": ["street"], "overrides": {"target.speed_m_per_s": speed}}
    for engine in ("native", "gpurir"):
        generate(GenerationRequest(tmp_path / engine, engine=engine, **options))
    native, theirs = (realssa.load(tmp_path / engine)[0].mixture for engine in ("native", "gpurir"))
    assert 0 < relative_error(theirs, native) < 0.02


def test_it_is_refused_where_it_would_do_nothing(stand_in, tmp_path):
    with pytest.raises(realssa.RealssaError, match="Leave out --engine"):
        generate(GenerationRequest(tmp_path, count=1, scenes=["2mix"], engine="gpurir"))


@pytest.mark.parametrize("fault", ["cuda", "import"])
def test_its_exit_becomes_an_error_with_the_way_out(stand_in, monkeypatch, fault):
    monkeypatch.setenv("STAND_IN_FAULT", fault)
    with pytest.raises(realssa.RealssaError, match="NVIDIA GPU"):
        gpurir.check_gpurir()


def test_without_it_the_error_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    gpurir._server.cache_clear()
    with pytest.raises(realssa.RealssaError, match=r"not installed.*pip install"):
        gpurir.check_gpurir()
