"""Under the SNR loss, a network that starts loud and unlike the mixture learns silence first."""

import pytest
import torch

from realssa.models import create, describe, names
from realssa.models.base import noise_clip


@pytest.mark.parametrize("name", names())
@torch.no_grad()
def test_a_new_model_is_quiet_or_passes_the_mixture(name):
    """Dolphin has neither that loss nor a mask that could close, so it is tried with its switch for one."""
    settings = {"mask": True} if describe(name).training.get("loss") == "dolphin" else {}
    torch.manual_seed(0)
    model, (mixture, mouth) = create(name, lip_encoder="small", **settings).train(), noise_clip(3)
    estimate = model(mixture, mouth)
    level_db = 20 * torch.log10(estimate.std() / mixture.std())
    assert -70 < level_db < -10 or torch.cosine_similarity(estimate, mixture) > 0.9
