"""The metrics with a network, each with its real weights and against its makers' code."""

import copy
import functools
import importlib
import sys
import types

import numpy as np
import pytest
import soundfile
import torch
import transformers

from realssa.errors import RealssaError
from realssa.metrics import Trial, Unscorable, choose_metrics, dnsmos, nisqa, speaker, wer, whisper_cpu

ASR = "openai/whisper-tiny"


@pytest.fixture(scope="module")
def chapter(shared):
    """Three clips of one reader, with their transcripts."""
    folder = shared / "data" / "LibriSpeech" / "test-other" / "1998" / "15444"
    texts = dict(line.split(maxsplit=1) for line in next(folder.glob("*.txt")).read_text().splitlines())
    return [(soundfile.read(path, dtype="float32")[0], texts[path.stem]) for path in sorted(folder.glob("*.flac"))]


# Repeating windows; a period of an odd number of frames; no period at all; one window; a clip of a few frames.
@pytest.mark.parametrize("samples", [48_000, 43_360, 45_011, 150_000, 600])
def test_dnsmos_equals_microsofts_loop_however_the_windows_overlap(golden, monkeypatch, samples):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    original = importlib.import_module("speechmos.dnsmos")
    clip = golden("g4_long").estimate[20_000:][:samples]
    expected = original.run(clip, 16_000)
    measured = dnsmos.measure([Trial(clip)], "cpu")[0]
    for part in ("ovrl", "sig", "bak", "p808"):
        assert measured[f"dnsmos_{part}"] == pytest.approx(expected[f"{part}_mos"], abs=1e-4)


def test_nisqa_scores_a_long_recording_in_pieces_and_refuses_a_blip(golden):
    half = np.tile(golden("g2_masked").estimate, 6)  # 27.6 s
    clips = [np.tile(half, 2), half[:2399], half, half[20_000:22_400]]
    whole, blip, piece, shortest = nisqa.measure([Trial(clip) for clip in clips], "cpu")
    assert whole == pytest.approx(piece, abs=1e-5)
    assert 1 < shortest["nisqa"] < 5
    assert isinstance(blip, Unscorable)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("samples", [8000, 25_600, 31_400, 31_600, 70_001])
def test_voice_embeddings_equal_resemblyzers(golden, monkeypatch, samples):
    monkeypatch.setitem(sys.modules, "webrtcvad", types.ModuleType("webrtcvad"))  # imported there, but not used here
    original = importlib.import_module("resemblyzer")
    clip = golden("g2_masked").reference[:samples]
    with monkeypatch.context() as patch:  # the original gives its weights to torch.load, which refuses their format
        patch.setattr(torch, "load", functools.partial(torch.load, weights_only=False))
        encoder = original.VoiceEncoder("cpu", verbose=False)
    expected = encoder.embed_utterance(original.normalize_volume(clip, -30))
    np.testing.assert_allclose(speaker.embed([clip * np.float32(0.01)], "cpu")[0], expected, atol=1e-4)


def test_similarity_to_enrolment_audio_tells_speakers_apart(chapter, golden):
    (first, _), (second, _), _ = chapter
    stranger = golden("g3_filtered_offset").reference
    trials = [Trial(first, enrolment=second), Trial(first), Trial(stranger, enrolment=second)]
    same, unknown, other = speaker.measure(trials, "cpu")
    assert same["similarity"] > 0.75 > 0.6 > other["similarity"]
    assert isinstance(unknown, Unscorable)


@pytest.mark.parametrize(
    ("text", "heard", "counts"),
    [
        ("HE DIDN'T PAY TWENTY POUNDS", "He did not pay £20.", (0, 5)),
        ("it’s a colour", "It is a color!", (0, 4)),
        ("red green blue", "red yellow blue blue", (2, 3)),
        ("red green blue", "", (3, 3)),
        ("Hmm.", "anything", (0, 0)),
    ],
)
def test_word_errors_after_normalising(text, heard, counts):
    assert wer.word_errors(text, heard, ASR) == counts


def test_whisper_hears_speech_past_its_30_s_window(chapter):
    (opening, first_text), _, (closing, last_text) = chapter
    clip = np.concatenate([opening, np.zeros(30 * 16_000 - len(opening), np.float32), closing])
    heard = wer.measure([Trial(clip)], "cpu", ASR)[0]["hypothesis"]
    errors, words = wer.word_errors(f"{first_text} {last_text}", heard, ASR)
    assert errors < 0.7 * len(last_text.split())
    assert words > len(last_text.split())


def test_a_folder_that_is_not_whisper_is_refused(tmp_path):
    with pytest.raises(RealssaError, match="not a Whisper model"):
        wer.prepare(str(tmp_path))


def test_a_batch_is_heard_as_plain_whisper_hears_each_clip(chapter):
    clips = [chapter[0][0][:48_000], chapter[1][0][:20_000], chapter[2][0][:32_000]]
    folder = wer.recogniser_folder(ASR)
    processor = transformers.WhisperProcessor.from_pretrained(folder)
    plain = transformers.WhisperForConditionalGeneration.from_pretrained(folder, dtype="float32")
    expected = []
    for clip in clips:
        tokens = plain.generate(**processor(clip, sampling_rate=16_000, return_tensors="pt"), language="en")
        expected.append({"hypothesis": processor.decode(tokens[0], skip_special_tokens=True).strip()})
    assert wer.measure([Trial(clip) for clip in clips], "cpu", ASR) == expected


@pytest.mark.parametrize(("bfloat16", "tolerance"), [(False, 1e-5), (True, 2e-2)])
def test_whispers_cpu_layers_equal_the_plain_ones(monkeypatch, bfloat16, tolerance):
    torch.manual_seed(0)
    sizes = {"d_model": 48, "max_source_positions": 20, "init_std": 0.2, "encoder_layers": 2, "decoder_layers": 2}
    plain = transformers.WhisperForConditionalGeneration(transformers.WhisperConfig(**sizes)).eval()
    for layer in plain.model.decoder.layers:
        torch.nn.init.normal_(layer.encoder_attn.v_proj.bias)
    monkeypatch.setattr(whisper_cpu, "has_bfloat16", lambda: bfloat16)
    whisper_cpu.tune_for_cpu(tuned := copy.deepcopy(plain))
    inputs = {"input_features": torch.randn(2, 80, 40), "decoder_input_ids": torch.randint(100, (2, 3))}
    with torch.no_grad():
        expected, found = plain(**inputs).logits, tuned(**inputs).logits
    assert 0 < (found - expected).norm() / expected.norm() < tolerance


def test_dnsmos_is_the_same_in_stretches_and_its_version_covers_its_weights(golden, monkeypatch, tmp_path):
    trial = golden("g4_long")
    monkeypatch.setattr(dnsmos, "STRETCH_WINDOWS", 2)
    assert dnsmos.measure([trial], "cpu")[0]["dnsmos_ovrl"] == pytest.approx(2.78728, abs=1e-4)  # Microsoft's script
    before = dnsmos.prepare()
    (tmp_path / "other.onnx").write_bytes(b"other weights")
    monkeypatch.setattr(dnsmos, "_file", lambda name: tmp_path / "other.onnx")
    assert dnsmos.prepare() != before


def test_transcripts_in_other_languages_are_told_from_odd_english():
    english = ["set green in x zero soon", "A POST MORTEM", "OK", "HE DIDN'T PAY TWENTY POUNDS", ""]
    others = ["Das ist ein kleines Haus", "je ne sais pas pourquoi", "今天天气很好"]
    assert wer.not_english(english + others) == set(others)
    assert wer.not_english([*others, "Guten Morgen", "this one is in English"]) == {*others, "Guten Morgen"}


def test_a_recogniser_that_cannot_be_had_is_never_swapped(monkeypatch, capsys):
    def refuse(*_, **__):
        raise ConnectionError

    monkeypatch.setattr(wer.hub(), "snapshot_download", refuse)
    monkeypatch.setattr(wer, "recogniser_folder", wer.recogniser_folder.__wrapped__)
    monkeypatch.delenv("REALSSA_WEIGHTS", raising=False)
    assert list(choose_metrics(optional=["snr", "wer"]).versions) == ["snr"]
    assert "Leaving out wer. Could not download the recogniser openai/whisper-small" in capsys.readouterr().err
    with pytest.raises(RealssaError, match="Could not download the recogniser mine/other"):
        choose_metrics(optional=["wer"], asr="mine/other")
    with pytest.raises(RealssaError, match="--asr is for WER"):
        choose_metrics("snr", asr=ASR)


def test_other_bytes_than_the_makers_are_never_loaded_as_voice_weights(tmp_path):
    torch.save({"model_state": {}}, tmp_path / "pretrained.pt")
    with pytest.raises(RealssaError, match="SHA-256"):
        speaker._makers_state(tmp_path / "pretrained.pt")
