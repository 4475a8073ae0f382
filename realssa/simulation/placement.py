"""Where microphones and sources stand, and where talkers walk."""

import math
from collections.abc import Sequence

from realssa.simulation.draws import Draws
from realssa.simulation.recipe import Point, Room

SOURCE_MARGIN_M = 0.3
"""From the walls, and for a walker also from the microphones."""
_FIRST_MIC_MARGIN_M, _MIC_MARGIN_M = 0.5, 0.05
_PLACES_TRIED, _BEARINGS_TRIED = 100, 16


def array_margin_m(offsets_m: Sequence[Point]) -> float:
    """How far the first microphone keeps from the walls, so that the array fits however it is turned."""
    return max(_FIRST_MIC_MARGIN_M, _MIC_MARGIN_M + max(math.hypot(x, y) for x, y, _ in offsets_m))


def place_mics(
    draws: Draws, size_m: Point, height_m: tuple[float, float], offsets_m: Sequence[Point]
) -> tuple[Point, ...]:
    """An array, given as offsets from its first microphone: anywhere clear of the walls, and facing anywhere."""
    margin_m = array_margin_m(offsets_m)
    x, y = (draws.uniform((margin_m, side - margin_m)) for side in size_m[:2])
    z, angle = draws.uniform(height_m), draws.uniform((0, 2 * math.pi))
    cos, sin = round(math.cos(angle), 6), round(math.sin(angle), 6)  # as in `_rounded`, but the array keeps its shape
    length = math.sqrt(cos * cos + sin * sin)
    cos, sin = cos / length, sin / length
    return tuple((x + cos * a - sin * b, y + sin * a + cos * b, z + c) for a, b, c in offsets_m)


def _rounded(x: float, y: float, z: float) -> Point:
    """To micrometres, so that a recipe does not depend on the last digit of a machine's sine."""
    return int(x * 1e6 + 0.5) / 1e6, int(y * 1e6 + 0.5) / 1e6, int(z * 1e6 + 0.5) / 1e6


class Floor:
    """The space around a room's first microphone in which sources may stand."""

    def __init__(self, room: Room, height_m: tuple[float, float]) -> None:
        self._mic, *self._further_mics = room.mics_m
        x, y, z = self._mic
        self._rise = height_m[0] - z, height_m[1] - z
        along = (1, room.size_m[0] - SOURCE_MARGIN_M - x), (-1, x - SOURCE_MARGIN_M)
        across = (1, room.size_m[1] - SOURCE_MARGIN_M - y), (-1, y - SOURCE_MARGIN_M)
        self._quadrants = [(east, north, a, b, math.hypot(a, b)) for east, a in along for north, b in across]
        self._nearest_m = max(self._rise[0], -self._rise[1], 0)
        self._farthest_m = max(corner_m for *_, corner_m in self._quadrants)

    def place(self, draws: Draws, distance_m: tuple[float, float]) -> tuple[Point, float]:
        """A point and its distance, which is uniform over the part of `distance_m` that fits.

        The height is uniform among those within reach, and the bearing among those that stay inside the walls.
        A point that all but touches another microphone of a wide array is drawn again.
        """
        distance = draws.uniform((max(distance_m[0], self._nearest_m), min(distance_m[1], self._farthest_m)))
        point = self._at(draws, distance)
        for _ in range(_PLACES_TRIED if self._further_mics else 0):
            if min(math.dist(point, mic) for mic in self._further_mics) >= min(distance, 1) / 10:
                break
            point = self._at(draws, distance)
        return point, distance

    def _at(self, draws: Draws, distance: float) -> Point:
        rise = draws.uniform((max(self._rise[0], -distance), min(self._rise[1], distance)))
        radius = math.sqrt(max(distance * distance - rise * rise, 0))
        arcs, total = [], 0.0
        for east, north, a, b, corner_m in self._quadrants:
            if radius <= corner_m:
                first = math.acos(a / radius) if a < radius else 0.0
                last = math.asin(b / radius) if b < radius else math.pi / 2
                total += last - first
                arcs.append((total, last, east, north))
        along_arcs = total * draws.share()
        while len(arcs) > 1 and along_arcs >= arcs[0][0]:
            del arcs[0]
        end, last, east, north = arcs[0]
        angle = last - (end - along_arcs)
        x, y, z = self._mic
        return _rounded(x + east * radius * math.cos(angle), y + north * radius * math.sin(angle), z + rise)


def end_of_path(draws: Draws, room: Room, start_m: Point, length_m: float) -> Point:
    """The end of a level, straight path of `length_m`; if no bearing that is tried allows that, of the longest one."""
    longest_m, heading = 0.0, (0.0, 0.0)
    for _ in range(_BEARINGS_TRIED):
        angle = draws.uniform((0, 2 * math.pi))
        east, north = math.cos(angle), math.sin(angle)
        if (free_m := min(length_m, _free_m(room, start_m, east, north))) > longest_m:
            longest_m, heading = free_m, (east, north)
        if longest_m == length_m:
            break
    x, y, z = start_m
    return _rounded(x + longest_m * heading[0], y + longest_m * heading[1], z)


def _free_m(room: Room, start_m: Point, east: float, north: float) -> float:
    """How far one can walk that way before coming too close to a wall or a microphone."""
    limits_m = [
        ((side - SOURCE_MARGIN_M if step > 0 else SOURCE_MARGIN_M) - place) / step
        for side, place, step in zip(room.size_m, start_m, (east, north), strict=False)
        if step
    ]
    for mic in room.mics_m:
        distance_m = math.dist(start_m, mic)
        clearance_m = min(SOURCE_MARGIN_M, 0.9 * distance_m)
        nearest_after_m = (mic[0] - start_m[0]) * east + (mic[1] - start_m[1]) * north
        squared_half_chord = clearance_m**2 - (distance_m**2 - nearest_after_m**2)
        if nearest_after_m > 0 and squared_half_chord > 0:
            limits_m.append(nearest_after_m - math.sqrt(squared_half_chord))
    return min(limits_m)
