"""`clucl`: the cluster constrained loss of Romanov et al. 2019."""

import warnings
from collections import Counter
from typing import TYPE_CHECKING

import numpy as np

from fairbios.mitigations.data import UNKNOWN_GROUP, TrainingData
from fairbios.mitigations.loss import LossMitigation
from fairbios.mitigations.losses.name_vectors import NameVectors, build_name_vectors, split_name
from fairbios.mitigations.mitigation import Dial
from fairbios.models.arrays import IndexArray, Json
from fairbios.models.model import Model
from fairbios.models.training.batch_outputs import BatchOutputs
from fairbios.models.training.loss_terms import LossTerm, concatenate_columns

if TYPE_CHECKING:
    from torch import Tensor

CLUSTER_COUNT = 12

_KMEANS_SAMPLE_SIZE = 16384
_KMEANS_ITERATIONS = 20
_MAX_DISPLAYED_NAMES = 5
# A less frequent first name could identify a person.
_MIN_DISPLAYED_NAME_FREQUENCY = 3


class Clucl(LossMitigation):
    """A mitigation that adds a `ClusterGapTerm` over k-means clusters of name vectors."""

    summary = (
        "Names are clustered, and training penalises differences between the clusters in the "
        "probability of the true occupation. It uses no gender or race labels."
    )
    dial = Dial("the weight of the penalty", default=2, grid=(2, 6, 20))
    needs_names = True

    def term(self, data: TrainingData, model: Model, seed: int) -> LossTerm:
        return ClusterGapTerm(self.strength, cluster_names(build_name_vectors(data, model), seed))

    def summarise_term(self, term: LossTerm, data: TrainingData) -> Json:
        """Describe the non-empty clusters, largest first."""
        assert isinstance(term, ClusterGapTerm)
        clusters = (np.flatnonzero(term.cluster_indices == index) for index in range(CLUSTER_COUNT))
        sorted_clusters = sorted(filter(len, clusters), key=len, reverse=True)
        return {"name_clusters": [_describe_cluster(cluster, data) for cluster in sorted_clusters]}


class ClusterGapTerm(LossTerm):
    """The squared difference between two clusters in the mean probability of the true class.

    It is averaged over pairs of clusters and over classes. A cluster with no row of a class is
    excluded from the pairs of that class.
    """

    checkpoint_key = "ClusterGaps"

    def __init__(self, strength: float, cluster_indices: IndexArray) -> None:
        super().__init__(strength, cluster_indices)
        self.cluster_indices = cluster_indices

    def compute_sums(self, batch: BatchOutputs) -> Tensor:
        membership = batch.logits.new_tensor(
            self.cluster_indices[batch.row_indices, None] == np.arange(CLUSTER_COUNT)
        )
        return batch.one_hot_targets.T @ concatenate_columns(
            membership, membership * batch.true_class_probabilities
        )

    def compute_penalty(self, sums: Tensor) -> Tensor:
        row_counts, probability_sums = sums.tensor_split(2, dim=1)
        # A running count decays exponentially, and never reaches 0.
        has_rows = row_counts > 1e-3
        means = probability_sums / row_counts.where(has_rows, 1)
        squared_gaps = (means[:, :, None] - means[:, None]).square()
        squared_gaps = squared_gaps * (has_rows[:, :, None] & has_rows[:, None])
        pair_counts = has_rows.sum(1) * (has_rows.sum(1) - 1)
        class_penalties = squared_gaps.sum((1, 2)) / pair_counts.clamp(min=1)
        return class_penalties.sum() / (pair_counts > 0).sum().clamp(min=1)


def cluster_names(name_vectors: NameVectors, seed: int) -> IndexArray:
    """Return the k-means cluster index of each row, or -1 for a row without a name vector."""
    from scipy.cluster.vq import kmeans2, vq

    rng = np.random.default_rng(seed)
    row_indices = np.flatnonzero(name_vectors.has_vector)
    sample_indices = rng.permutation(row_indices)[:_KMEANS_SAMPLE_SIZE]
    sample = name_vectors.get_vectors(sample_indices).numpy()
    cluster_count = min(CLUSTER_COUNT, len(np.unique(sample, axis=0)))
    # SciPy warns when a cluster becomes empty, which the loss term allows.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        centroids, _ = kmeans2(sample, cluster_count, _KMEANS_ITERATIONS, minit="++", rng=rng)
    cluster_indices = np.full(len(name_vectors.has_vector), -1)
    boundaries = range(_KMEANS_SAMPLE_SIZE, len(row_indices), _KMEANS_SAMPLE_SIZE)
    for batch in np.split(row_indices, boundaries):
        cluster_indices[batch] = vq(name_vectors.get_vectors(batch).numpy(), centroids)[0]
    return cluster_indices


def _describe_cluster(row_indices: IndexArray, data: TrainingData) -> Json:
    """Return a cluster's size, most frequent first names and group fractions.

    This is the only use of the groups. It follows training, and is only for the report.
    """
    assert data.names is not None
    names = (split_name(data.names[index]) for index in row_indices.tolist())
    # A one-word name may be a surname, so it is excluded.
    first_name_counts = Counter(first for first, last in names if first and last)
    groups = data.get_groups(row_indices)
    known_groups = groups[groups != UNKNOWN_GROUP]
    return {
        "size": len(row_indices),
        "names": [
            name
            for name, frequency in first_name_counts.most_common(_MAX_DISPLAYED_NAMES)
            if frequency >= _MIN_DISPLAYED_NAME_FREQUENCY
        ],
        "shares": {
            name: float(np.mean(known_groups == group))
            for group, name in enumerate(data.group_names)
            if len(known_groups)
        },
    }
