"""What a shoebox room can do, and the walls that give it a wanted decay."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from realssa.errors import RealssaError
from realssa.units import SOUND_M_PER_S

EARLY_SHARE = 15 / 60
"""The part of the decay that image sources cover."""

_OPEN_AIR_ABSORPTION = 0.99
RT60_LIMITS_S = (0.02, 10.0)
SIDE_LIMITS_M = (1.0, 500.0)
_MOST_IMAGES = 5e7

_heights = (np.arange(512) + 0.5) / 512
_turns = np.arange(512) * (math.pi * (3 - 5**0.5))
_DIRECTIONS = np.abs(np.c_[np.sqrt(1 - _heights**2)[:, None] * np.c_[np.cos(_turns), np.sin(_turns)], _heights])
"""Evenly spread unit vectors, folded into one octant."""


def shortest_rt60_s(room_m: Sequence[float] | NDArray) -> float:
    """Sabine's reverberation time with walls that absorb everything."""
    return 12 * math.log(10) / (SOUND_M_PER_S * sum(1 / side for side in room_m))


def check_room(room_m: NDArray, rt60_s: float) -> None:
    """Refuse a room outside the stated limits."""
    if room_m.shape != (3,) or not all(SIDE_LIMITS_M[0] <= side <= SIDE_LIMITS_M[1] for side in room_m):
        raise RealssaError(
            f"A room needs three sides of {SIDE_LIMITS_M[0]:g} to {SIDE_LIMITS_M[1]:g} m; found {room_m}."
        )
    if not RT60_LIMITS_S[0] <= rt60_s <= RT60_LIMITS_S[1]:
        raise RealssaError("rt60_s must be {:g} to {:g} seconds; found {:g}.".format(*RT60_LIMITS_S, rt60_s))
    reach_m = EARLY_SHARE * rt60_s * SOUND_M_PER_S + math.hypot(*room_m)
    if 4 / 3 * math.pi * reach_m**3 / room_m.prod() > _MOST_IMAGES:
        raise RealssaError(
            f"A room of {room_m.tolist()} m with rt60_s = {rt60_s:g} needs over {_MOST_IMAGES:.0e} image sources. "
            "Make the room larger or the decay shorter."
        )


def walls_of(room_m: NDArray, rt60_s: float, absorption: float | None) -> tuple[float, bool]:
    """The walls' reflection coefficient, and whether they enclose a room. Otherwise the space is open air."""
    if absorption is None and rt60_s >= shortest_rt60_s(room_m):
        return _fitted_reflection(room_m, rt60_s), True
    return math.sqrt(1 - (_OPEN_AIR_ABSORPTION if absorption is None else absorption)), False


def _fitted_reflection(room_m: NDArray, rt60_s: float) -> float:
    """The reflection coefficient with which the image sources have decayed by 15 dB after a quarter of `rt60_s`.

    Sound that travels along u meets Σ|uᵢ|/Lᵢ walls a metre, so a flat or long room decays far more slowly than
    Sabine's or Eyring's formula says. This averages the energy over directions and solves by Newton's method.
    """
    walls_met = _DIRECTIONS @ (EARLY_SHARE * rt60_s * SOUND_M_PER_S / room_m)
    wanted = EARLY_SHARE * math.log(1e6)
    loss = wanted / walls_met.mean()
    for _ in range(3):
        energy = np.exp(-loss * walls_met)
        total = energy.sum()
        loss += (math.log(total / len(energy)) + wanted) * total / (energy @ walls_met)
    return math.exp(-loss / 2)
