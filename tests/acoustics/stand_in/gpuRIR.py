"""A slow stand-in with gpuRIR's signature and habits: negated walls, zeros past the cut-off, and exits on errors."""

import os

import numpy as np

if os.environ.get("STAND_IN_FAULT") == "import":
    raise ImportError("libcudart.so: cannot open shared object file")


def beta_SabineEstimation(room_sz, T60):
    absorption = 0.161 / (2 * T60 * np.sum(1 / np.asarray(room_sz)))
    return np.full(6, np.sqrt(1 - absorption))


def att2t_SabineEstimator(att_dB, T60):
    return att_dB / 60 * T60


def t2n(T, rooms_sz, c=343.0):
    return [int(np.ceil(2 * T * c / side)) for side in rooms_sz]


def simulateRIR(room_sz, beta, pos_src, pos_rcv, nb_img, Tmax, fs, Tdiff=None, c=343.0):
    print("chatter on standard output", flush=True)
    if os.environ.get("STAND_IN_FAULT") == "cuda":
        os._exit(100)
    orders = np.stack(np.meshgrid(*(np.arange(n) - n // 2 for n in nb_img)), -1).reshape(-1, 3)
    gains = (-beta[0]) ** np.abs(orders).sum(1)
    responses = np.zeros((len(pos_src), len(pos_rcv), int(Tmax * fs)), np.float32)
    for source, to_mics in zip(pos_src, responses, strict=True):
        images = orders * room_sz + np.where(orders % 2, room_sz - source, source)
        for mic, response in zip(pos_rcv, to_mics, strict=True):
            distances = np.linalg.norm(images - mic, axis=1)
            heard = distances < (Tdiff or Tmax) * c  # it has no diffuse tail
            delays = distances[heard, None] / c * fs
            taps = np.rint(delays).astype(int) + np.arange(-63, 64)
            pulses = np.sinc(taps - delays) * np.cos(np.pi * (taps - delays) / 128) ** 2
            inside = (taps >= 0) & (taps < len(response))
            np.add.at(response, taps[inside], (pulses * (gains / (4 * np.pi * distances))[heard, None])[inside])
    return responses
