"""The head that turns an encoding into a speaker embedding, for the contrastive loss."""

from torch import Tensor, nn
from torch.nn import functional


class SpeakerHead(nn.Module):
    """batch × frames [× bins] × channels → a unit vector per item, by attentive pooling over time."""

    def __init__(self, channels: int, embedding: int = 64) -> None:
        super().__init__()
        hidden = max(channels // 4, 1)
        self.score = nn.Sequential(nn.Linear(channels, hidden), nn.Tanh(), nn.Linear(hidden, 1, bias=False))
        self.project = nn.Sequential(nn.Linear(channels, embedding), nn.ReLU(), nn.Linear(embedding, embedding))

    def forward(self, encoding: Tensor) -> Tensor:
        frames = encoding.mean(2) if encoding.dim() == 4 else encoding
        return functional.normalize(self.project((self.score(frames).softmax(1) * frames).sum(1)), dim=-1)
