"""Vectors on which an unmitigated classifier has a large TPR gap."""

from typing import NamedTuple

import numpy as np
import pytest


class Rows(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    groups: np.ndarray

    def compute_rms_gap(self, predictions):
        """Return the RMS over the classes of the TPR of F minus that of M."""
        is_correct = predictions == self.y
        gaps = [
            np.subtract(*(is_correct[(self.y == label) & (self.groups == g)].mean() for g in "FM"))
            for label in np.unique(self.y)
        ]
        return np.sqrt(np.mean(np.square(gaps)))


def generate_rows(seed, row_count=3000):
    """Column 0 indicates the class, and columns 1 and 2 the group, which predicts the class."""
    rng = np.random.default_rng(seed)
    is_nurse = rng.random(row_count) < 0.5
    is_female = rng.random(row_count) < np.where(is_nurse, 0.8, 0.2)
    X = rng.normal(size=(row_count, 6))
    X[:, 0] += 1.5 * is_nurse
    X[:, 1:3] += np.outer(is_female, [3, 1])
    return Rows(X, np.where(is_nurse, "nurse", "surgeon"), np.where(is_female, "F", "M"))


@pytest.fixture(scope="session")
def train():
    return generate_rows(0)


@pytest.fixture(scope="session")
def held_out():
    return generate_rows(1)
