"""The metrics without a network, against the original tools and against signals whose answer is known."""

import mir_eval
import numpy as np
import pesq as itu
import pystoi
import pytest
import scipy.signal
from hypothesis import given
from hypothesis import strategies as st

from realssa.errors import RealssaError
from realssa.metrics import Trial, Unscorable, choose_metrics, pesq, ratios, stoi, suppression
from realssa.metrics.remarks import remarks
from realssa.metrics.trial import fitted_gain, levelled

seeds = st.integers(0, 2**32 - 1)


def orthogonal_pair(seed, samples=4000):
    """Two zero-mean signals of unit energy at right angles."""
    noise = np.random.default_rng(seed).standard_normal((samples, 2))
    return np.linalg.qr(noise - noise.mean(0))[0].T.astype(np.float32)


@given(seeds, st.floats(-30, 40), st.floats(1e-4, 1e3), st.sampled_from([-1, 1]))
def test_si_snr_is_the_ratio_that_was_mixed_at_any_gain_and_offset(seed, ratio_db, gain, sign):
    target, other = orthogonal_pair(seed)
    estimate = target + other * 10 ** (-ratio_db / 20)
    assert ratios.si_snr(sign * gain * (estimate + 0.01), target) == pytest.approx(ratio_db, abs=1e-3)
    assert ratios.snr(estimate, target) == pytest.approx(ratio_db, abs=1e-3)


def test_snr_depends_on_level_and_a_perfect_estimate_stays_finite():
    target, _ = orthogonal_pair(0)
    assert ratios.snr(target / 2, target) == pytest.approx(6.0206, abs=1e-3)
    assert [ratio(target, target) for ratio in (ratios.si_snr, ratios.snr, ratios.sdr)] == pytest.approx([100] * 3)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("kind", ["plain", "narrow-band", "shorter than the filter"])
def test_sdr_equals_mir_eval(golden, kind):
    trial = golden("g2_masked")
    pair = np.stack([trial.estimate, trial.reference])
    if kind == "narrow-band":
        pair = scipy.signal.resample_poly(scipy.signal.resample_poly(pair, 1, 2, axis=1), 2, 1, axis=1)
    elif kind != "plain":
        pair = pair[:, 20_000:20_400]
    expected = mir_eval.separation.bss_eval_sources(pair[1].astype(float), pair[0].astype(float))[0][0]
    assert ratios.sdr(*pair) == pytest.approx(expected, abs=1e-3)


@given(st.integers(14_000, 40_000), st.floats(0, 1))
def test_stoi_and_estoi_equal_pystoi_at_any_length(golden, samples, share):
    trial = golden("g2_masked")
    reference = trial.reference[9000:][:samples]
    estimate = (share * trial.estimate + (1 - share) * trial.mixture)[9000:][:samples]
    expected = [pystoi.stoi(reference.astype(float), estimate.astype(float), 16_000, each) for each in (False, True)]
    assert list(stoi.measure(Trial(estimate, reference)).values()) == pytest.approx(expected, abs=1e-6)


def test_stoi_of_too_little_speech_is_missing_not_tiny():
    blip = np.pad(orthogonal_pair(0, 3000)[0], 16_000)
    with pytest.raises(Unscorable, match="of speech"):
        stoi.measure(Trial(blip, blip))


def test_narrow_band_pesq_is_the_itu_value_at_any_level(golden):
    trial = golden("g1_short")
    expected = itu.pesq(16_000, trial.reference, trial.estimate, "nb")
    for gain in (1, 1e-20):
        measured = pesq.measure_narrow(Trial(trial.estimate * np.float32(gain), trial.reference))
        assert measured["pesq_nb"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("bursts", "pause", "reason"), [(70, 6000, "utterances"), (3, 400_000, "60 s"), (1, 0, "0.25")]
)
def test_pesq_refuses_what_would_crash_the_itu_code(bursts, pause, reason):
    signal = np.tile(np.pad(orthogonal_pair(0, 3900)[0], (0, pause)), bursts)
    with pytest.raises(Unscorable, match=reason):
        pesq.measure_wide(Trial(signal, signal))


@pytest.mark.parametrize(("leak", "wrong"), [(0.9, 0), (1.1, 1)])
def test_wrong_speaker_means_closer_to_a_near_talker(leak, wrong):
    target, other = orthogonal_pair(1)
    near = np.stack([np.zeros_like(other), other])
    assert ratios.measure_confusion(Trial(target + leak * other, target, near=near)) == {"wrong_speaker": wrong}


@given(seeds, st.floats(1e-6, 1e6), st.sampled_from([-1, 1]))
def test_the_level_rule_recovers_the_level_sign_and_offset_in_the_mixture(seed, gain, sign):
    target, other = orthogonal_pair(seed)
    output = sign * gain * (target + 0.02)
    np.testing.assert_allclose(levelled(output, fitted_gain(output, target + 3 * other)), target, atol=1e-5)


def test_names_are_read_as_typed():
    chosen = choose_metrics("STOI, SI-SNRi;dnsmos ")
    assert list(chosen.versions) == ["si_snri", "stoi", "dnsmos_ovrl", "dnsmos_sig", "dnsmos_bak", "dnsmos_p808"]
    with pytest.raises(RealssaError, match=r"psq is not a metric.*pesq"):
        choose_metrics("psq")
    with pytest.raises(RealssaError, match="--mixtures"):
        choose_metrics("si_snri", have=["reference"])


def test_a_metric_that_cannot_be_had_is_left_out_unless_asked_for(monkeypatch, capsys):
    def absent():
        raise RealssaError("PESQ needs installing.")

    monkeypatch.setattr(pesq, "prepare", absent)
    assert list(choose_metrics(optional=["pesq", "stoi"]).versions) == ["stoi"]
    assert "Leaving out pesq" in capsys.readouterr().err
    with pytest.raises(RealssaError, match="needs installing"):
        choose_metrics("pesq")


@pytest.mark.parametrize("copied", [0, 1])
def test_an_offset_in_the_reference_does_not_count_against_a_near_perfect_estimate(golden, copied):
    clean = golden("g2_masked").reference
    estimate = clean + np.random.default_rng(0).standard_normal(len(clean), np.float32) * clean.std() / 100
    assert ratios.sdr(estimate + 0.02 * copied, clean + 0.02) == pytest.approx(40, abs=0.1)


@given(st.integers(-15_000, 15_000).filter(lambda lag: abs(lag) > 3), st.sampled_from([-1, 0.1]))
def test_a_delayed_estimate_is_noted_with_its_delay(golden, lag, gain):
    trial = golden("g2_masked")
    (note,) = remarks(Trial(gain * np.roll(trial.estimate, lag), trial.reference))
    assert f"{'delayed' if lag > 0 else 'early'} by {abs(lag)} samples" in note


@pytest.mark.parametrize("name", ["g1_short", "g2_masked", "g4_long", "g5_wrong_talker"])
def test_an_estimate_that_is_only_poor_gets_no_note(golden, name):
    trial = golden(name)
    assert remarks(trial) == remarks(Trial(trial.mixture - trial.reference, trial.reference)) == []


@given(seeds, st.floats(-20, 60), st.integers(0, 80))
def test_suppression_is_the_gain_in_the_long_pauses_alone(seed, below_db, pause_frames):
    target, other = orthogonal_pair(seed, 48_000)
    pause = slice(6400, 6400 + 320 * pause_frames)
    target[pause] = 0
    estimate = target + other
    estimate[pause] *= 10 ** (-below_db / 20)
    expected = {"suppression": pytest.approx(below_db, abs=1e-3)}
    assert suppression.measure(Trial(estimate, target, target + other)) == (expected if pause_frames >= 25 else {})
    assert suppression.measure(Trial(other * 10 ** (-below_db / 20), 0 * target, other)) == expected
