"""The linear classifier that `probe` and `sst2` train on frozen vectors."""

import numpy as np

from fairbios.measures.audit.measure import AuditContext
from fairbios.measures.intervals import Array


def fit_predict_linear_head(
    audit: AuditContext,
    vectors: Array,
    labels: Array,
    train_indices: Array,
    validation_indices: Array | None = None,
) -> Array:
    """Fit a binary linear classifier with balanced class weights, and apply it to all rows.

    Args:
        audit: The context. If its target is a transformer, the features are standardised.
        vectors: The features, one row per example.
        labels: The class of each row, 0 or 1.
        train_indices: The rows to train on.
        validation_indices: The rows to validate on, if any.

    Returns:
        The probability of class 1 for each row.
    """
    from fairbios.models.classifiers.heads import Head
    from fairbios.models.model import Examples
    from fairbios.models.options import Options

    if "vectors" not in audit.target.kinds:
        # Transformers have a few outlier features, whose scale would dominate the regularisation.
        feature_std = vectors[train_indices].std(0)
        vectors = vectors / np.maximum(feature_std, 1e-3 * feature_std.mean() or 1)
    inputs = (vectors - vectors[train_indices].mean(0)).astype(np.float32)
    weights = 1 / np.bincount(labels[train_indices], minlength=2).clip(1)[labels]
    train_split = Examples(inputs, labels, train_indices, weights)
    validation_split = (
        None if validation_indices is None else Examples(inputs, labels, validation_indices)
    )
    classifier = Head("linear", Options(device="cpu")).fit(train_split, validation_split, classes=2)
    return classifier.predict(inputs)[:, 1]
