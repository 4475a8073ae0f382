"""Speak the demo corpus: three piper voices, each shifted in formants and pitch to make many.

Needs `piper-tts[alignment]`, `praat-parselmouth`, `soundfile`, `soxr` and `huggingface_hub`. The first two are GPL and
are not dependencies of realssa, so give this script an environment of its own. Run `sounds.py` and `index.py` after it.
"""

import gzip
import itertools
import json
import random
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import huggingface_hub
import numpy as np
import onnxruntime
import parselmouth
import soundfile
import soxr
from piper import PiperVoice, SynthesisConfig
from sentences import sentence

OUT = Path(__file__).resolve().parents[2] / "realssa" / "corpora" / "demo_data"
RATE, FRAME = 16_000, 640
LJSPEECH = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
JOHN = "en/en_US/john/medium/en_US-john-medium.onnx"
CORI = "en/en_GB/cori/high/en_GB-cori-high.onnx"
FORMANT_RATIOS = (0.86, 0.91, 0.955, 1.0, 1.05, 1.1, 1.16)
PITCH_RATIOS = (0.72, 0.8, 0.89, 0.99, 1.1, 1.22, 1.35)
CAST = (  # role, split, voices, clips a voice
    ("target", "train", 32, 7),
    ("target", "val", 8, 4),
    ("target", "test", 8, 4),
    ("speech", "train", 26, 3),
    ("speech", "val", 20, 2),
    ("speech", "test", 20, 2),
)
PAUSES, STRESSES, LENGTH_MARKS = "^$.,", "ˈˌ", "ː̩"


class Voice(NamedTuple):
    base: str
    formant_ratio: float
    pitch_ratio: float
    slowness: float


def distinct_voices(rng: random.Random) -> Iterator[Voice]:
    grid = list(itertools.product(FORMANT_RATIOS, PITCH_RATIOS))
    shifts = {base: rng.sample(grid, len(grid)) for base in (LJSPEECH, JOHN, CORI)}
    for base in itertools.cycle((LJSPEECH, JOHN, CORI, LJSPEECH, JOHN)):
        yield Voice(base, *shifts[base].pop(), rng.uniform(0.92, 1.08))


def load(base: str) -> PiperVoice:
    model, _ = (huggingface_hub.hf_hub_download("rhasspy/piper-voices", base + end) for end in ("", ".json"))
    return PiperVoice.load(model, include_alignments=True)


def timeable_sentence(piper: PiperVoice, rng: random.Random) -> str:
    """A sentence with one run of phonemes per word. The phonemiser joins some pairs, which would lose a word time."""
    while True:
        text = sentence(rng)
        if len("".join(piper.phonemize(text)[0]).split()) == len(text.split()):
            return text


def timings(alignments: list, scale: float, text: str) -> tuple[list, list]:
    """Words as (word, start, end) and phonemes as (symbol, end), in samples. "_" is a pause."""
    ends = np.round(np.cumsum([each.num_samples for each in alignments]) * scale).astype(int).tolist()
    spans: list[list[int]] = []
    phonemes: list[list] = []
    in_word = False
    for each, start, end in zip(alignments, [0, *ends], ends, strict=False):
        symbol = each.phoneme
        if symbol in PAUSES + " ":
            in_word = False
        elif in_word:
            spans[-1][1] = end
        else:
            spans.append([start, end])
            in_word = True
        if symbol in LENGTH_MARKS + " ":
            phonemes[-1][1] = end
        elif symbol not in STRESSES:  # a stress mark's time goes to the vowel after it
            phonemes.append(["_" if symbol in PAUSES else symbol, end])
    return [[word, *span] for word, span in zip(text.rstrip(".").split(), spans, strict=True)], phonemes


def shifted(samples: np.ndarray, voice: Voice) -> np.ndarray:
    """Praat's "Change gender", which keeps the length, so that the timings still hold."""
    sound = parselmouth.Sound(samples.astype(np.float64), RATE)
    median_hz = parselmouth.praat.call(sound.to_pitch(), "Get quantile", 0, 0, 0.5, "Hertz")
    changed = parselmouth.praat.call(
        sound, "Change gender", 60, 500, voice.formant_ratio, median_hz * voice.pitch_ratio, 1.0, 1.0
    )
    return changed.values[0]


def speak(piper: PiperVoice, voice: Voice, text: str, path: Path) -> dict:
    config = SynthesisConfig(length_scale=voice.slowness, noise_scale=0, noise_w_scale=0)
    (chunk,) = piper.synthesize(text, config, include_alignments=True)
    samples = shifted(soxr.resample(chunk.audio_float_array, chunk.sample_rate, RATE), voice)
    samples = np.pad(0.7 * samples / np.abs(samples).max(), (0, -len(samples) % FRAME))
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, RATE, format="OGG", subtype="OPUS", compression_level=0.96)
    words, phonemes = timings(chunk.phoneme_alignments, RATE / chunk.sample_rate, text)
    return {"text": text, "words": words, "phonemes": phonemes}


def main() -> None:
    onnxruntime.disable_telemetry_events()
    parselmouth.praat.run("random_initializeWithSeedUnsafelyButPredictably (0)")
    rng = random.Random(0)
    pipers = {base: load(base) for base in (LJSPEECH, JOHN, CORI)}
    voices, lines = distinct_voices(rng), {}
    for role, split, count, clips in CAST:
        for number, voice in enumerate(itertools.islice(voices, count)):
            for take in range(clips):
                key = f"{role}/{role}-{split}-{number:02}/{take}"
                piper = pipers[voice.base]
                lines[key] = speak(piper, voice, timeable_sentence(piper, rng), OUT / f"{key}.opus")
    (OUT / "lines.json.gz").write_bytes(gzip.compress(json.dumps(lines).encode(), mtime=0))


if __name__ == "__main__":
    main()
