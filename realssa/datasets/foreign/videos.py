"""Any folder of real videos, with optional transcripts and enrolment audio."""

import posixpath
import re
from pathlib import Path

from realssa.corpora.layouts.base import Entry
from realssa.corpora.layouts.plain import clip_entry
from realssa.corpora.transcripts import read_transcript
from realssa.corpora.tree import ARRAYS, SOUNDS, VIDEOS, Tree, without_suffix
from realssa.datasets.foreign.base import Listing
from realssa.datasets.foreign.recordings import recorded_listing
from realssa.datasets.item_names import Names
from realssa.datasets.transcript_tables import read_transcripts
from realssa.errors import RealssaError
from realssa.media.containers import opened
from realssa.terminal import console

_ENROLMENT = re.compile(r"(?:^|[/._ -])enroll?(?:ments?)?(?=$|/)|(?:^|/)references?(?=/)", re.IGNORECASE)
_TRANSCRIPTS = re.compile(r"transcript(?:ion)?s?(?:\.\w+)?", re.IGNORECASE)


def listing(name: str, root: Path) -> Listing | None:
    """None if the folder holds no video. A first-level subfolder is a speaker."""
    tree = Tree(root)
    heads = (clip_entry(tree, file) for file in tree.having(VIDEOS + ARRAYS) if not _is_enrolment(file))
    clips = [clip for clip in heads if clip and not clip.reason]
    if not clips:
        return None
    keys = [without_suffix(clip.key) for clip in clips]
    listed, voices = _listed_texts(tree, Names(keys)), _voices(tree)
    rows, unused, spellings = [], set(voices.values()), dict[str, str]()
    for key, clip in zip(keys, clips, strict=True):
        voice = next((voices[owner] for owner in _owners(key) if owner in voices), None)
        unused.discard(voice or "")
        speaker = key.partition("/")[0] if "/" in key else ""
        rows.append({
            "id": key, "scene": "real", "recording": key, "part": 0,
            "text": listed.get(key) or (read_transcript(root / clip.transcript)[0] if clip.transcript else ""),
            "target_speaker": spellings.setdefault(speaker.casefold(), speaker),
            "_sounds": [str(root / file) for file in (_sound(root, clip), voice) if file],
            "_faces": [str(root / clip.video)],
        })  # fmt: skip
    if unused:
        console.print(f"{len(unused)} enrolment files are used by no video, such as {root / min(unused)}.")
    return recorded_listing(name, rows)


def _sound(root: Path, clip: Entry) -> str:
    """A video's own sound comes first: a sound file of the same name may well be the voice extracted from it."""
    if clip.audio == clip.key or not clip.key.lower().endswith(VIDEOS):
        return clip.audio
    with opened(root / clip.key) as container:
        return clip.key if container.streams.audio else clip.audio


def _is_enrolment(file: str) -> bool:
    return bool(_ENROLMENT.search(without_suffix(file)))


def _listed_texts(tree: Tree, names: Names) -> dict[str, str]:
    lists = [top for top in dict.fromkeys(file.partition("/")[0] for file in tree.files) if _TRANSCRIPTS.fullmatch(top)]
    if len(lists) > 1:
        raise RealssaError(f"{tree.root} has both {lists[0]} and {lists[1]}. Keep one of them there.")
    return read_transcripts(tree.root / lists[0], names) if lists else {}


def _voices(tree: Tree) -> dict[str, str]:
    """Enrolment files by their path less the word for enrolment, which is the video or folder that they are for."""
    files = filter(_is_enrolment, tree.having(SOUNDS + VIDEOS))
    return {_ENROLMENT.sub("", without_suffix(file)).strip("/").casefold(): file for file in files}


def _owners(key: str) -> list[str]:
    """The video, and then each folder above it."""
    owners = [key.casefold()]
    while owners[-1]:
        owners.append(posixpath.dirname(owners[-1]))
    return owners
