"""The model of the run beside this file, which realssa 0.1.0 left unfinished. The run holds a digest of this file."""

import torch


class Filter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.filter = torch.nn.Conv1d(1, 1, 9, padding="same")

    def forward(self, mixture, mouth):
        return self.filter(mixture[:, None])[:, 0]
