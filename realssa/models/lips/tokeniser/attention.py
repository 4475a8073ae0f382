"""Attention among the pixels of one frame. Tokens are images × pixels × channels."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from realssa.models.layers import full_precision

_IMAGES_AT_ONCE = 10  # small enough to stay in the CPU's cache


class RootMeanSquare(nn.Module):
    """Scales each token to a root mean square of 1, with a gain per channel."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.ones(channels))

    def forward(self, x: Tensor) -> Tensor:
        return functional.normalize(x, dim=-1) * (self.gamma * len(self.gamma) ** 0.5)


class TaylorAttention(nn.Module):
    """Attention with the weights w = 1 + s + s²/2 in place of exp(s), in time linear in the number of pixels.

    With a 1 put before each token x, 1 + s is a bilinear form xᵢᵀAxⱼ, and 2w = (xᵢᵀAxⱼ)² + 1. So a frame is summed up
    by the third moments of its tokens, which all heads share, and a pixel's result is a quadratic form in its token.
    Queries, keys and values are never made, and all the work is in large matrix products.
    """

    pairs: Tensor

    def __init__(self, channels: int, heads: int = 16, width: int = 8) -> None:
        super().__init__()
        self.heads, self.width = heads, width
        self.query = nn.Linear(channels, heads * width, bias=False)
        self.key_value = nn.Linear(channels, 2 * heads * width, bias=False)
        self.output = nn.Linear(heads * width, channels, bias=False)
        self.register_buffer("pairs", torch.triu_indices(channels + 1, channels + 1), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        with full_precision(x):  # the quadratic forms cancel too much for 16 bits
            x = x.to(self.query.weight.dtype)
            squared_form, value = self._forms()
            return torch.cat([self._attend(part, squared_form, value) for part in _batches(x)])

    def _forms(self) -> tuple[Tensor, Tensor]:
        """For each head, (xᵢᵀAxⱼ)² as a matrix between products of pairs, and the map from (1, x) to (1, value)."""
        query = self.query.weight.view(self.heads, self.width, -1)
        key, value = self.key_value.weight.view(2, self.heads, self.width, -1)
        form = _after_one(query.transpose(1, 2) @ key * self.width**-0.5)
        first, second = self.pairs
        rows_a, rows_b = form[:, first], form[:, second]
        count = 2 - (first == second).to(form.dtype)
        squared = rows_a[..., first] * rows_b[..., second] + rows_a[..., second] * rows_b[..., first]
        return squared * (count[:, None] * count / 2), _after_one(value)

    def _attend(self, x: Tensor, squared_form: Tensor, value: Tensor) -> Tensor:
        images, pixels, _ = x.shape
        tokens = functional.pad(x.transpose(1, 2), (0, 0, 1, 0), value=1.0).contiguous()
        products = tokens.index_select(1, self.pairs[0]) * tokens.index_select(1, self.pairs[1])
        moments = torch.einsum("hvc,ipc->hivp", value, products @ tokens.transpose(1, 2)).flatten(1, 2)
        constant = functional.pad(moments[..., :1], (0, moments.shape[-1] - 1))  # the first product is 1 · 1
        forms = torch.baddbmm(constant, moments, squared_form.transpose(1, 2))
        forms = forms.view(self.heads, images, self.width + 1, -1).transpose(0, 1).flatten(1, 2)
        sums = (forms @ products).view(images, self.heads, self.width + 1, pixels)
        return (sums[:, :, 1:] / sums[:, :, :1]).flatten(1, 2).transpose(1, 2) @ self.output.weight.T


def _after_one(matrices: Tensor) -> Tensor:
    """Each matrix M as the block diagonal (1, M)."""
    padded = functional.pad(matrices, (1, 0, 1, 0))
    return padded + functional.pad(matrices.new_ones(1, 1), (0, matrices.shape[2], 0, matrices.shape[1]))


def _batches(images: Tensor) -> tuple[Tensor, ...]:
    return images.split(_IMAGES_AT_ONCE if images.is_cpu else 50 * _IMAGES_AT_ONCE)


class SoftmaxAttention(nn.Module):
    """Ordinary attention, in which every head also sees four learned keys and values."""

    def __init__(self, channels: int, heads: int = 8, width: int = 32) -> None:
        super().__init__()
        self.heads = heads
        self.learned = nn.Parameter(torch.randn(2, heads, 4, width))
        self.project = nn.Linear(channels, 3 * heads * width, bias=False)
        self.output = nn.Linear(heads * width, channels, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self._attend(part) for part in _batches(x)])

    def _attend(self, x: Tensor) -> Tensor:
        projected = self.project(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        learned = self.learned[:, None].expand(-1, len(x), -1, -1, -1).to(projected.dtype)
        key, value = torch.cat([learned, projected[1:]], 3)
        return self.output(functional.scaled_dot_product_attention(projected[0], key, value).transpose(1, 2).flatten(2))


class FrameTransformer(nn.Module):
    """`attention` and then a gated MLP, each behind a norm and added to its input."""

    def __init__(self, channels: int, attention: nn.Module) -> None:
        super().__init__()
        hidden = 8 * channels // 3
        self.attention_norm, self.attention = RootMeanSquare(channels), attention
        self.mlp_norm = RootMeanSquare(channels)
        self.expand, self.contract = nn.Linear(channels, 2 * hidden), nn.Linear(hidden, channels)

    def forward(self, video: Tensor) -> Tensor:
        x = video.flatten(2, 3).flatten(0, 1)
        x = x + self.attention(self.attention_norm(x))
        value, gate = self.expand(self.mlp_norm(x)).chunk(2, -1)
        return (x + self.contract(value * functional.gelu(gate))).view(video.shape)
