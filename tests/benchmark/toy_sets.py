"""A data set in memory whose scores are known in advance, and results made from it."""

import numpy as np
import pandas as pd

from realssa.benchmark.results import SCORES_FILE, Run, ablation_column, write_result
from realssa.benchmark.scoring import score_dataset, select_for
from realssa.benchmark.statistics import charged
from realssa.datasets import Dataset, Example


class ToyExample(Example):
    """A target and one near talker, orthogonal and equally loud: the mixture scores 0 dB."""

    def __init__(self, index, name, text):
        self.index, self.id, self.text = index, name, text

    def read_stem(self, name):
        noise = np.random.default_rng(self.index).standard_normal((16_000, 2))
        target, near = 8 * np.linalg.qr(noise - noise.mean(0))[0].T.astype(np.float32)
        return {"target": target, "near": near[None], "mixture": target + near}[name]

    def read_mouth(self):
        return np.broadcast_to(np.arange(0, 250, 10, dtype=np.uint8)[:, None, None], (25, 96, 96))


class ToySet(Dataset):
    name, fingerprint, split, splits = "toy", "f" * 64, "test", ("test",)
    has_near = redistributable = True
    text, prefix = "some words", "item"

    def __init__(self, count=24, **attributes):
        vars(self).update(attributes)
        at = np.arange(count)
        self.table = pd.DataFrame(
            {
                "id": [f"{self.prefix}{each:02}" for each in at],
                "split": "test",
                "scene": np.where(at % 2, "street", "cafe"),
                "samples": 16_000,
                "target_speaker": [f"{each // 2:03}" for each in at],
                "rt60_s": at / 20,
                "near_sir_db": [[9.0, each - 6.0] for each in at],
            }
        )

    def example(self, index):
        return ToyExample(index, self.table["id"][index], self.text)


def improving(decibels):
    """A system whose SI-SNRi on item `index` is `decibels(index)`. It stays silent where that is None."""

    def separate(example):
        if (gain_db := decibels(example.index)) is None:
            return np.zeros_like(example.mixture)
        return example.target + example.near[0] * 10 ** (-gain_db / 20)

    return separate


def add_result(folder, model, decibels, dataset=None, ablations=None, metrics="si_snri", place=None, **run):
    dataset = dataset or ToySet()
    chosen = select_for(dataset, metrics)
    ablated = {
        ablation_column(lips): charged(score_dataset(dataset, each, chosen).items, "si_snri")
        for lips, each in (ablations or {}).items()
    }
    scores = score_dataset(dataset, improving(decibels), chosen)
    return write_result(folder / (place or model) / SCORES_FILE, Run(model=model, **run), scores, ablated)
