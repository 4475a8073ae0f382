"""Random numbers by name. Each decision has a generator of its own, so no decision can change another's draws."""

import hashlib
import itertools
import struct
from collections.abc import Iterator, Sequence

_WORDS = struct.Struct("<16I")


class Draws:
    """The numbers of one decision. They are hashes of its name, and so the same on any machine and in any version.

    >>> Draws(7, "near/count").whole((1, 5)) == Draws(7, "near/count").whole((1, 5))
    True
    """

    def __init__(self, seed: int | str, decision: str) -> None:
        self.share = _shares(f"{seed}/{decision}").__next__
        """Gives a number from 0 up to 1."""

    def seed(self) -> int:
        """A seed of 53 bits, which survives being read as a float."""
        return self.below(2**21) << 32 | self.below(2**32)

    def below(self, limit: int) -> int:
        """A whole number from 0 up to `limit`, which is left out unless it is 0."""
        return int(self.share() * limit)

    def whole(self, bounds: tuple[int, int]) -> int:
        """A whole number, with both bounds included."""
        return bounds[0] + int(self.share() * (bounds[1] - bounds[0] + 1))

    def uniform(self, bounds: tuple[float, float]) -> float:
        """A real number between the bounds."""
        return bounds[0] + (bounds[1] - bounds[0]) * self.share()

    def happens(self, probability: float) -> bool:
        """True with this probability."""
        return self.share() < probability

    def pick[Choice](self, choices: Sequence[Choice]) -> Choice:
        """One of the choices."""
        return choices[int(self.share() * len(choices))]


def _shares(name: str) -> Iterator[float]:
    for block in itertools.count():
        for word in _WORDS.unpack(hashlib.blake2b(f"{name}/{block}".encode()).digest()):
            yield word / 2**32
