"""The dry audio of a recipe's tracks."""

import itertools
from collections.abc import Mapping

import numpy as np

from realssa.corpora import Clip, Store
from realssa.simulation.recipe import Track
from realssa.units import SAMPLE_RATE, Audio

_FADE = SAMPLE_RATE // 100
_LONGEST_RESPONSE = 10 * SAMPLE_RATE


def is_audible(excerpt: Audio, floor: float = 1e-3) -> bool:
    """Whether it rises above `floor`, as a share of its clip's peak, before its last tenth."""
    body = excerpt[: len(excerpt) - len(excerpt) // 10]
    return bool(np.abs(body[::64]).max() > floor or np.abs(body).max() > floor)


class Excerpts:
    """Reads for one mixture. An excerpt that falls in silence moves to its clip's first loud sample: see `moved`."""

    def __init__(self, stores: Mapping[str, Store]) -> None:
        self._stores = stores
        self.moved: list[str] = []

    def once(self, track: Track, faded: bool = False) -> Audio:
        """The track from the mixture's start to its own end. One that is `faded` begins and ends without a click."""
        if track.absent:
            return np.zeros(track.at + 1, np.float32)
        excerpt = self._stores[track.role].audio(track.clip, track.start, track.samples)
        if track.kind != "events" and not is_audible(excerpt):
            excerpt = self._from_first_sound(track)[: track.samples]
        if faded:
            ramp = np.linspace(0, 1, min(_FADE, len(excerpt) // 4), dtype=np.float32)
            excerpt[: len(ramp)] *= ramp
            excerpt[len(excerpt) - len(ramp) :] *= ramp[::-1]
        return np.concatenate([np.zeros(track.at, np.float32), excerpt]) if track.at else excerpt

    def repeated(self, track: Track, samples: int) -> Audio:
        """`samples` of a track that began before the mixture, and is cross-faded into itself where it ends."""
        store, phase = self._stores[track.role], -track.at
        if phase + samples <= track.samples:
            excerpt = store.audio(track.clip, track.start + phase, samples)
        else:
            excerpt = _looped(store.audio(track.clip, track.start, track.samples), phase, samples)
        return excerpt if is_audible(excerpt) else _looped(self._from_first_sound(track), 0, samples)

    def response(self, role: str, clip: Clip) -> Audio:
        """A measured response from 1 ms before its direct sound, so that the lips stay in step."""
        response = self._stores[role].audio(clip, 0, _LONGEST_RESPONSE)
        return response[max(0, _first_loud(response) - SAMPLE_RATE // 1000) :]

    def _from_first_sound(self, track: Track) -> Audio:
        self.moved.append(track.clip.key)
        whole = self._stores[track.role].audio(track.clip)
        return whole[_first_loud(whole) :]


def _first_loud(signal: Audio) -> int:
    size = np.abs(signal)
    return int(np.argmax(size >= size.max() / 10))


def _looped(whole: Audio, phase: int, samples: int) -> Audio:
    fade = min(_FADE, len(whole) // 4)
    period = len(whole) - fade
    ramp = np.sqrt((np.arange(fade, dtype=np.float32) + 0.5) / max(fade, 1))
    seam = whole[:fade] * ramp + whole[period:] * ramp[::-1]
    wanted = []
    for part in itertools.chain([whole[:period]], itertools.cycle([seam, whole[fade:period]])):
        wanted.append(part[phase : phase + samples])
        phase, samples = max(0, phase - len(part)), samples - len(wanted[-1])
        if not samples:
            break
    return np.concatenate(wanted)
