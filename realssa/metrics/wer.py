"""Word error rate: Whisper transcribes the estimate, and both texts pass through Whisper's English normaliser."""

import functools
import hashlib
from pathlib import Path
from typing import Any

import numpy as np

from realssa.errors import RealssaError
from realssa.metrics.inference import inference
from realssa.metrics.trial import Trial
from realssa.storage.disk import file_sha256
from realssa.storage.weights import hub, local_weights
from realssa.units import SAMPLE_RATE

DEFAULT_ASR = "openai/whisper-small"
WINDOW_S = 30
TOKENS_PER_S = 8
"""About twice the pace of fast speech. It stops the loops that Whisper falls into on babble."""

_FILES = ["*.json", "*.txt", "model.safetensors", "model-*.safetensors"]


def prepare(asr: str) -> str:
    weights = sorted(_folder(asr).glob("model*.safetensors"))
    if not weights or not (_folder(asr) / "normalizer.json").is_file():
        raise RealssaError(f"--asr {asr} is not a Whisper model: it needs model.safetensors and normalizer.json.")
    digest = hashlib.sha256(bytes.fromhex("".join(map(file_sha256, weights))))
    return f"{Path(asr).name} {digest.hexdigest()[:8]}"


def measure(trial: Trial, asr: str, device: str) -> dict[str, str]:
    """Greedy English transcription. Past 30 s, Whisper moves its window on by its own timestamps."""
    model, processor = _model(asr, device), _processor(asr)
    seconds = len(trial.estimate) / SAMPLE_RATE
    long = seconds > WINDOW_S
    inputs = processor(
        trial.estimate,
        sampling_rate=SAMPLE_RATE,
        return_tensors="pt",
        return_attention_mask=True,
        truncation=not long,
        padding="longest" if long else "max_length",
    ).to(device)
    language = {"language": "en", "task": "transcribe"} if model.generation_config.is_multilingual else {}
    with inference():
        tokens = model.generate(
            **inputs,
            **language,
            num_beams=1,
            do_sample=False,
            return_timestamps=long,
            max_new_tokens=8 + int(np.ceil(TOKENS_PER_S * min(seconds, WINDOW_S))),
        )
    return {"hypothesis": processor.batch_decode(tokens, skip_special_tokens=True)[0].strip()}


def word_errors(text: str, hypothesis: str, asr: str) -> tuple[int, int]:
    """Substitutions, deletions and insertions together, and the number of words in `text`."""
    import jiwer

    normalise = _processor(asr).tokenizer.normalize
    said, heard = (normalise(each.replace("’", "'")).split() for each in (text, hypothesis))
    if not said:
        return 0, 0
    alignment = jiwer.process_words(" ".join(said), " ".join(heard))
    return alignment.substitutions + alignment.deletions + alignment.insertions, len(said)


@functools.cache
def _folder(asr: str) -> Path:
    if folder := local_weights(asr) or (Path(asr).is_dir() and Path(asr)):
        return folder
    try:
        return Path(hub().snapshot_download(asr, allow_patterns=_FILES))
    except Exception as error:  # the hub client's errors share no base class
        raise RealssaError(
            f"Could not download {asr} from Hugging Face ({type(error).__name__}). "
            "Give --asr the name of a Whisper model there, or a folder that holds one."
        ) from None


@functools.cache
def _processor(asr: str) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers.WhisperProcessor.from_pretrained(_folder(asr))


@functools.cache
def _model(asr: str, device: str) -> Any:
    import transformers

    _processor(asr)
    whisper = transformers.WhisperForConditionalGeneration
    return whisper.from_pretrained(_folder(asr), use_safetensors=True, dtype="float32").to(device).eval()
