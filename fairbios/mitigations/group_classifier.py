"""The classifier with which post-processing infers a row's group.

All classes share it, so that a rare (group, class) cell benefits from the rows of the others. It is
trained with the groups balanced within each class, and so learns the group rather than the class.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fairbios.mitigations.data import UNKNOWN_GROUP, TrainingData
from fairbios.models.arrays import FloatArray, IndexArray
from fairbios.models.linear.indicators import BagOfWordsClassifier
from fairbios.models.model import Classifier, Examples, Model

# The key in `Classifier.summary` of the [group, class] training weights.
_CELL_WEIGHTS_KEY = "cell_weights"
# Terms such as "women" and "female" mostly name a topic, which a swap leaves unchanged.
_TOPIC_CATEGORIES = frozenset(["generic", "modifiers"])


def fit_group_classifier(model: Model, data: TrainingData) -> Classifier:
    """Train `model` to predict the group, on the rows of `data` whose group is known."""
    groups = data.get_groups(np.arange(len(data.labels)))
    train, validation = (
        indices[groups[indices] != UNKNOWN_GROUP] for indices in (data.train, data.validation)
    )
    shape = len(data.group_names), len(data.classes)
    counts = count_smoothed_cells(groups[train], data.labels[train], shape)
    # Overlap weights balance two groups, and unlike inverse frequencies they are bounded.
    cell_weights = 1 - counts / counts.sum(0)
    weights = cell_weights[groups, data.labels]
    classifier = model.fit(
        Examples(data.inputs, groups, train, weights),
        Examples(data.inputs, groups, validation, weights),
        classes=len(data.group_names),
    )
    classifier.summary[_CELL_WEIGHTS_KEY] = cell_weights.tolist()
    return classifier


def count_smoothed_cells(
    groups: IndexArray, labels: IndexArray, shape: tuple[int, int]
) -> NDArray[np.float64]:
    """Return the [group, class] row counts plus 1, for rows whose group is known."""
    counts = np.ones(shape)
    np.add.at(counts, (groups, labels), 1)
    return counts


def drop_gendered_nouns(group_classifier: Classifier) -> Classifier:
    """Return a `bow` classifier without weights for nouns such as "wife", and any other as is.

    Scrubbing keeps these nouns and a swap changes them, so they would flip decisions.
    """
    # Deferred, so that prediction does not import the rewriting rules.
    from fairbios.bios.rewriting.attributes import load_attribute_lexicon

    network = group_classifier.network
    if not isinstance(network, BagOfWordsClassifier):
        return group_classifier
    nouns = {
        word
        for word, terms in load_attribute_lexicon("gender").terms_by_first_word.items()
        for term in terms
        if term.counterpart and len(term.words) == 1 and not term.categories & _TOPIC_CATEGORIES
    }
    is_retained = np.array([word not in nouns for word in network.vocabulary.words])
    return replace(
        group_classifier, network=replace(network, weight=network.weight * is_retained[:, None])
    )


def compute_cell_probabilities(
    group_classifier: Classifier, group_outputs: FloatArray, probabilities: FloatArray
) -> FloatArray:
    """Return the `Scores.cell_probabilities` of some rows.

    Args:
        group_classifier: The result of `fit_group_classifier`, or a saved arm's classifier of
            `group * class_count + label`.
        group_outputs: Its predictions for the rows.
        probabilities: The [row, class] probabilities of the rows.
    """
    class_count = probabilities.shape[1]
    if _CELL_WEIGHTS_KEY not in group_classifier.summary:
        return group_outputs.reshape(-1, group_classifier.class_count // class_count, class_count)
    cell_weights = group_classifier.summary[_CELL_WEIGHTS_KEY]
    return combine_probabilities(group_outputs, probabilities, cell_weights)


def combine_probabilities(
    group_outputs: FloatArray, probabilities: FloatArray, cell_weights: ArrayLike
) -> FloatArray:
    """Return `Scores.cell_probabilities`, for a group classifier trained with `cell_weights`."""
    row_count, class_count = probabilities.shape
    # Dividing by the training weights restores each class's proportions of the groups.
    priors = 1 / np.array(cell_weights, np.float32)
    cells = np.zeros((row_count, len(priors) + 1, class_count), np.float32)
    np.multiply(group_outputs[:, :, None], priors, out=cells[:, :-1])
    cells *= (probabilities / (group_outputs @ priors))[:, None]
    return cells
