import numpy as np
import pytest

from fairbios.mitigations.conjugate_gradients import solve_positive_definite


@pytest.mark.parametrize(("dimension", "column_count"), [(200, 1), (200, 20), (3, 8)])
def test_every_system_is_solved_also_with_dependent_columns(dimension, column_count):
    rng = np.random.default_rng(0)
    factor = rng.standard_normal((dimension, dimension), np.float32)
    matrix = factor @ factor.T + np.eye(dimension, dtype=np.float32)
    columns = rng.standard_normal((dimension, column_count), np.float32)
    columns = np.column_stack([columns, 1e-4 * columns[:, 0], 0 * columns[:, 0]])
    solution = solve_positive_definite(matrix.__matmul__, matrix.diagonal(), columns)
    residual_norms = np.linalg.norm(matrix @ solution - columns, axis=0)
    assert (residual_norms <= 2e-3 * np.linalg.norm(columns, axis=0)).all()
