"""Where microphones and sources stand."""

import math
from random import Random

from realssa.simulation.recipe import Point, Room

MIC_MARGIN_M = 0.5
SOURCE_MARGIN_M = 0.3


def uniform(rng: Random, bounds: tuple[float, float]) -> float:
    return bounds[0] + (bounds[1] - bounds[0]) * rng.random()


def _micrometres(x: float, y: float, z: float) -> Point:
    """Rounded, so that a recipe does not depend on the last digit of a machine's sine."""
    return int(x * 1e6 + 0.5) / 1e6, int(y * 1e6 + 0.5) / 1e6, int(z * 1e6 + 0.5) / 1e6


def place_mics(
    rng: Random, size_m: Point, height_m: tuple[float, float], count: int, gap_m: float
) -> tuple[Point, ...]:
    """A level line that starts anywhere clear of the walls, and points anywhere."""
    x, y = (uniform(rng, (MIC_MARGIN_M, side - MIC_MARGIN_M)) for side in size_m[:2])
    z, angle = uniform(rng, height_m), 2 * math.pi * rng.random()
    return tuple(
        _micrometres(x + k * gap_m * math.cos(angle), y + k * gap_m * math.sin(angle), z) for k in range(count)
    )


class Floor:
    """The space around a room's first microphone in which sources may stand."""

    def __init__(self, room: Room, height_m: tuple[float, float]) -> None:
        self._mic = x, y, z = room.mics_m[0]
        self._rise = height_m[0] - z, height_m[1] - z
        along = (1, room.size_m[0] - SOURCE_MARGIN_M - x), (-1, x - SOURCE_MARGIN_M)
        across = (1, room.size_m[1] - SOURCE_MARGIN_M - y), (-1, y - SOURCE_MARGIN_M)
        self._quadrants = [(east, north, a, b, math.hypot(a, b)) for east, a in along for north, b in across]
        self._nearest_m = max(self._rise[0], -self._rise[1], 0)
        self._farthest_m = max(quadrant[4] for quadrant in self._quadrants)

    def place(self, rng: Random, distance_m: tuple[float, float]) -> tuple[Point, float]:
        """A point and its distance, which is uniform over the part of `distance_m` that fits.

        The height is uniform among those within reach, and the bearing among those that stay inside the walls.
        """
        if distance_m[0] < self._nearest_m or distance_m[1] > self._farthest_m:
            distance_m = max(distance_m[0], self._nearest_m), min(distance_m[1], self._farthest_m)
        distance, (lowest, highest) = uniform(rng, distance_m), self._rise
        if lowest < -distance or highest > distance:
            lowest, highest = max(lowest, -distance), min(highest, distance)
        rise = uniform(rng, (lowest, highest))
        radius = math.sqrt(max(distance * distance - rise * rise, 0))
        arcs, total = [], 0.0
        for east, north, a, b, corner in self._quadrants:
            if radius <= corner:
                first = math.acos(a / radius) if a < radius else 0.0
                last = math.asin(b / radius) if b < radius else math.pi / 2
                total += last - first
                arcs.append((total, last, east, north))
        along_arcs = total * rng.random()
        while len(arcs) > 1 and along_arcs >= arcs[0][0]:
            del arcs[0]
        end, last, east, north = arcs[0]
        angle = last - (end - along_arcs)
        x, y, z = self._mic
        return _micrometres(
            x + east * radius * math.cos(angle), y + north * radius * math.sin(angle), z + rise
        ), distance
