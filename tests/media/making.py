"""Small media files with known content."""

from fractions import Fraction

import av
import numpy as np
import soundfile

RATE = 16_000


def noise(seconds, seed=0, rate=RATE):
    return np.random.default_rng(seed).uniform(-0.3, 0.3, round(seconds * rate)).astype(np.float32)


def write_sound(path, samples, rate=RATE, subtype=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        soundfile.write(file, samples, rate, subtype, format=path.suffix[1:].upper())
    return path


def write_video(path, images, times_s=None, sound=None, rate=RATE, sound_at_s=0.0, **settings):
    """RGB `images` shown from `times_s` (default: 25 a second). `sound` is mono, or a list of (time, samples)."""
    path.parent.mkdir(parents=True, exist_ok=True)
    times_s = np.arange(len(images)) / 25 if times_s is None else times_s
    tick = Fraction(1, 60_000)
    fps = Fraction(1 / (times_s[-1] - times_s[-2])).limit_denominator(1001)
    with av.open(str(path), "w") as container:
        codec = settings.get("codec", "libx264")
        options = {"crf": "16"} | ({"preset": "veryfast"} if codec.startswith("libx26") else {})
        if codec == "libx265":
            options["x265-params"] = "log-level=none:pools=1"
        video = container.add_stream(codec, fps, options | settings.get("options", {}), time_base=tick)
        video.cctx.height, video.cctx.width = images[0].shape[:2]
        video.cctx.pix_fmt = settings.get("pixels", "yuv420p")
        video.cctx.thread_count, video.cctx.time_base = 1, tick
        if "rotation" in settings:
            video.set_display_rotation(settings["rotation"], hflip=settings.get("mirrored", False))
        if "aspect" in settings:
            video.cctx.sample_aspect_ratio = settings["aspect"]
        if sound is not None:
            audio = container.add_stream(settings.get("sound_codec", "aac"), rate, layout="mono")
        for image, time_s in zip(images, times_s, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")
            frame.pts, frame.time_base = round(time_s / tick), tick
            container.mux(video.encode(frame))
        container.mux(video.encode(None))
        if sound is not None:
            for at_s, samples in sound if isinstance(sound, list) else [(sound_at_s, sound)]:
                frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
                frame.sample_rate, frame.pts, frame.time_base = rate, round(at_s * rate), Fraction(1, rate)
                container.mux(audio.encode(frame))
            container.mux(audio.encode(None))
    return path


def flat(levels, size=(96, 96)):
    return [np.full((*size, 3), level, np.uint8) for level in levels]


def write_clip(path, seed, seconds=0.6, with_sound=True, size=(96, 96)):
    """A clip whose frames brighten by 4 each."""
    images = flat((seed % 50 + 4 * np.arange(round(25 * seconds))) % 256, size)
    return write_video(path, images, sound=noise(seconds, seed) if with_sound else None)


def grid_pictures(shared, clip):
    with av.open(str(shared / "data/grid" / clip)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def lag(signal, reference):
    """By how many samples `signal` is later than `reference`."""
    size = len(signal) + len(reference)
    best = int(np.fft.irfft(np.fft.rfft(signal, size) * np.fft.rfft(reference, size).conj(), size).argmax())
    return best if best < len(signal) else best - size
