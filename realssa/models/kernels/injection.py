"""The last step of a gated injection, on a CPU and without gradients."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from realssa.models.kernels.arrays import Floats, Index, array, is_float32, kernel
from realssa.models.layers import Injection, State
from realssa.models.layers.resampling import nearest_index


class FusedInjection(Injection):
    """Reads the coarse maps where they lie, in place of upsampling them."""

    def combine(self, local: Tensor, gate: Tensor, shift: Tensor, state: State | None) -> Tensor:
        if torch.is_grad_enabled() or not is_float32(local):
            return super().combine(local, gate, shift, state)
        frames = local.shape[1]
        gate, start = self.upsample.sources(gate, frames, state)
        shift, _ = self.upsample.sources(shift, frames, state)
        if self.upsample.streams and self.upsample.factor > 1:
            times = np.arange(start, start + frames) // self.upsample.factor
        else:
            times = _nearest(gate.shape[1], frames)
        maps = [array(x if x.dim() == 4 else x.unsqueeze(2)) for x in (local, gate, shift)]
        bins = _nearest(maps[1].shape[2], maps[0].shape[2])
        return torch.from_numpy(_inject(*maps, times, bins)).view(local.shape)


@lru_cache(maxsize=64)
def _nearest(old: int, new: int) -> Index:
    return np.arange(new) if old == new else nearest_index(old, new, torch.device("cpu")).numpy()


@kernel
def _inject(local: Floats, gate: Floats, shift: Floats, times: Index, bins: Index) -> Floats:
    out = np.empty_like(local)
    for item, t, f in np.ndindex(local.shape[:3]):
        y, x = out[item, t, f], local[item, t, f]
        a, b = gate[item, times[t], bins[f]], shift[item, times[t], bins[f]]
        for c in range(len(y)):
            y[c] = x[c] * a[c] + b[c]
    return out
