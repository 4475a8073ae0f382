"""Claims, tar members, listings and the cache of what is known about files."""

import os
import tarfile

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from realssa import RealssaError
from realssa.storage.claims import Claim
from realssa.storage.file_cache import opened_once, remembered, remembered_table
from realssa.storage.listing import files_under
from realssa.storage.settings import Strict
from realssa.storage.tars import member_spans, read_span
from tests.formats.builders import put, shard


class Order(Strict):
    seed: int = 0
    settings: dict[str, int] = {}  # noqa: RUF012
    budget: int = 1


def claim(folder, job=None, **options):
    return Claim(folder, job or Order(), "run", (".work/job.json", "done.json"), **options)


def test_the_same_job_goes_on_and_another_is_told_what_differs(tmp_path):
    job = Order(settings={"depth": 3})
    assert claim(tmp_path / "new", job).found() is None
    with claim(tmp_path, job).held():
        put(tmp_path / "output", "")
        with pytest.raises(RealssaError, match="Another run"), claim(tmp_path, job).held():
            pass
    assert claim(tmp_path, job).found() == job
    assert claim(tmp_path, job.model_copy(update={"budget": 9}), may_differ=("budget",)).found() == job
    with pytest.raises(RealssaError, match=r"its seed is 0, not 1; settings\.depth is 3, not 4\. Choose another --out"):
        claim(tmp_path, Order(seed=1, settings={"depth": 4})).take()
    assert claim(tmp_path, job).found() == job


def test_a_finished_record_with_more_fields_is_recognised(tmp_path):
    put(tmp_path / "done.json", '{"seed": 0, "files": 12}')
    assert claim(tmp_path).found() == Order()


@pytest.mark.parametrize("content", ["", "[1]", "\0" * 40, '{"seed": "x"}'])
def test_a_damaged_record_is_named(tmp_path, content):
    put(tmp_path / ".work/job.json", content)
    with pytest.raises(RealssaError, match=r"job\.json is damaged"):
        claim(tmp_path).found()


def test_a_strangers_folder_is_refused_and_left_as_it_was(tmp_path):
    put(tmp_path / "notes.txt", "mine")
    with pytest.raises(RealssaError, match=r"holds notes\.txt"), claim(tmp_path).held():
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
    assert claim(tmp_path, own_files=("log.csv",)).found() is None
    with pytest.raises(RealssaError, match="is a file"):
        claim(tmp_path / "notes.txt").found()


@given(st.lists(st.binary(max_size=1100), max_size=4), st.floats(0, 0.99))
def test_members_read_back_and_a_cut_archive_is_refused(tmp_path_factory, contents, kept):
    path = tmp_path_factory.mktemp("tar") / "a.tar"
    members = {f"{'long/' * 30}{number}": content for number, content in enumerate(contents)}
    shard(path, members)
    assert {name: read_span(path, *span) for name, span in member_spans(path).items()} == members
    with tarfile.open(path) as archive:
        archive.getmembers()
        os.truncate(path, int(kept * archive.offset))
    with pytest.raises(RealssaError, match="cut short"):
        member_spans(path)


def test_a_listing_follows_links_once_and_skips_clutter(tmp_path):
    for name in ("b/2.wav", "b/._2.wav", "a.wav", "__MACOSX/a.wav", ".git/x"):
        put(tmp_path / name, "")
    (tmp_path / "b/loop").symlink_to(tmp_path)
    (tmp_path / "c").symlink_to(tmp_path / "b")
    assert list(files_under(tmp_path)) == ["a.wav", "b/2.wav", "c/2.wav"]


class Reader:
    def __init__(self, folder):
        self.paths, self.read = [str(put(folder / name, name)) for name in "abc"], []

    def content(self, path):
        self.read.append(path.name)
        return path.read_text() if path.read_text() != "bad" else 1 / 0

    def run(self):
        self.read.clear()
        return list(remembered(self.content, self.paths, "").values()), sorted(self.read)


def test_only_changed_files_are_read_again_and_a_failed_run_resumes(tmp_path):
    reader = Reader(tmp_path)
    put(tmp_path / "c", "bad")
    with pytest.raises(ZeroDivisionError):
        reader.run()
    for content in "xyz":  # of one size, and as quickly after one another as can be
        put(tmp_path / "c", content)
        assert reader.run() == (["a", "b", content], ["c"])
    assert reader.run() == (["a", "b", "z"], [])


DAMAGES = {
    "emptied": lambda content: b"",
    "zeroed": lambda content: bytes(len(content)),
    "cut": lambda content: content[:-9],
    "altered": lambda content: content.replace(b'"b"', b'"q"'),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_cache_file_is_made_again(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("REALSSA_CACHE", str(tmp_path / "cache"))
    reader = Reader(tmp_path)
    reader.run()
    (memory,) = tmp_path.glob("cache/*/*")
    memory.write_bytes(DAMAGES[damage](memory.read_bytes()))
    assert [reader.run(), reader.run()] == [(list("abc"), list("abc")), (list("abc"), [])]


@pytest.mark.parametrize("keep", [remembered_table, opened_once])
def test_a_table_is_kept_until_its_file_changes(tmp_path, keep):
    calls = []

    def words(path):
        calls.append(path)
        return pa.table({"word": pa.array(path.read_text().split(), pa.string())})

    for text in ("one two", ""):
        path = put(tmp_path / "file", text)
        assert [keep(words, path)["word"].to_pylist() for _ in range(2)] == [text.split()] * 2
    assert len(calls) == 2
