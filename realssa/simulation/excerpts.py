"""The dry audio of a recipe's sources."""

from collections.abc import Mapping

import numpy as np

from realssa.corpora import Clip, Store
from realssa.simulation.recipe import Source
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

    def once(self, source: Source) -> Audio:
        """The source from the mixture's start to its own end."""
        excerpt = self._stores[source.role].audio(source.clip, source.start, source.samples)
        if source.role != "events" and not is_audible(excerpt):
            excerpt = self._from_first_sound(source)[: source.samples]
        return np.concatenate([np.zeros(source.at, np.float32), excerpt]) if source.at else excerpt

    def repeated(self, source: Source, samples: int) -> Audio:
        """`samples` of a source that began before the mixture, and is cross-faded into itself where it ends."""
        store, phase = self._stores[source.role], -source.at
        if phase + samples <= source.samples:
            excerpt = store.audio(source.clip, source.start + phase, samples)
        else:
            excerpt = _looped(store.audio(source.clip, source.start, source.samples), phase, samples)
        return excerpt if is_audible(excerpt) else _looped(self._from_first_sound(source), 0, samples)

    def response(self, role: str, clip: Clip) -> Audio:
        """A measured response from 1 ms before its direct sound, so that the lips stay in step."""
        response = self._stores[role].audio(clip, 0, _LONGEST_RESPONSE)
        return response[max(0, _first_loud(response) - SAMPLE_RATE // 1000) :]

    def _from_first_sound(self, source: Source) -> Audio:
        self.moved.append(source.clip.key)
        whole = self._stores[source.role].audio(source.clip)
        return whole[_first_loud(whole) :]


def _first_loud(signal: Audio) -> int:
    size = np.abs(signal)
    return int(np.argmax(size >= size.max() / 10))


def _looped(whole: Audio, phase: int, samples: int) -> Audio:
    fade = min(_FADE, len(whole) // 4)
    period = len(whole) - fade
    ramp = np.sqrt((np.arange(fade, dtype=np.float32) + 0.5) / max(fade, 1))
    cycle = [whole[:fade] * ramp + whole[period:] * ramp[::-1], whole[fade:period]]
    return np.concatenate([whole[:period], *cycle * ((phase + samples) // period)])[phase : phase + samples]
