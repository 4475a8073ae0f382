"""LRS3 and LRS2, raw or as AV-HuBERT, Auto-AVSR and the separation literature prepare them.

Neither names its speakers. The talk (LRS3) or the programme (LRS2) stands in for the speaker.
"""

import functools
import re
from collections.abc import Iterator
from pathlib import Path

from realssa.corpora.corpus import Role
from realssa.corpora.layouts.base import Entry, Layout, Matches
from realssa.corpora.layouts.plain import clip_entry
from realssa.corpora.split_names import SPLIT_NAMES
from realssa.corpora.transcripts import plain
from realssa.corpora.tree import SOUNDS, Tree, without_suffix
from realssa.errors import RealssaError
from realssa.storage.text import read_text

_TALK, _PROGRAMME = r"[A-Za-z0-9_-]{11}", r"\d{19}"
_EITHER = f"{_TALK}|{_PROGRAMME}"


def _pattern(speaker: str, above: str = "") -> re.Pattern[str]:
    part = "pretrain|short-pretrain|trainval|test|main"
    return re.compile(rf"{above}/(?P<key>(?P<part>{part})/(?P<clip>(?P<speaker>{speaker})/\d{{5}}(?:_\d+)?))\.\w+$")


def _raw(tree: Tree, matches: Matches, role: Role) -> Iterator[Entry]:
    return (entry for entry, _ in _clips(tree, matches))


def _auto_avsr(tree: Tree, matches: Matches, role: Role) -> Iterator[Entry]:
    for entry, match in _clips(tree, matches):
        text = _twin(tree, entry.audio, match, match["folder"].replace("_video_", "_text_"), ".txt")
        yield entry._replace(transcript=text)


def _av_hubert(tree: Tree, matches: Matches, role: Role) -> Iterator[Entry]:
    texts = functools.cache(_av_hubert_texts)
    for file, match in matches:
        audio, video = _twin(tree, file, match, "audio", ".wav"), _twin(tree, file, match, "video", ".mp4")
        if match["folder"] == "video" or video not in tree.files:
            text = texts((tree.root / file).parents[3]).get(match["key"], "")
            entry = Entry(f"{match['key']}.mp4", audio, video, speaker=match["speaker"], text=text)
            reason = "" if audio else "has no sound file in audio/"
            yield entry._replace(split=SPLIT_NAMES.get(match["part"], ""), reason=reason)


def _npz(tree: Tree, matches: Matches, role: Role) -> Iterator[Entry]:
    clips: dict[str, Entry] = {}
    for file, match in matches:
        entry = clips.get(match["name"]) or Entry(f"{match['name']}.npz", speaker=match["speaker"])
        clips[match["name"]] = (
            entry._replace(audio=file) if file.lower().endswith(SOUNDS) else entry._replace(video=file)
        )
    for entry in clips.values():
        yield entry if entry.audio else entry._replace(reason="has no sound file of the same name")


def _clips(tree: Tree, matches: Matches) -> Iterator[tuple[Entry, re.Match[str]]]:
    listed = None
    for file, match in matches:
        if entry := clip_entry(tree, file):
            if listed is None and match["part"] == "main":
                listed = _lrs2_splits(tree, file)
            split = SPLIT_NAMES.get(match["part"]) or (listed or {}).get(match["speaker"], "")
            key = match["key"] + file.removeprefix(without_suffix(file))
            yield entry._replace(key=key, speaker=match["speaker"], split=split), match


def _lrs2_splits(tree: Tree, file: str) -> dict[str, str]:
    """Each programme's split, from the lists that are downloaded apart from the videos."""
    lists = {split: path for split in ("train", "val", "test") if (path := tree.nearest(file, f"{split}.txt"))}
    return {
        line.strip().partition("/")[0]: split for split, path in lists.items() for line in read_text(path).splitlines()
    }


def _twin(tree: Tree, file: str, match: re.Match[str], folder: str, suffix: str) -> str:
    """The same clip in a parallel folder, or "" if it is not there."""
    path = (tree.root / file).parents[3] / folder / f"{match['key']}{suffix}"
    return tree.relative(path) if path.exists() else ""


def _av_hubert_texts(root: Path) -> dict[str, str]:
    """Transcripts by id. The paths in the .tsv files are those of another machine, and are not used."""
    texts: dict[str, str] = {}
    pairs = [(root / "file.list", root / "label.list", 0)]
    pairs += [(table, table.with_suffix(".wrd"), 1) for table in sorted(root.glob("*_data/*.tsv"))]
    for names, words, header in pairs:
        if names.exists() and words.exists():
            ids = [line.split()[0] for line in read_text(names).splitlines()[header:] if line.strip()]
            lines = read_text(words).splitlines()
            if len(lines) < len(ids) or any(map(plain, lines[len(ids) :])):
                raise RealssaError(f"{names} lists {len(ids)} clips, but {words} has {len(lines)} lines. Restore both.")
            texts.update(zip(ids, map(plain, lines), strict=False))
    return texts


LRS3 = Layout("lrs3", _pattern(_TALK), _raw)
LRS2 = Layout("lrs2", _pattern(_PROGRAMME), _raw)
AUTO_AVSR = Layout("lrs-auto-avsr", _pattern(_EITHER, r"/(?P<folder>lrs[23]_video_seg\d+s)"), _auto_avsr)
AV_HUBERT = Layout(
    "lrs-av-hubert",
    _pattern(_EITHER, "/(?P<folder>audio|video)"),
    _av_hubert,
    ignored=_pattern(_EITHER, "(?<!/audio)(?<!/video)"),  # the raw clips, which its scripts leave in place
)
NPZ = Layout(
    "lrs-npz",
    re.compile(rf"/(?P<name>(?P<speaker>{_EITHER})_\d{{5}})\.(?i:npz|wav)$"),
    _npz,
    ignored=re.compile(r"/(tr|cv|tt)/(mix|s\d)/"),  # ready-made mixtures and their parts
)
