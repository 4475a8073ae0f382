"""A loss on batches of tensors, and a metric on one item's arrays."""

import numpy as np


def log_l1(outputs, batch):
    """The mean absolute error of each crop, in dB."""
    return 20 * ((outputs.estimate - batch["target"]).abs().mean(-1) + 1e-6).log10().mean()


def correlation(estimate, reference, mixture):
    """Higher is better. For the opposite, set `correlation.lower_is_better = True`."""
    return float(np.corrcoef(estimate, reference)[0, 1])
