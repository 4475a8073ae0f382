"""LRS2-, LRS3- and VoxCeleb2-2Mix, and sets of three or four speakers in the same layout."""

import functools
import re
from pathlib import Path

import numpy as np

from realssa.datasets.foreign.base import ItemRow, Listing, TalkersExample, remark_on_size
from realssa.datasets.foreign.files import by_stem, child, count_samples, read_channels
from realssa.errors import RealssaError
from realssa.storage.file_cache import remembered
from realssa.units import Audio

# Ids are told apart by their fixed widths, since a video's name may hold underscores.
_UTTERANCES = {"VoxCeleb2": r"(id\d{5})_.{11}_\d{5}", "LRS2": r"(\d{12,})_\d{5}", "LRS3": r"(.{11})_\d{5}"}
_GAIN = r"-?\d+(?:\.\d+)?(?:e[-+]\d+)?"
_TEST_MIXTURES = {"LRS2": 3000, "LRS3": 3000, "VoxCeleb2": 2965}
_MOUTHS = (".npz", ".npy", ".pt")
_LEVELS_UP = 5  # from <top>/audio/wav16k/min/tt to <top>


class TwoMixExample(TalkersExample):
    """`_sounds` are the mixture, the target and the other speakers."""

    def _voices(self, name: str) -> Audio:
        mixture, target, *near = self._row["_sounds"]
        if name == "near":
            return np.stack([self._mono(path) for path in near])
        return self._mono(mixture if name == "mixture" else target)

    def _mono(self, path: str) -> Audio:
        channels = read_channels(Path(path))
        return self._whole(channels[0] if len(channels) == 1 else channels.mean(axis=0), path)


def listing(name: str, folders: dict[str, Path]) -> Listing:
    """`folders` gives each split's folder, which holds `mix`, `s1`, `s2` and so on."""
    folder = next(iter(folders.values()))
    speakers = _speakers(folder)
    if parsed := parse_name(next(iter(by_stem(folder, "mix"))), speakers):
        name = f"{parsed[0]}-{speakers}Mix"
    splits = {split: functools.partial(_rows, name, split, folder) for split, folder in folders.items()}
    return Listing(name, TwoMixExample, splits)


def parse_name(name: str, speakers: int) -> tuple[str, list[tuple[str, str, float]]] | None:
    """The corpus, and each speaker's utterance, group and gain in dB."""
    for corpus, pattern in _patterns(speakers).items():
        if match := pattern.fullmatch(name):
            parts = match.groups()
            return corpus, list(zip(parts[::3], parts[1::3], map(float, parts[2::3]), strict=True))
    return None


@functools.cache
def _patterns(speakers: int) -> dict[str, re.Pattern[str]]:
    return {corpus: re.compile("_".join([f"({each})_({_GAIN})"] * speakers)) for corpus, each in _UTTERANCES.items()}


def _rows(name: str, split: str, folder: Path) -> list[ItemRow]:
    """Each mixture once for each of its speakers."""
    mixtures = by_stem(folder, "mix")
    sources = [by_stem(folder, f"s{number + 1}") for number in range(_speakers(folder))]
    mouths, lengths = _mouths(folder), remembered(count_samples, mixtures.values(), f"Indexing {name}, {split}")
    rows, corpus, scene = [], "", f"{len(sources)}mix"
    for stem, mixture in mixtures.items():
        if not (parsed := parse_name(stem, len(sources))):
            raise RealssaError(
                f"{mixture} is not named UTTERANCE_GAIN for each of {len(sources)} speakers, with ids of LRS2, LRS3 "
                "or VoxCeleb2. Move it away, or unpack the set again."
            )
        corpus, talkers = parsed
        sounds, faces = [source[stem] for source in sources], [mouths[utterance] for utterance, _, _ in talkers]
        for own, (utterance, group, gain_db) in enumerate(talkers):
            others = [at for at in range(len(talkers)) if at != own]
            rows.append({
                "id": f"s{own + 1}_{stem}", "scene": scene, "samples": lengths[mixture], "text": "",
                "target_speaker": group, "target_clip": utterance, "n_near": len(others),
                "near_sir_db": [gain_db - talkers[at][2] for at in others],
                "_sounds": [mixture, sounds[own], *(sounds[at] for at in others)],
                "_faces": [faces[own]], "_near_faces": [faces[at] for at in others],
            })  # fmt: skip
    if split == "test" and len(sources) == 2:
        remark_on_size(name, split, len(mixtures), _TEST_MIXTURES[corpus])
    return rows


def _speakers(folder: Path) -> int:
    count = 2
    while child(folder, f"s{count + 1}"):
        count += 1
    return count


def _mouths(folder: Path) -> dict[str, str]:
    for above in (folder, *folder.parents[:_LEVELS_UP]):
        if found := child(above, "mouths") or child(above, "mouth") or child(above, "npz"):
            by_split = child(found, folder.name)
            return by_stem(found, by_split.name, _MOUTHS) if by_split else by_stem(above, found.name, _MOUTHS)
    raise RealssaError(
        f"No folder named mouths lies in or above {folder}. Put it beside the folder audio, or make a link to it there."
    )
