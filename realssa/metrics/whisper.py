"""Greedy English transcription with Whisper, in batches: in float16 on a GPU, and partly in bfloat16 on a CPU."""

import functools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutput

from realssa.metrics.whisper_cpu import tune_for_cpu
from realssa.units import SAMPLE_RATE, Audio

WINDOW_S = 30
TOKENS_PER_S = 8
"""About twice the pace of fast speech. It stops the loops that Whisper falls into on babble."""

_CPU_BATCH, _LARGEST_BATCH = 16, 256


def transcribe(signals: Sequence[Audio], folder: Path, device: str) -> list[str]:
    """The words of each signal. Past 30 s, Whisper moves its window on by its own timestamps."""
    with _quietly():
        recogniser = _recogniser(folder, torch.device(device))
        by_length = sorted(range(len(signals)), key=lambda index: len(signals[index]))
        short = [index for index in by_length if len(signals[index]) <= WINDOW_S * SAMPLE_RATE]
        size, texts = recogniser.batch_size(), dict[int, str]()
        with torch.inference_mode():
            for batch in (short[first : first + size] for first in range(0, len(short), size)):
                texts.update(zip(batch, recogniser.hear_short([signals[index] for index in batch]), strict=True))
            texts |= {index: recogniser.hear_long(signals[index]) for index in by_length[len(short) :]}
    return [texts[index] for index in range(len(signals))]


class _Recogniser:
    def __init__(self, folder: Path, device: torch.device) -> None:
        self._processor = transformers.WhisperProcessor.from_pretrained(folder)
        self._device, self._on_gpu = device, device.type == "cuda"
        whisper, dtype = transformers.WhisperForConditionalGeneration, "float16" if self._on_gpu else "float32"
        self._model = whisper.from_pretrained(folder, use_safetensors=True, dtype=dtype).to(device).eval()
        if not self._on_gpu:
            tune_for_cpu(self._model)

    def batch_size(self) -> int:
        """On a GPU, as many clips as leave two thirds of its free memory free."""
        if not self._on_gpu:
            return _CPU_BATCH
        config = self._model.config
        keys_and_values_bytes = 4 * config.decoder_layers * config.max_source_positions * config.d_model
        torch.cuda.empty_cache()
        return max(1, min(_LARGEST_BATCH, torch.cuda.mem_get_info(self._device)[0] // 3 // keys_and_values_bytes))

    def hear_short(self, signals: list[Audio]) -> list[str]:
        step = 16 if self._on_gpu else 1  # a batch does not fit a processor's cache
        parts = (self._inputs(signals[first : first + step]) for first in range(0, len(signals), step))
        encoded = torch.cat([self._model.model.encoder(part.input_features).last_hidden_state for part in parts])
        limits = [token_limit(len(signal)) for signal in signals]
        once = {"return_timestamps": False, "force_unique_generate_call": True, "max_new_tokens": max(limits)}
        tokens = self._generate(encoder_outputs=BaseModelOutput(encoded), **once).tolist()
        first = tokens[0].index(self._model.generation_config.no_timestamps_token_id) + 1  # after the prompt
        return [self._text(own[first : first + limit]) for own, limit in zip(tokens, limits, strict=True)]

    def hear_long(self, signal: Audio) -> str:
        inputs = self._inputs([signal], truncation=False, padding="longest", return_attention_mask=True)
        limit = token_limit(WINDOW_S * SAMPLE_RATE)
        return self._text(self._generate(**inputs, return_timestamps=True, max_new_tokens=limit)[0].tolist())

    def _inputs(self, signals: list[Audio], **options: Any) -> Any:
        features = self._processor.feature_extractor(
            signals, sampling_rate=SAMPLE_RATE, return_tensors="pt", device=str(self._device), **options
        )
        return features.to(device=self._device, dtype=self._model.dtype)

    def _generate(self, **inputs: Any) -> Tensor:
        language = {"language": "en", "task": "transcribe"} if self._model.generation_config.is_multilingual else {}
        return self._model.generate(**inputs, **language, num_beams=1, do_sample=False)

    def _text(self, tokens: list[int]) -> str:
        return self._processor.decode(tokens, skip_special_tokens=True).strip()


_recogniser = functools.lru_cache(maxsize=1)(_Recogniser)


def token_limit(samples: int) -> int:
    """The most tokens that are decoded for a clip of this length."""
    return 8 + math.ceil(TOKENS_PER_S * samples / SAMPLE_RATE)


@contextmanager
def _quietly() -> Iterator[None]:
    """transformers prints a bar when it loads a model, and advice on Whisper's own settings."""
    logging = transformers.logging
    verbosity, had_bar = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bar:
            logging.enable_progress_bar()
