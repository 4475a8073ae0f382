"""Writing the voice: alone, or under the video's own picture, which is copied and not encoded again."""

import heapq
import io
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import cast

import av
from av.audio.stream import AudioStream
from av.video.stream import VideoStream

from realssa.errors import RealssaError
from realssa.media.timeline import Timeline, timeline_of
from realssa.media.video import nominal_period_s
from realssa.storage.atomic import atomic_path
from realssa.units import SAMPLE_RATE, Audio

_SOUND_CODECS = {".wav": "pcm_s16le", ".flac": "flac"}
_CONTAINERS = {".wav": "wav", ".flac": "flac", ".mp4": "mp4", ".mov": "mov", ".mkv": "matroska"}
_AAC_BITS_PER_S = 64_000


def check_output(out: Path, video: Path, mouth: Path | None) -> None:
    """Refuse, before any work, an output that cannot be written or would destroy an input."""
    suffix = out.suffix.lower()
    if suffix not in _CONTAINERS or out.is_dir():
        raise RealssaError(f"Cannot write {out}. Give --out a file name that ends in {', '.join(_CONTAINERS)}.")
    if missing := [source for source in (video, mouth) if source and not source.is_file()]:
        raise RealssaError(f"Cannot open {missing[0]}: there is no such file. Check the path.")
    if out.exists() and any(out.samefile(source) for source in (video, mouth) if source):
        raise RealssaError(f"{out} is the input, which would be lost. Choose another --out.")
    if suffix not in _SOUND_CODECS:
        with timeline_of(video) as source, av.open(io.BytesIO(), "w", _CONTAINERS[suffix]) as trial:
            if (codec := _picture(source).cctx.codec.canonical_name) not in trial.supported_codecs:
                raise RealssaError(f"A {suffix} file cannot hold the {codec} picture of {video}. Write .mkv or .wav.")


def write_output(out: Path, video: Path, voice: Iterable[Audio]) -> None:
    """Write the blocks of `voice` in the format that the suffix of `out` names."""
    suffix = out.suffix.lower()
    with atomic_path(out) as temporary, av.open(str(temporary.absolute()), "w", _CONTAINERS[suffix]) as result:
        if suffix in _SOUND_CODECS:
            track = cast(
                AudioStream, result.add_stream(_SOUND_CODECS[suffix], SAMPLE_RATE, layout="mono", format="s16")
            )
            for packet in _encoded(voice, track):
                result.mux(packet)
            return
        with timeline_of(video) as source:
            picture = _picture(source)
            copy = result.add_stream_from_template(picture, opaque=True)
            if picture.cctx.name == "hevc" and suffix != ".mkv":
                copy.cctx.codec_tag = "hvc1"  # the only tag that Apple's players accept
            track = result.add_stream("aac", SAMPLE_RATE, layout="mono", bit_rate=_AAC_BITS_PER_S)
            for packet in heapq.merge(_copied(source, picture, copy), _encoded(voice, track), key=_due):
                result.mux(packet)


def _picture(timeline: Timeline) -> VideoStream:
    if (stream := timeline.picture) is None:
        raise RealssaError(f"{timeline.source} has no picture to keep. Write .wav or .flac.")
    return stream


def _copied(timeline: Timeline, picture: VideoStream, copy: VideoStream) -> Iterator[av.Packet]:
    """The picture's packets, moved so that the file's time zero is the voice's first sample."""
    shift = round(timeline.origin_s / float(picture.time_base))
    period = round(nominal_period_s(picture) / float(picture.time_base))
    for packet in timeline.packets(picture):
        stamp = packet.dts if packet.pts is None else packet.pts
        packet.pts, packet.dts = (None if each is None else each - shift for each in (stamp, packet.dts))
        packet.duration, packet.stream = packet.duration or period, copy
        yield packet


def _encoded(voice: Iterable[Audio], track: AudioStream) -> Iterator[av.Packet]:
    at = 0
    for block in voice:
        frame = av.AudioFrame.from_ndarray(block[None], "fltp", "mono")
        frame.sample_rate, frame.time_base, frame.pts = SAMPLE_RATE, Fraction(1, SAMPLE_RATE), at
        at += len(block)
        yield from track.encode(frame)
    yield from track.encode(None)


def _due(packet: av.Packet) -> float:
    return float((packet.dts or 0) * packet.time_base)
