"""A recipe with one thing changed, for sweeps."""

from collections.abc import Callable

import numpy as np

from realssa.acoustics import walls
from realssa.errors import RealssaError
from realssa.media.degradation import VideoFaults
from realssa.simulation import conditions
from realssa.simulation.recipe import Recipe
from realssa.simulation.sampler import Sampler
from realssa.simulation.scene import FASTEST_M_PER_S, LONGEST_OFFSET_MS, MOST_MICS, MOST_SOURCES, with_fault
from realssa.units import MOUTH_PX

LIMITS: dict[str, tuple[float, float]] = {
    "sir_db": (-40, 40),
    "rt60_s": walls.RT60_LIMITS_S,
    "n_near": (0, MOST_SOURCES),
    "overlap": (0, 1),
    "target_absent": (0, 1),
    "target_speed_m_per_s": (0, FASTEST_M_PER_S),
    "near_speed_m_per_s": (0, FASTEST_M_PER_S),
    "n_mics": (1, MOST_MICS),
    "occlusion": (0, 1),
    "resolution_px": (1, MOUTH_PX),
    "dropped": (0, 1),
    "offset_ms": (-LONGEST_OFFSET_MS, LONGEST_OFFSET_MS),
}
"""What can be changed, and between which values."""
_WHOLE = ("n_near", "n_mics", "resolution_px")


def check_variation(what: str, value: float) -> None:
    """Refuse a variable that is not in `LIMITS`, or a value outside them."""
    if what not in LIMITS:
        raise RealssaError(f"{what!r} cannot be varied. Choose from {', '.join(LIMITS)}.")
    low, high = LIMITS[what]
    if not low <= value <= high or (what in _WHOLE and value % 1):
        number = "a whole number" if what in _WHOLE else "a number"
        raise RealssaError(f"{what} must be {number} from {low:g} to {high:g}; found {value:g}.")


def varied(recipe: Recipe, what: str, value: float, sampler: Callable[[], Sampler]) -> Recipe:
    """The recipe with `what` at `value`. The `sampler` is asked for only if talkers must be added."""
    if what in VideoFaults._fields:
        return recipe._replace(video=with_fault(recipe.video, what, value))
    if what == "sir_db":
        return recipe.with_tracks(track._replace(sir_db=float(value)) for track in recipe.near)
    if what == "overlap":
        return conditions.with_overlap(recipe, value)
    if what == "target_absent":
        return conditions.with_absence(recipe, value)
    if what == "n_near":
        if value > len(recipe.near):
            return sampler().with_more_near(recipe, int(value))
        gone = recipe.near[int(value) :]
        return recipe._replace(tracks=tuple(track for track in recipe.tracks if track not in gone))
    return _with_room_changed(recipe, what, value)


def _with_room_changed(recipe: Recipe, what: str, value: float) -> Recipe:
    if (room := recipe.room) is None:
        raise RealssaError(f"The scene {recipe.scene} has no simulated room, so its {what} cannot be changed.")
    if what == "rt60_s":
        walls.check_room(np.array(room.size_m), value)
        return recipe._replace(room=room._replace(rt60_s=float(value)))
    if what == "n_mics":
        if value > recipe.microphones:
            raise RealssaError(f"n_mics is {value:g}, but the set has {recipe.microphones}. Generate it with --mics.")
        return recipe._replace(room=room._replace(mics_m=room.mics_m[: int(value)]))
    walkers = recipe.of_kind(what.removesuffix("_speed_m_per_s"))
    return recipe.with_tracks(conditions.walking(recipe, track, value) for track in walkers)
