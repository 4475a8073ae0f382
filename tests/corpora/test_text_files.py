"""Transcripts and realssa.toml, as people save them."""

import tomllib

import pytest

from realssa.corpora import configured_corpora
from realssa.corpora.config import record_corpus
from realssa.corpora.transcripts import read_transcript
from realssa.errors import RealssaError


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "realssa.toml"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_transcripts_in_any_encoding(tmp_path, encoding, end):
    lines = [
        "",
        "Text:  CAFÉ  OPEN ",
        "Conf:  4",
        "",
        "WORD\tSTART\tEND",
        "CAFÉ 0 0.25 1",
        "OPEN\t0.25\t0.5\t1",
        "",
        "",
    ]
    (tmp_path / "a.txt").write_bytes(end.join(lines).encode(encoding))
    assert read_transcript(tmp_path / "a.txt") == ("CAFÉ OPEN", [("CAFÉ", 0, 4000), ("OPEN", 4000, 8000)])


@pytest.mark.parametrize(
    "text", ["[corpora]\nnoise = 'bruit é'\nevents = 'demo'", 'Noise="bruit é/ "\r\nEVENTS = "Demo"\r\n']
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_flags_go_over_the_file(config, text, encoding):
    config.write_bytes(text.encode(encoding))
    assert configured_corpora({"events": None}) == {"noise": str(config.parent / "bruit é"), "events": "demo"}
    assert configured_corpora({"noise": "demo", "target": "./demo"})["target"] == str(config.parent / "demo")
    assert configured_corpora({"noise": "demo"})["noise"] == "demo"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("noice = 'a'", "noice is not a role"),
        ("noise = 3", "not a folder"),
        ('noise = "D:\\temp\\noise"', "single quotes"),
        ("noise = a", "not valid TOML"),
        ("noise = ''", "empty"),
        ("noise = 'a'\n[corpora]\nnoise = 'b'", "twice"),
    ],
)
def test_mistakes_are_named(config, text, message):
    config.write_text(text)
    with pytest.raises(RealssaError, match=message):
        configured_corpora({})


@pytest.mark.parametrize(
    "text", ["", "# mine\n", "# mine\nNoise = 'old'\nevents = 'demo'", "# mine\n[Corpora]\nevents = 'demo'\n"]
)
def test_recording_a_folder_keeps_the_rest(config, text):
    config.write_text(text)
    before = configured_corpora({})
    record_corpus("noise", config.parent / 'a "b"\\c')
    assert configured_corpora({}) == before | {"noise": str(config.parent / 'a "b"\\c')}
    assert config.read_text().startswith(text[:6])
    assert tomllib.loads(config.read_text())
