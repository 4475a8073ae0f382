"""Conditions beyond the paper's scenes. Each takes a recipe to a recipe, for the sampler and for sweeps alike."""

from realssa.simulation.draws import Draws
from realssa.simulation.placement import end_of_path
from realssa.simulation.recipe import Recipe, Track
from realssa.simulation.scene import LONGEST_SOLO_S, Scene
from realssa.units import SAMPLE_RATE, SAMPLES_PER_FRAME


def with_overlap(recipe: Recipe, share: float) -> Recipe:
    """The near talkers cover `share` of the target's span, and talk alone before it or after it.

    The mixture grows by the time for which they talk alone: up to 2 s, and none at full overlap.
    """
    if share == recipe.overlap == 1:
        return recipe
    span = recipe.target.samples
    shared = _in_frames(share * span)
    alone = _in_frames((1 - share) * min(span, LONGEST_SOLO_S * SAMPLE_RATE))
    lengths = [min(shared + alone, _left_in_clip(track)) for track in recipe.near]
    extra = max([shared, *lengths]) - shared
    others_begin = Draws(recipe.seed, "near/side").happens(0.5)
    target = recipe.target._replace(at=extra if others_begin else 0)
    near = [
        track._replace(samples=length, at=extra + shared - length if others_begin else span - shared)
        for track, length in zip(recipe.near, lengths, strict=True)
    ]
    events = [_moved_by(target.at - recipe.target.at, event, span + extra) for event in recipe.events]
    return recipe.with_tracks([target, *near, *events])._replace(samples=span + extra, overlap=float(share))


def _in_frames(samples: float) -> int:
    return round(samples / SAMPLES_PER_FRAME) * SAMPLES_PER_FRAME


def _left_in_clip(track: Track) -> int:
    return max(1, (track.clip.samples - track.start) // SAMPLES_PER_FRAME) * SAMPLES_PER_FRAME


def _moved_by(shift: int, event: Track, samples: int) -> Track:
    """An event keeps its moment beside the target's words, as far as the mixture has room for it."""
    in_time = max(1, samples - event.flight)
    length = min(event.samples, in_time)
    return event._replace(at=max(0, min(event.at + shift, in_time - length)), samples=length)


def with_absence(recipe: Recipe, probability: float) -> Recipe:
    """The target is absent with this probability. A larger one keeps every absence that a smaller one gives."""
    absent = probability > 0 and Draws(recipe.seed, "target/absent").happens(probability)
    return recipe if absent == recipe.target.absent else recipe.with_tracks([recipe.target._replace(absent=absent)])


def walking(recipe: Recipe, track: Track, speed_m_per_s: float) -> Track:
    """One of the recipe's talkers, who walks at this speed throughout the mixture."""
    if speed_m_per_s and recipe.room and track.position_m:
        length_m = speed_m_per_s * recipe.samples / SAMPLE_RATE
        end_m = end_of_path(Draws(recipe.seed, f"{track.name}/path"), recipe.room, track.position_m, length_m)
        if end_m != track.position_m:
            return track._replace(end_m=end_m, speed_m_per_s=float(speed_m_per_s))
    return track._replace(end_m=None, speed_m_per_s=0.0)


def drawn_walk(recipe: Recipe, track: Track, scene: Scene) -> Track:
    """The target or a near talker, who walks if the scene's draw says so."""
    settings = scene.target if track.kind == "target" else scene.near
    if not settings.speed_m_per_s[1]:
        return track
    draws = Draws(recipe.seed, f"{track.name}/speed")
    return walking(recipe, track, draws.uniform(settings.speed_m_per_s) if draws.happens(settings.moving) else 0)
