"""`realssa.score`, on arrays."""

import math
import os

import numpy as np
import pandas as pd
import pytest
import torch

import realssa


def test_the_default_metrics_are_the_original_tools_values_and_leave_the_process_alone(golden, shared):
    trial, environment, generator = golden("g1_short"), dict(os.environ), torch.get_rng_state()
    estimate = torch.tensor(trial.estimate, requires_grad=True)[None]
    scores = realssa.score(estimate, trial.reference.astype(float), trial.mixture.tolist())
    expected = pd.read_csv(shared / "golden" / "metrics" / "expected.csv", index_col="id").loc["g1_short"]
    assert {name: scores[name] for name in expected.index} == pytest.approx(expected.to_dict(), abs=1e-3)
    assert os.environ == environment and torch.equal(torch.get_rng_state(), generator)


def test_what_is_not_defined_is_nan(golden):
    trial = golden("g1_short")
    absent = realssa.score(trial.mixture / 10, 0 * trial.reference, trial.mixture, metrics="suppression, sdr")
    assert absent == pytest.approx({"sdr": math.nan, "suppression": 20}, nan_ok=True)
    with pytest.warns(UserWarning, match="no pesq: under 0.25 s"):
        assert math.isnan(
            realssa.score(trial.estimate[9000:12_000], trial.reference[9000:12_000], metrics="pesq")["pesq"]
        )


@pytest.mark.parametrize(
    ("estimate", "message"),
    [
        (np.zeros(100), "The estimate is silent"),
        (np.full(100, np.nan), "NaN"),
        (np.arange(99.0), "the estimate has 99, the reference has 100"),
        (np.ones((2, 100)), r"shape \(2, 100\)"),
        (np.arange(100, dtype=np.int16), "int16"),
        (np.arange(100.0), "si_snri needs the mixtures"),
    ],
)
def test_bad_input_is_named(estimate, message):
    with pytest.raises(realssa.RealssaError, match=message):
        realssa.score(estimate, np.arange(100.0), metrics=["si_snri"])
