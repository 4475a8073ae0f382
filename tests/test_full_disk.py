"""Every command that writes, while the system refuses its writes part-way through a file."""

from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import realssa
from realssa.cli import app
from realssa.extraction.output import write_output
from realssa.media.audio import read_audio, write_audio
from tests.conftest import files_end_at
from tests.media.making import flat, noise, write_video

pytestmark = pytest.mark.filterwarnings(
    "error::pytest.PytestUnraisableExceptionWarning", "error::pytest.PytestUnhandledThreadExceptionWarning"
)


def run(command):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("inputs"))
        run("generate --count 6 --set target.length_s=0.8:1.2 --jobs 1 --out set")
        run("train --model tiny --data set --budget 2steps --out run")
        example = realssa.load("set", "test")[0]
        write_audio(Path("mine", f"{example.id}.wav"), example.mixture)
        np.save("mouth.npy", example.mouth)
        run("score --estimates mine --data set --metrics snr --out rows/mine.csv")
        yield


@pytest.mark.parametrize(
    ("command", "size"),
    [
        ("generate --count 6 --set target.length_s=0.8:1.2 --jobs 1 --out {}", 20_000),
        ("export set --format folders --jobs 1 --out {}", 20_000),
        ("export set --format webdataset --jobs 1 --out {}", 20_000),
        ("inspect set test-0000000 --out {}", 20_000),
        ("score --estimates mine --data set --metrics snr --out {}/scores.csv", 20_000),
        ("leaderboard rows --html --out {}", 20_000),
        ("extract mine/test-0000000.wav --mouth mouth.npy --model tiny --checkpoint run --out {}/voice.flac", 20_000),
        ("profile --model tiny --quick --out {}/profile.csv", 100),
    ],
    ids=lambda value: str(value).split()[0],
)
def test_the_error_names_the_place_and_a_second_run_gives_the_whole_result(inputs, tmp_path, command, size):
    run(command.format(tmp_path / "plain"))
    with pytest.raises(OSError, match="too large") as caught, files_end_at(size):
        run(command.format(tmp_path / "full"))
    assert Path(caught.value.filename).is_relative_to(tmp_path / "full")
    run(command.format(tmp_path / "full"))
    plain, full = contents(tmp_path / "plain"), contents(tmp_path / "full")
    assert plain.keys() == full.keys()
    dated = (".wav", "profile.csv")  # these hold a time
    assert all(plain[name] == full[name] for name in plain if not name.name.endswith(dated))


@pytest.mark.parametrize("size", [1500, 4_000_000], ids=["log", "state"])
def test_training_goes_on_to_the_same_weights(inputs, tmp_path, size, monkeypatch):
    monkeypatch.setattr("realssa.training.loop._LOG_EVERY_STEPS", 1)
    command = "train --model tiny --data set --budget 20steps --set crop_s=0.4 --set loaders=0 --out {}"
    run(command.format(tmp_path / "plain"))
    with pytest.raises(OSError, match="too large"), files_end_at(size):
        run(command.format(tmp_path / "full"))
    run(command.format(tmp_path / "full"))
    plain, full = (realssa.models.checksum(realssa.models.load("tiny", tmp_path / name)) for name in ("plain", "full"))
    assert plain == full


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".mp4", ".mkv"])
def test_a_voice_that_misses_even_its_last_byte_does_not_replace_the_old_one(tmp_path, suffix):
    video, out = write_video(tmp_path / "talk.mp4", flat([90] * 25)), tmp_path / "out" / f"voice{suffix}"
    write_output(out, video, [noise(1)])
    before = contents(out.parent)
    assert len(read_audio(out)) >= 16_000
    for size in (10, out.stat().st_size // 2, out.stat().st_size - 1):
        with pytest.raises(OSError, match="too large"), files_end_at(size):
            write_output(out, video, [noise(1)])
        assert contents(out.parent) == before
