import hashlib
import http.server
import io
import tarfile
import threading
import zipfile

import pytest
import soundfile

from realssa.corpora import configured_corpora, open_corpus
from realssa.corpora.downloading import download_corpus
from realssa.corpora.offers import OFFERS
from realssa.errors import RealssaError
from realssa.storage.atomic import sole_writer
from tests.conftest import files_end_at
from tests.media.making import RATE, noise, write_clip


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server, wanted = self.server, self.headers["Range"]
        server.asked.append((self.path[1:], wanted))
        if not self.headers["User-Agent"].startswith("realssa/"):  # as Zenodo does for a library's own
            return self.send_error(403)
        if (content := server.files.get(self.path[1:])) is None:
            return self.send_error(404)
        start = int(wanted[6:-1]) if wanted and server.ranges else 0
        if start >= len(content):
            return self.send_error(416)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", server.claimed_bytes or len(content) - start)
        self.end_headers()
        return self.wfile.write(content[start : server.cut_at])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as local:
        local.files, local.asked, local.ranges, local.cut_at, local.claimed_bytes = {}, [], True, None, None
        local.url = f"http://127.0.0.1:{local.server_port}"
        threading.Thread(target=local.serve_forever, args=(0.01,), daemon=True).start()
        yield local
        local.shutdown()


def sound(kind="WAV", seconds=1):
    file = io.BytesIO()
    soundfile.write(file, noise(seconds), RATE, format=kind)
    return file.getvalue()


def zipped(files):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def serve_librispeech(server, monkeypatch, part, name, content=b"", link=""):
    file, member = io.BytesIO(), tarfile.TarInfo(name)
    member.size, member.linkname, member.type = len(content), link, tarfile.SYMTYPE if link else tarfile.REGTYPE
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(content))
    server.files[f"{part}.tar.gz"] = file.getvalue()
    monkeypatch.setitem(OFFERS["librispeech"].archives, f"{part}.tar.gz", hashlib.md5(file.getvalue()).hexdigest())


def test_the_command_shows_the_licence_and_records_the_folder(server, cli, tmp_path):
    server.files["master.zip"] = zipped({"ESC-50-master/audio/1-1-A-0.wav": sound()})
    assert "CC BY-NC 3.0" in cli("download", "ESC-50", "--mirror", server.url, cwd=tmp_path)
    assert open_corpus(configured_corpora({})["events"], "events").layout == "esc50"


def test_parts_add_up_and_finished_ones_are_kept(server, monkeypatch, tmp_path):
    for seconds, part in enumerate(("dev-clean", "test-clean"), 1):
        name = f"LibriSpeech/{part}/{seconds}/2/{seconds}-2-0000.flac"
        serve_librispeech(server, monkeypatch, part, name, sound("FLAC", seconds))
    download_corpus("librispeech", tmp_path, ["dev-clean"], server.url)
    folder = download_corpus("librispeech", tmp_path, ["dev-clean", "test-clean"], server.url)
    assert server.asked == [("dev-clean.tar.gz", None), ("test-clean.tar.gz", None)]
    assert open_corpus(configured_corpora({})["speech"], "speech").clips["split"].to_pylist() == ["val", "test"]
    assert not list(folder.glob("*.gz"))


def test_grid_and_wham_open_as_downloaded(server, tmp_path):
    server.files["s1.zip"] = zipped(
        {"s1/bbaf2n.mp4": write_clip(tmp_path / "a.mp4", 0).read_bytes(), "__MACOSX/s1/._a.mpg": ""}
    )
    server.files["wham_noise.zip"] = zipped({"wham_noise/tt/40pc020b_0.52421_409c021e_-0.52421.wav": sound()})
    download_corpus("grid", tmp_path, ["s1"], server.url)
    download_corpus("wham", tmp_path, (), server.url)
    assert [open_corpus(place, role).layout for role, place in configured_corpora({}).items()] == ["grid", "wham"]


def test_grid_is_downloaded_for_a_list_of_speakers(server, tmp_path):
    server.files = {name: zipped({f"{name[:-4]}/a.txt": name}) for name in OFFERS["grid"].archives}
    folder = download_corpus("grid", tmp_path, mirror=server.url, speakers=["2, S20 - s22", "02"])
    assert [name for name, _ in server.asked] == ["alignments.zip", "s2.zip", "s20.zip", "s22.zip"]
    assert sorted(path.parent.name for path in folder.rglob("a.txt")) == ["alignments", "s2", "s20", "s22"]
    for bad in ("21", "0-3", "30-35", "5-2", "ann", " "):
        with pytest.raises(RealssaError, match="Give a list like"):
            download_corpus("grid", tmp_path, mirror=server.url, speakers=[bad])
    with pytest.raises(RealssaError, match="not published by speaker"):
        download_corpus("wham", tmp_path, mirror=server.url, speakers=["1"])


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_connection_is_resumed(server, tmp_path, ranges):
    server.files["master.zip"], server.cut_at, server.ranges = zipped({"a.wav": sound(seconds=9)}), 140_000, ranges
    with pytest.raises(RealssaError, match="Run the command again"):
        download_corpus("esc50", tmp_path, (), server.url)
    assert configured_corpora({}) == {}
    server.cut_at = None
    assert (download_corpus("esc50", tmp_path, (), server.url) / "a.wav").read_bytes() == sound(seconds=9)
    assert 0 < int(server.asked[1][1][6:-1]) <= 140_000


def test_a_full_disk_keeps_what_was_downloaded(server, tmp_path):
    server.files["master.zip"] = zipped({"ESC-50-master/audio/1-1-A-0.wav": (content := sound(seconds=5))})
    with pytest.raises(OSError, match=r"too large.*esc50"), files_end_at(100_000):
        download_corpus("esc50", tmp_path, mirror=server.url)
    assert configured_corpora({}) == {}
    folder = download_corpus("esc50", tmp_path, mirror=server.url)
    assert server.asked[-1][1] == "bytes=100000-" and next(folder.rglob("*.wav")).read_bytes() == content


def test_a_second_download_of_the_same_corpus_is_refused(server, tmp_path):
    with sole_writer(tmp_path / "esc50"), pytest.raises(RealssaError, match="Another run"):
        download_corpus("esc50", tmp_path, mirror=server.url)
    assert not server.asked


def test_a_run_killed_while_unpacking_goes_on(server, tmp_path):
    server.files["master.zip"] = zipped({"a.wav": sound()})
    (tmp_path / "esc50/.unpacking").mkdir(parents=True)
    (tmp_path / "esc50/.unpacking/half.wav").touch()
    (tmp_path / "esc50/.master.zip").write_bytes(server.files["master.zip"])
    assert [path.name for path in download_corpus("esc50", tmp_path, (), server.url).rglob("*.wav")] == ["a.wav"]


def test_a_wrong_checksum_unpacks_nothing(server, monkeypatch, tmp_path):
    serve_librispeech(server, monkeypatch, "dev-clean", "a.flac")
    monkeypatch.setitem(OFFERS["librispeech"].archives, "dev-clean.tar.gz", "0" * 32)
    with pytest.raises(RealssaError, match="checksum md5:0000"):
        download_corpus("librispeech", tmp_path, ["dev-clean"], server.url)
    assert {path.name for path in (tmp_path / "librispeech").iterdir()} <= {".lock"}


@pytest.mark.parametrize("name", ["../../out.wav", "..\\..\\out.wav", "{}/out.wav", "link"])
def test_members_cannot_leave_the_folder(server, monkeypatch, tmp_path, name):
    serve_librispeech(
        server, monkeypatch, "dev-clean", name.format(tmp_path), link=str(tmp_path) if name == "link" else ""
    )
    with pytest.raises(RealssaError, match="is a link or lies outside"):
        download_corpus("librispeech", tmp_path, ["dev-clean"], server.url)
    assert [path.name for path in tmp_path.iterdir()] == ["librispeech"]
    assert not list(tmp_path.rglob("*out.wav"))


def test_other_failures_name_their_cause(server, tmp_path):
    server.files["wham_noise.zip"] = b"<html>Moved</html>"
    for name, parts, message in (
        ("esc50", (), "404"),
        ("wham", (), "not a whole"),
        ("lrs3", (), "Choose from"),
        ("grid", ["s21"], "no part"),
    ):
        with pytest.raises(RealssaError, match=message):
            download_corpus(name, tmp_path, parts, server.url)
    server.claimed_bytes = 10**18
    with pytest.raises(RealssaError, match="Make room"):
        download_corpus("wham", tmp_path, (), server.url)
