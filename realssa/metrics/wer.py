"""Word error rate: Whisper transcribes the estimate, and both texts pass through Whisper's English normaliser."""

import functools
import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path

from realssa.errors import RealssaError
from realssa.metrics.trial import Measured, Trial
from realssa.storage.disk import file_sha256
from realssa.storage.weights import hub, local_weights

DEFAULT_ASR = "openai/whisper-small"
NOT_ENGLISH = "no wer: the transcript is not English"
FOREIGN_EVIDENCE = 15
"""How much likelier than English, in nats, another language must be. Short or odd English reaches about 10."""

_FILES = ["*.json", "*.txt", "model.safetensors", "model-*.safetensors"]


def prepare(asr: str) -> str:
    """Fetches the recogniser, and names it with a hash of its weights and settings."""
    from realssa.storage.file_cache import remembered

    folder = recogniser_folder(asr)
    weights = sorted(folder.glob("model*.safetensors"))
    settings = [folder / name for name in ("normalizer.json", "generation_config.json")]
    if not (weights and all(file.is_file() for file in settings)):
        raise RealssaError(
            f"--asr {asr} is not a Whisper model: it needs model.safetensors, normalizer.json and "
            "generation_config.json."
        )
    digests = remembered(file_sha256, map(str, weights + settings), "Reading Whisper")
    return f"{Path(asr).name} {hashlib.sha256(' '.join(digests.values()).encode()).hexdigest()[:8]}"


def measure(trials: Sequence[Trial], device: str, asr: str) -> list[Measured]:
    """What Whisper hears. `word_errors` counts later, as the parts of a recording share one transcript."""
    from realssa.metrics.whisper import transcribe

    heard = transcribe([trial.estimate for trial in trials], recogniser_folder(asr), device)
    return [{"hypothesis": text} for text in heard]


def word_errors(text: str, hypothesis: str, asr: str) -> tuple[int, int]:
    """Substitutions, deletions and insertions together, and the number of words in `text`."""
    import jiwer

    said, heard = (_normaliser(asr)(each.replace("’", "'")).split() for each in (text, hypothesis))
    if not said:
        return 0, 0
    alignment = jiwer.process_words(" ".join(said), " ".join(heard))
    return alignment.substitutions + alignment.deletions + alignment.insertions, len(said)


def not_english(texts: Sequence[str]) -> set[str]:
    """The texts in another language. Where most clearly are, a short one needs less evidence to count as one."""
    import py3langid

    evidence = {}
    for text in filter(None, set(texts)):
        likelihoods = dict(py3langid.rank(text.lower()))
        evidence[text] = max(likelihoods.values()) - likelihoods["en"]
    clear = {text for text in evidence if evidence[text] > FOREIGN_EVIDENCE}
    return {text for text in evidence if evidence[text] > 0} if 2 * len(clear) > len(evidence) else clear


@functools.cache
def recogniser_folder(asr: str) -> Path:
    """The folder that `--asr` names, or the copy of that Hugging Face model."""
    if folder := local_weights(asr) or (Path(asr).is_dir() and Path(asr)):
        return folder
    from realssa.storage.downloads import USER_AGENT

    try:
        return Path(hub().snapshot_download(asr, allow_patterns=_FILES, headers={"user-agent": USER_AGENT}))
    except Exception as error:  # the hub client's errors share no base class
        raise RealssaError(
            f"Could not download the recogniser {asr} from Hugging Face ({type(error).__name__}). "
            "Give --asr the name of a Whisper model there, or a folder that holds one."
        ) from None


@functools.cache
def _normaliser(asr: str) -> Callable[[str], str]:
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    return EnglishTextNormalizer(json.loads((recogniser_folder(asr) / "normalizer.json").read_bytes()))
