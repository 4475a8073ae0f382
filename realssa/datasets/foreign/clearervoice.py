"""ClearerVoice's sets: whole utterances that a list names, mixed on access."""

import functools
import os
from collections import defaultdict
from functools import cached_property
from pathlib import Path

import numpy as np

from realssa.datasets.foreign.base import ItemRow, Listing, TalkersExample, video_mouths
from realssa.datasets.foreign.clearervoice_list import Line, read_list
from realssa.errors import RealssaError
from realssa.media.audio import fitted, read_audio
from realssa.media.containers import MediaFile, UnusableError
from realssa.media.mouths import NoFaceError, is_black, require_lit
from realssa.storage.listing import visible_entries
from realssa.units import MOUTH_PX, SAMPLE_RATE, Audio, Mouth

_LEVELS_UP = 2
_PROBED_LINES = 20


class ClearerVoiceExample(TalkersExample):
    """`_sounds` and `_gains_db` list the target first."""

    defining = ("id", "samples", "_gains_db")

    def _voices(self, name: str) -> Audio:
        if name == "mixture":
            return self._stems.sum(axis=0)
        return self._stems[0] if name == "target" else self._stems[1:]

    @cached_property
    def _stems(self) -> Audio:
        """Each voice at the target's power times its gain, over the largest gain; the mixture peaks at 1 at most."""
        paths = self._row["_sounds"]
        voices = np.stack([fitted(read_audio(Path(path)), self._samples) for path in paths]).astype(np.float64)
        powers = np.mean(voices**2, axis=1)
        if not powers.all():
            raise UnusableError(paths[powers.argmin()], "is silent")
        gains = 10 ** (np.array(self._row["_gains_db"]) / 20)
        voices *= (np.sqrt(powers[0] / powers) * gains / gains.max())[:, None]
        return (voices / max(1.0, np.abs(voices.sum(axis=0)).max())).astype(np.float32)

    def _lips(self, face: MediaFile) -> Mouth:
        assert isinstance(face, Path)
        try:
            return self._in_step(video_mouths(face))
        except NoFaceError:
            return self._in_step(_central_crops(face))


def _central_crops(video: Path) -> Mouth:
    """ClearerVoice's own crop, the middle half of the picture. These videos are tracks of the talker's face."""
    import cv2

    from realssa.media.video import Film

    crops = []
    for picture in Film(video).pictures("gray"):
        top, left = (side // 4 for side in picture.shape)
        crops.append(cv2.resize(picture[top:-top, left:-left], (MOUTH_PX, MOUTH_PX), interpolation=cv2.INTER_AREA))
    if not crops:
        raise UnusableError(video, "has no picture")
    frames = np.array(crops, np.uint8)
    require_lit(is_black(frames), video)
    return frames


def listing(path: Path) -> Listing:
    """The set that the list at `path` describes."""
    by_split = defaultdict(list)
    for line in read_list(path):
        by_split[line.split].append(line)
    splits = {split: functools.partial(_rows, path, lines) for split, lines in by_split.items()}
    name = f"ClearerVoice-{path.parent.name}-{path.stem.removeprefix('mixture_data_list_')}"
    return Listing(name, ClearerVoiceExample, splits)


def _rows(path: Path, lines: list[Line]) -> list[ItemRow]:
    probes = [line.talkers[0].path for line in lines[:_PROBED_LINES]]
    if not (video_root := _root(path, probes, ".mp4", "video")):
        raise RealssaError(
            f"No folder beside {path} holds {probes[0]}.mp4. "
            "Make links named video and audio beside the list, to the corpus's two root folders."
        )
    audio_root = _root(path, probes, ".wav", "audio")
    exists, corpus = functools.cache(os.path.isfile), str(video_root.resolve())
    rows = []
    for line in lines:
        faces = [f"{video_root}/{talker.path}.mp4" for talker in line.talkers]
        sounds = [f"{audio_root}/{talker.path}.wav" for talker in line.talkers] if audio_root else faces
        if missing := [file for file in (*sounds, faces[0]) if not exists(file)]:
            raise RealssaError(
                f"{path}, line {line.number}, names {missing[0]}, which is missing. Complete the corpus, "
                "or restore the original list if a spreadsheet has changed its ids."
            )
        target, *near = line.talkers
        rows.append({
            "id": "_".join(f"{t.path.partition('/')[2].replace('/', '_')}_{t.gain_db:.5g}" for t in line.talkers),
            "scene": f"{len(line.talkers)}mix", "samples": round(line.duration_s * SAMPLE_RATE), "text": "",
            "target_speaker": target.person, "target_clip": target.path, "n_near": len(near),
            "near_sir_db": [target.gain_db - talker.gain_db for talker in near],
            "_gains_db": [round(talker.gain_db, 6) + 0.0 for talker in line.talkers],  # a spreadsheet drops digits
            "_sounds": sounds, "_faces": faces[:1], "_corpus": corpus,
            "_near_faces": [face if exists(face) else "" for face in faces[1:]],
        })  # fmt: skip
    return rows


def _root(path: Path, probes: list[str], suffix: str, usual_name: str) -> Path | None:
    """The nearest folder that holds the list's files: the list's own, one above it, or a subfolder of those."""
    for above in path.parents[: _LEVELS_UP + 1]:
        beside = (
            [Path(entry.path) for entry in visible_entries(above) if entry.is_dir()]
            if os.access(above, os.R_OK)
            else []
        )
        roots = [root for root in (above, *beside) if any(os.path.isfile(f"{root}/{p}{suffix}") for p in probes)]  # noqa: PTH113
        roots = [root for root in roots if root.name.lower() == usual_name] or roots
        if len({root.resolve() for root in roots}) > 1:
            raise RealssaError(
                f"Both {roots[0]} and {roots[1]} hold the {usual_name} of {path}. "
                f"Make a link named {usual_name} to the right one, beside the list."
            )
        if roots:
            return roots[0]
    return None
