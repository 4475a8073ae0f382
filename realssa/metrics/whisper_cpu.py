"""Faster forms of Whisper's layers, for short clips on a CPU."""

from typing import Any

import torch
from llvmlite.binding import get_host_cpu_features
from torch import Tensor, nn


def has_bfloat16() -> bool:
    """Whether this CPU multiplies bfloat16 in hardware."""
    return bool(get_host_cpu_features().get("avx512bf16"))


def tune_for_cpu(whisper: Any) -> None:
    """Swap the layers of a float32 model. Only the encoder's products, which are most of the work, lose precision."""
    for layer in whisper.model.decoder.layers:
        layer.encoder_attn = _CrossAttention(layer.encoder_attn)
    if has_bfloat16():
        for layer in whisper.model.encoder.layers:
            layer.self_attn = _SelfAttention(layer.self_attn)
            layer.fc1, layer.fc2 = _Linear(layer.fc1), _Linear(layer.fc2)


class _Linear(nn.Module):
    """In bfloat16. The residual sum that its output joins stays in float32."""

    def __init__(self, plain: nn.Linear) -> None:
        super().__init__()
        self.plain = plain.bfloat16()

    def forward(self, values: Tensor) -> Tensor:
        return self.plain(values.bfloat16())


class _SelfAttention(nn.Module):
    """In bfloat16, and a head at a time, so that its 1,500 × 1,500 scores stay in the processor's cache."""

    def __init__(self, plain: Any) -> None:
        super().__init__()
        self.plain = plain.bfloat16()

    def forward(self, hidden_states: Tensor, **_: Any) -> tuple[Tensor, None]:
        plain, frames = self.plain, hidden_states.bfloat16()
        projected = plain.q_proj(frames) * plain.scaling, plain.k_proj(frames), plain.v_proj(frames)
        heads = zip(*(each.split(plain.head_dim, -1) for each in projected), strict=True)
        attended = [(query @ key.contiguous().mT).softmax(-1) @ value for query, key, value in heads]
        return plain.out_proj(torch.cat(attended, -1)), None


class _CrossAttention(nn.Module):
    """Projects the few queries in place of the 1,500 frames E: q (E K)ᵀ = (q Kᵀ) Eᵀ, and p (E V) = (p E) V."""

    def __init__(self, plain: Any) -> None:
        super().__init__()
        self.plain = plain

    def forward(self, hidden_states: Tensor, key_value_states: Tensor, **_: Any) -> tuple[Tensor, None]:
        plain, frames = self.plain, key_value_states
        by_head = (plain.num_heads, plain.head_dim)
        queries = (plain.q_proj(hidden_states) * plain.scaling).unflatten(-1, by_head)
        probes = torch.einsum("bthd,hdc->bthc", queries, plain.k_proj.weight.unflatten(0, by_head))
        heard = ((probes.flatten(1, 2) @ frames.mT).softmax(-1) @ frames).view(probes.shape)
        values = torch.einsum("bthc,hdc->bthd", heard, plain.v_proj.weight.unflatten(0, by_head))
        return plain.out_proj(values.flatten(2) + plain.v_proj.bias), None
