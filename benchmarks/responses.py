"""Impulse responses against pyroomacoustics, both with image sources for the first 15 dB of decay, on one thread.

    python benchmarks/responses.py

Our time includes the tail; the peer's does not. Its image order is a quarter of the one for 60 dB.
"""

import argparse
import time

import numpy as np
import pyroomacoustics as pra

from realssa.acoustics import impulse_responses

ROOMS = {"small": ([5, 4, 2.75], 0.45, 4), "medium": ([11, 10, 3.5], 0.7, 16), "large": ([30, 22, 6], 1.5, 16)}


def peer(size: np.ndarray, rt60_s: float, sources: np.ndarray, mics: np.ndarray) -> None:
    absorption, order = pra.inverse_sabine(rt60_s, size)
    room = pra.ShoeBox(size, fs=16_000, materials=pra.Material(absorption), max_order=order // 4 + 1)
    for source in sources:
        room.add_source(source)
    room.add_microphone_array(mics.T).compute_rir()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rooms", type=int, default=15)
    args = parser.parse_args()
    pra.constants.set("num_threads", 1)
    rng = np.random.default_rng(0)
    for count in (1, 4):
        for name, (typical, rt60_s, talkers) in ROOMS.items():
            times = []
            for _ in range(args.rooms):
                size = typical * rng.uniform(0.9, 1.1, 3)
                centre, *sources = rng.uniform([0.5, 0.5, 1], [*size[:2] - 0.5, 1.9], (1 + talkers, 3))
                mics = centre + np.arange(count)[:, None] * [0.028, 0, 0]
                marks = [time.process_time()]
                for simulate in (peer, impulse_responses):
                    simulate(size, rt60_s, np.array(sources), mics)
                    marks.append(time.process_time())
                times.append(np.diff(marks))
            theirs, ours = 1000 * np.median(times, axis=0)
            print(f"{name}, {count} microphones: peer {theirs:.1f} ms, realssa {ours:.2f} ms, {theirs / ours:.1f}x")


if __name__ == "__main__":
    main()
