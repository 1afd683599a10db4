"""The trained components of an arm that map a model's inputs to scores."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fairbios.errors import FairbiosError
from fairbios.mitigations.decision_rules import Scores, one_hot_encode_groups
from fairbios.mitigations.features import DenseFeatures
from fairbios.mitigations.group_classifier import compute_cell_probabilities
from fairbios.models.arrays import FloatArray, IndexArray, ModelInputs
from fairbios.models.classifiers.bag_of_words import BagOfWords
from fairbios.models.model import Classifier
from fairbios.models.projection import Projection

# Bounds the memory that representations use in prediction.
_SCORING_BATCH_SIZE = 32768
# The leading columns that represent `bow`. A vocabulary is sorted by descending frequency.
_REPRESENTATION_WORD_COUNT = 300


@dataclass(frozen=True)
class Eraser:
    """The normalisation of a linear head, followed by a projection.

    Normalising after the projection would make the group means differ again.

    Attributes:
        centre: The centre of the normalisation, or None to skip normalisation.
        projection: The projection that erases the attribute.
    """

    centre: FloatArray | None
    projection: Projection

    def transform(self, inputs: ModelInputs, row_indices: IndexArray) -> DenseFeatures:
        """Return the vectors `inputs[row_indices]`, lazily normalised and projected."""
        import torch

        from fairbios.models.arrays import validate_matrix
        from fairbios.models.training.networks import LinearHead, gather_rows

        dimension = len(self.projection.reads)
        matrix = validate_matrix(inputs, dimension)
        head = LinearHead({"width": dimension, "outputs": 0, "normalize": self.centre is not None})
        if self.centre is not None:
            head.centre = torch.from_numpy(self.centre)

        def read_rows(indices: IndexArray) -> FloatArray:
            return head.represent_batch(gather_rows(matrix, indices, head.device)).numpy()

        return DenseFeatures(row_indices, dimension, read_rows).apply_projection(self.projection)


@dataclass(frozen=True)
class Scorer:
    """The pipeline from inputs to scores: `backbone`, then `eraser`, then `classifier`.

    Attributes:
        classifier: The classifier of the task.
        backbone: A deep network whose representation is the input of the other components.
        eraser: The transform before `classifier`. `bow` has none, because its projection is
            folded into its weights.
        group_classifier: The result of `fit_group_classifier`, on unerased inputs.
        word_projection: The projection of `bow`, which only `compute_representations` uses. It is
            large, and is not saved.
    """

    classifier: Classifier
    backbone: Classifier | None = None
    eraser: Eraser | None = None
    group_classifier: Classifier | None = None
    word_projection: Projection | None = None

    def compute_scores(
        self,
        inputs: ModelInputs,
        row_indices: IndexArray,
        groups: IndexArray | None,
        group_count: int,
    ) -> Scores:
        """Compute the scores of `inputs[row_indices]`.

        Args:
            inputs: Texts or vectors.
            row_indices: The rows to score.
            groups: The group of each of `row_indices`, if the arm needs it to predict.
            group_count: The number of groups, excluding the unknown group.

        Raises:
            FairbiosError: If a value of `groups` is out of range.
        """
        if groups is not None and not np.isin(groups, range(-1, group_count)).all():
            raise FairbiosError(
                f"Each value of groups must be an integer from -1 to {group_count - 1}."
            )
        row_count = len(row_indices)
        class_batches, group_batches = [], []
        boundaries = range(_SCORING_BATCH_SIZE, row_count, _SCORING_BATCH_SIZE)
        for batch_indices in np.split(row_indices, boundaries):
            batch = self._apply_backbone(inputs, batch_indices)
            class_batches.append(self.classifier.predict(*self._apply_eraser(*batch)))
            if self.group_classifier:
                group_batches.append(self.group_classifier.predict(*batch))
        class_count = self.classifier.class_count
        probabilities = np.concatenate(class_batches)
        if self.group_classifier:
            cell_probabilities = compute_cell_probabilities(
                self.group_classifier, np.concatenate(group_batches), probabilities
            )
        elif groups is not None:
            cell_probabilities = one_hot_encode_groups(groups, group_count, class_count)
        else:
            cell_probabilities = np.empty((row_count, 0, class_count), np.float32)
        return Scores(probabilities, cell_probabilities)

    def compute_representations(
        self, inputs: ModelInputs, row_indices: IndexArray
    ) -> FloatArray | None:
        """Return the input of the last linear layer. See `TrainedArm.compute_representations`."""
        if projection := self.word_projection:
            indicators = build_indicator_matrix(self.classifier, inputs, row_indices)
            columns = slice(_REPRESENTATION_WORD_COUNT)
            removed = (indicators @ projection.reads) @ projection.writes[:, columns]
            return indicators[:, columns].toarray() - removed
        if isinstance(self.classifier.model, BagOfWords):
            return None
        batch = self._apply_backbone(inputs, row_indices)
        return self.classifier.compute_representations(*self._apply_eraser(*batch))

    def _apply_backbone(
        self, inputs: ModelInputs, row_indices: IndexArray
    ) -> tuple[ModelInputs, IndexArray]:
        if self.backbone is None:
            return inputs, row_indices
        vectors = self.backbone.compute_representations(inputs, row_indices)
        return vectors, np.arange(len(row_indices))

    def _apply_eraser(
        self, inputs: ModelInputs, row_indices: IndexArray
    ) -> tuple[ModelInputs, IndexArray]:
        if self.eraser is None:
            return inputs, row_indices
        return self.eraser.transform(inputs, row_indices).to_matrix(), np.arange(len(row_indices))


def build_indicator_matrix(
    classifier: Classifier, inputs: ModelInputs, row_indices: IndexArray
) -> Any:
    """Return the word indicators of a `bow` classifier for `inputs[row_indices]`, as CSR."""
    from scipy.sparse import csr_array

    indicators = classifier.network.prepare_inputs(inputs, row_indices)
    columns = indicators.column_indices
    ones = np.ones(len(columns.values), np.float32)
    shape = len(row_indices), indicators.column_count
    return csr_array((ones, columns.values, columns.offsets), shape=shape)
