import numpy as np
import pytest
import torch

from fairbios.models.linear.lbfgs import InverseHessian


@pytest.mark.parametrize("pair_count", [1, 3, 8])
def test_the_compact_form_matches_explicit_bfgs_updates(pair_count):
    rng = np.random.default_rng(0)
    factor, diagonal = rng.normal(size=(12, 12)), rng.uniform(1, 2, 12)
    hessian = factor @ factor.T + np.eye(12)
    steps = rng.normal(size=(pair_count, 12))

    def to_tensor(vector):
        return torch.tensor(vector).view(4, 3)

    inverse_hessian = InverseHessian(to_tensor(diagonal), history_size=3)
    for step in steps:
        inverse_hessian.update(to_tensor(step), to_tensor(hessian @ step))
        inverse_hessian.update(to_tensor(step), to_tensor(-step))  # Negative curvature is skipped.

    change = hessian @ steps[-1]
    expected = np.diag(diagonal) * (steps[-1] @ change) / (diagonal @ change**2)
    for step in steps[-3:]:
        change = hessian @ step
        transform = np.eye(12) - np.outer(step, change) / (step @ change)
        expected = transform @ expected @ transform.T + np.outer(step, step) / (step @ change)
    gradient = rng.normal(size=12)
    actual = inverse_hessian.multiply(to_tensor(gradient), to_tensor(diagonal).mul)
    np.testing.assert_allclose(actual.flatten(), expected @ gradient)
