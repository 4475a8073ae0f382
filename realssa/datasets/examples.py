"""Examples of generated data sets: rendered from a recipe, or read from a shard where it has the stem."""

import hashlib
from functools import cached_property
from pathlib import Path

import numpy as np

from realssa.datasets.base import Example
from realssa.datasets.card import MANIFEST, read_card
from realssa.datasets.manifest import as_track
from realssa.datasets.mouths import INDEX, StoredMouths
from realssa.datasets.origins import SetCorpora
from realssa.datasets.rows import Rows
from realssa.datasets.shards import ShardMember, decode_audio, from_pcm, read_member, to_pcm
from realssa.datasets.writing import ENGINES, STORED, is_silent
from realssa.errors import RealssaError
from realssa.media.degradation import VideoFaults, degrade
from realssa.simulation import faces
from realssa.simulation.excerpts import Excerpts
from realssa.simulation.recipe import Recipe, Track
from realssa.simulation.renderer import Measurements, Stems, render, render_crop
from realssa.storage.file_cache import opened_once
from realssa.units import SAMPLES_PER_FRAME, Audio, Mouth


class Home:
    """What the examples of one data set share. The indexes grow with the set, so they travel with no task."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.card = folder, read_card(folder)
        self.corpora = SetCorpora(self.card, folder)

    @property
    def rows(self) -> Rows:
        """The manifest."""
        return opened_once(Rows, self.folder / MANIFEST)

    @property
    def mouths(self) -> StoredMouths:
        """The stored mouth frames."""
        return opened_once(StoredMouths, self.folder / INDEX)


class GeneratedExample(Example):
    """Stems are mixed on first access, and rounded to 16 bits as stored ones are.

    A subclass supplies the recipe and `_rest_frame`, and says where the mouths come from.
    """

    recipe: Recipe
    _rest_frame: int | None

    def __init__(self, home: Home, target: Track, samples: int, video: VideoFaults, seed: int) -> None:
        self._home, self._target, self._samples, self._video, self._seed = home, target, samples, video, seed
        self._mics, self.speaker = home.card.mics, target.speaker
        self.mouth_key = f"{target.clip.digest}-{target.start}-{target.samples}"
        if target.absent or samples != target.samples or video != VideoFaults():
            changes = target.absent, target.at, samples, video, seed
            self.mouth_key += f"+{hashlib.sha256(repr(changes).encode()).hexdigest()[:16]}"

    def read_stem(self, name: str) -> Audio:
        return self._as_given(name, self._all_mics(name), self._samples)

    def read_mouth(self) -> Mouth:
        frames = self._frames_of(self._target)
        if frames is None:
            raise RealssaError(f"{self._home.folder} lacks the mouth frames of {self.id}. Generate the set again.")
        return degrade(faces.in_step(frames, self._target, self._samples, self._rest_frame), self._video, self._seed)

    @cached_property
    def near_mouths(self) -> list[Mouth | None]:
        """For each near talker, lips in step with the mixture, or None without video."""
        mouths = []
        for track in self.recipe.near:
            frames = self._frames_of(track) if track.clip.video and track.clip.key not in self._moved() else None
            mouths.append(None if frames is None else faces.in_step(frames, track, self._samples))
        return mouths

    @cached_property
    def rendered(self) -> tuple[Stems, Measurements]:
        """The recipe, mixed from the corpora."""
        return render(self.recipe, self._home.corpora.stores, ENGINES[self._home.card.engine])

    def _as_given(self, name: str, stem: Audio | None, samples: int) -> Audio:
        """Zeros for a stem with no source, and no axis for a single microphone."""
        if stem is None:
            shape = (self._mics, samples)
            stem = np.zeros((0, *shape) if name == "near" else shape, np.float32)
        return stem[..., 0, :] if self._mics == 1 else stem

    def _all_mics(self, name: str) -> Audio | None:
        """None if the recipe has no such source."""
        return None if is_silent(self.recipe, name) else from_pcm(to_pcm(getattr(self.rendered[0], name)))

    def _moved(self) -> list[str]:
        raise NotImplementedError

    def _frames_of(self, track: Track) -> Mouth | None:
        raise NotImplementedError


class RenderedExample(GeneratedExample):
    """Of a recipe that is not in the manifest. It may use frames that the set does not store."""

    def __init__(self, home: Home, recipe: Recipe) -> None:
        super().__init__(home, recipe.target, recipe.samples, recipe.video, recipe.seed)
        self.id, self.text, self.recipe, self._mics = recipe.id, recipe.spoken, recipe, recipe.microphones

    @cached_property
    def _rest_frame(self) -> int | None:  # type: ignore[override]
        return faces.find_rest(self.recipe, self._home.corpora.stores["target"])

    def _moved(self) -> list[str]:
        return self.rendered[1].moved

    def _frames_of(self, track: Track) -> Mouth | None:
        store = self._home.corpora.stores[track.role]
        if track.role != "target" and not store.has_mouth(track.clip):
            return None
        return faces.own_frames(store.mouth(track.clip), 0, track)


class FreshExample(RenderedExample):
    """A new mixture for training, of which a crop can be had without rendering the rest."""

    _crop: tuple[tuple[int, int], Stems] | None = None

    @cached_property
    def voice(self) -> Audio:
        """The dry target, on the mixture's timeline."""
        dry = Excerpts(self._home.corpora.stores).once(self._target)
        return np.concatenate([dry, np.zeros(self._samples - len(dry), np.float32)])

    def cropped(self, stem: str, first: int, frames: int) -> Audio:
        """The stems of one crop belong together, but their levels are near those of the whole stems, not equal."""
        window = first * SAMPLES_PER_FRAME, frames * SAMPLES_PER_FRAME
        if self._crop is None or self._crop[0] != window:
            home = self._home
            self._crop = window, render_crop(self.recipe, home.corpora.stores, ENGINES[home.card.engine], *window)
        return self._as_given(stem, getattr(self._crop[1], stem), 0)


class StoredExample(GeneratedExample):
    """One row of the manifest, if need be with other `video`. Most of the recipe is read only if asked for."""

    def __init__(self, home: Home, row: int, video: VideoFaults | None = None) -> None:
        brief = home.rows.brief(row)
        video = video or VideoFaults(**brief["recipe"]["video"])
        super().__init__(home, as_track(brief["target_track"]), brief["samples"], video, brief["recipe"]["seed"])
        self.id, self.text, self.shard = brief["id"], brief["text"], home.folder / brief["shard"]
        self.members = [ShardMember(**member) for member in brief["members"]]
        self._row, self._was_moved, self._rest_frame = row, brief["moved"], brief["rest_frame"]

    @cached_property
    def recipe(self) -> Recipe:  # type: ignore[override]
        """Every decision about this mixture."""
        return self._home.rows.recipe(self._row)._replace(video=self._video)

    def _all_mics(self, name: str) -> Audio | None:
        if name not in STORED[self._home.card.stems]:
            return super()._all_mics(name)
        files = [decode_audio(read_member(self.shard, each)) for each in self.members if each.name.startswith(name)]
        if not files:
            return None
        return np.stack(files) if name == "near" else files[0]

    def _moved(self) -> list[str]:
        return self._was_moved

    def _frames_of(self, track: Track) -> Mouth | None:
        return self._home.mouths.read(track)
