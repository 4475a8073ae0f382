"""Time and peak memory of `extract` on a long video, apart from the model, which here returns its input.

python benchmarks/extracting.py CLIP.mp4 MINUTES

The video is the clip, repeated without encoding it again.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import av
import soundfile
import torch

from realssa.extraction import extract_voice


class Unchanged(torch.nn.Module):
    def forward(self, mixture: torch.Tensor, mouth: torch.Tensor) -> torch.Tensor:
        return mixture


def repeat(clip: str, length_s: float, path: Path) -> None:
    with av.open(clip) as source, av.open(str(path), "w") as result:
        copies = [result.add_stream_from_template(stream) for stream in source.streams]
        period_s = source.streams.video[0].duration * source.streams.video[0].time_base
        packets = [each for each in source.demux() if each.size and 0 <= each.pts * each.time_base < period_s]
        for turn in range(round(length_s / period_s)):
            for packet in packets:
                copy, shift = av.Packet(bytes(packet)), round(turn * period_s / packet.time_base)
                copy.pts, copy.dts, copy.is_keyframe = packet.pts + shift, packet.dts + shift, packet.is_keyframe
                copy.time_base, copy.stream = packet.time_base, copies[packet.stream.index]
                result.mux(copy)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        video, voice = Path(folder, "long.mp4"), Path(folder, "voice.wav")
        repeat(sys.argv[1], 60 * float(sys.argv[2]), video)
        start = time.process_time()
        extract_voice(Unchanged(), video, voice)
        cpu_s, peak_mb = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{soundfile.info(voice).duration:.2f} s of voice: {cpu_s:.0f} s of one core, peak {peak_mb:.0f} MB")
