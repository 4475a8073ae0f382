"""Small runs, and what they leave behind."""

import pandas as pd
import torch

from realssa import models
from realssa.training import TrainingRequest, plan_training

USERS = "tests.training.users"
GAIN, STEADY = f"{USERS}:Gain", f"{USERS}:Steady"
SMALL = {"crop_s": 0.4, "batch_size": 2, "loaders": 0, "loggers": "csv"}


def planned(data, budget="6steps", model=GAIN, seed=0, init=None, scenes=(), lip_encoder=None, **settings):
    usual = SMALL | ({"hidden": 16} if model == "tiny" else {})
    overrides = {key: value for key, value in (usual | settings).items() if value is not None}
    return plan_training(TrainingRequest(model, data, budget, lip_encoder, overrides, seed, "cpu", init, scenes))


def as_words(settings):
    return [f"--set={key}={value}" for key, value in (SMALL | settings).items()]


def weights(run):
    """Of the checkpoint."""
    return models.checksum(models.load(run.identity.model, run.checkpoint))


def last_weights(folder):
    """After the last step that was saved, as one vector."""
    tensors = torch.load(folder / "state.pt", weights_only=True)["tensors"]["weights"]
    return torch.cat([value.flatten().float() for value in tensors.values()])


def log(run):
    return pd.read_csv(run.folder / "log.csv")
