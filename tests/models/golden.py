"""Helpers for comparing with the golden vectors."""

import csv
import zlib

import numpy as np
import torch


def seeded_tensors(table):
    """The weights that a `tensors.csv` describes."""
    tensors = {}
    with table.open() as file:
        for row in csv.DictReader(file):
            shape = [int(size) for size in row["shape"].split("x") if size]
            if row["dtype"].startswith("int"):
                tensors[row["key"]] = torch.zeros(shape, dtype=torch.int64)
                continue
            draw = np.random.RandomState(zlib.crc32(row["key"].encode())).uniform(-1, 1, size=shape)
            tensors[row["key"]] = torch.tensor(float(row["offset"]) + float(row["scale"]) * draw).float()
    return tensors


def error(found, expected):
    """Relative L2 error."""
    found, expected = (np.asarray(each.detach() if torch.is_tensor(each) else each) for each in (found, expected))
    assert found.shape == expected.shape
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)
