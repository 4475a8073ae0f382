"""Our Whisper against transformers' plain float32 loop, on real speech with a second talker and noise.

    python benchmarks/recognition.py --speech LibriSpeech/test-other [--clips 21] [--asr openai/whisper-small]

`--speech` is a folder of recordings with their transcripts, in any form that `realssa score` reads. Both sides get
the same clips, cores and device, with their model already loaded.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
import transformers

from realssa.datasets.item_names import Names, audio_files
from realssa.datasets.transcript_tables import read_transcripts
from realssa.media.audio import read_audio
from realssa.metrics import wer, whisper
from realssa.units import SAMPLE_RATE


def disturbed(clips: list[np.ndarray]) -> list[np.ndarray]:
    """Each clip with another 10 to 20 dB below it, and white noise 25 dB below: like an estimate."""
    rng = np.random.default_rng(0)
    levelled = [0.05 * clip / clip.std() for clip in clips]
    mixed = []
    for at, clip in enumerate(levelled):
        other = np.resize(levelled[at - len(clips) // 2], len(clip)) * 10 ** (-rng.uniform(10, 20) / 20)
        mixed.append((clip + other + rng.normal(0, 0.05 * 10 ** (-25 / 20), len(clip))).astype(np.float32))
    return mixed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--speech", type=Path, required=True)
    parser.add_argument("--clips", type=int, default=21)
    parser.add_argument("--asr", default=wer.DEFAULT_ASR)
    options = parser.parse_args()
    files = dict(audio_files(options.speech, "--speech"))
    texts = dict(list(read_transcripts(options.speech, Names(files)).items())[: options.clips])
    clips = disturbed([read_audio(files[name]) for name in texts])

    folder, device = wer.recogniser_folder(options.asr), "cuda:0" if torch.cuda.is_available() else "cpu"
    processor = transformers.WhisperProcessor.from_pretrained(folder)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(folder, dtype="float32").to(device)
    transformers.logging.set_verbosity_error()

    def plain(signals: list[np.ndarray]) -> list[str]:
        heard = []
        for signal in signals:
            inputs = processor(signal, sampling_rate=SAMPLE_RATE, return_tensors="pt").to(device)
            tokens = model.generate(**inputs, language="en", max_new_tokens=whisper.token_limit(len(signal)))
            heard.append(processor.decode(tokens[0], skip_special_tokens=True))
        return heard

    print(f"{len(clips)} clips, {options.asr}, {device}, {torch.get_num_threads()} threads")
    seconds = []
    sides = {"plain float32": plain, "realssa": lambda signals: whisper.transcribe(signals, folder, device)}
    for name, side in sides.items():
        side(clips[:1])
        started = time.perf_counter()
        heard = side(clips)
        seconds.append(time.perf_counter() - started)
        counts = [wer.word_errors(*pair, options.asr) for pair in zip(texts.values(), heard, strict=True)]
        errors, words = np.sum(counts, axis=0)
        speed = f"{seconds[-1]:6.1f} s  {seconds[0] / seconds[-1]:.1f}×"
        print(f"{name:14} {speed}  WER {errors / words:.2%} of {words} words")


if __name__ == "__main__":
    main()
