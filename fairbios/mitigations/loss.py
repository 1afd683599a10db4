"""The base class of loss mitigations, and the function that fits a model with them."""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from fairbios.mitigations.data import TrainingData
from fairbios.mitigations.mitigation import Level, Mitigation
from fairbios.models.arrays import Json
from fairbios.models.linear.indicators import BagOfWordsClassifier
from fairbios.models.model import Classifier, Examples, Model
from fairbios.models.projection import Projection
from fairbios.models.sources import resolve_vectors_source
from fairbios.models.training.checkpoint import Checkpoint
from fairbios.models.training.loss_terms import LossTerm


class LossMitigation(Mitigation):
    """A mitigation that weights the rows, adds a term to the loss, or both.

    In an arm with several, the weights are multiplied and the terms are summed.
    """

    level = Level.LOSS

    def weights(self, data: TrainingData) -> NDArray[np.float64] | None:
        """Return the sample weights.

        Args:
            data: The training data.

        Returns:
            One weight per row of `data.inputs`, because the validation loss is weighted too, or
            None for uniform weights.
        """
        return None

    def term(self, data: TrainingData, model: Model, seed: int) -> LossTerm | None:
        """Build the term that is added to the cross-entropy.

        Args:
            data: The training data.
            model: The model to be trained.
            seed: The seed of the fit.

        Returns:
            The term, or None to add no term.
        """
        return None

    def summarise_term(self, term: LossTerm, data: TrainingData) -> Json:
        """Return the entries about `term` that are added to the training summary for the report."""
        return {}


def get_losses_identity(model: Model, losses: Iterable[Mitigation]) -> Json:
    """Return what determines a fit, but is in the identity of neither `model` nor `losses`.

    Raises:
        FairbiosError: If a loss needs names, and the model's `word_vectors` cannot be resolved.
    """
    if any(loss.needs_names for loss in losses):
        return {"name_vectors": resolve_vectors_source(model.options.word_vectors).identity}
    return {}


def fit_with_losses(
    model: Model,
    data: TrainingData,
    losses: Mapping[str, LossMitigation],
    *,
    seed: int = 0,
    checkpoint: Checkpoint | None = None,
    projection: Projection | None = None,
) -> Classifier:
    """Train a classifier with the weights and terms of loss mitigations.

    Args:
        model: The model to train.
        data: The training data.
        losses: The mitigations by name. Those with a strength of 0 are ignored, and with none
            left this is an unmitigated fit.
        seed: The random seed.
        checkpoint: Where training saves its state, and resumes from.
        projection: For `bow`, the projection of its word indicators.

    Returns:
        The classifier, whose `summary` includes the summaries of the terms.
    """
    active_losses = [loss for loss in losses.values() if loss.dial is None or loss.strength]
    factors = [factor for loss in active_losses if (factor := loss.weights(data)) is not None]
    weights = np.prod(factors, axis=0) if factors else None
    terms = {loss: term for loss in active_losses if (term := loss.term(data, model, seed))}
    classifier = model.fit(
        Examples(data.inputs, data.labels, data.train, weights),
        Examples(data.inputs, data.labels, data.validation, weights),
        classes=len(data.classes),
        seed=seed,
        checkpoint=checkpoint,
        terms=list(terms.values()),
        projection=projection,
    )
    for loss, term in terms.items():
        classifier.summary.update(loss.summarise_term(term, data))
    if weight_changes := _compare_gendered_word_weights(classifier, data):
        classifier.summary["gendered_words"] = weight_changes
    return classifier


def _compare_gendered_word_weights(classifier: Classifier, data: TrainingData) -> list[Json]:
    """Return the `bow` weights of pronouns and honorifics, with and without the loss terms."""
    from fairbios.bios.text.pronouns import GENDER_BY_WORD

    network = classifier.network
    if not isinstance(network, BagOfWordsClassifier) or network.weight_without_terms is None:
        return []
    word_indices = network.vocabulary.word_indices
    return [
        {
            "word": word,
            "class": data.classes[label],
            "without": network.weight_without_terms[word_indices[word], output_index].item(),
            "with": network.weight[word_indices[word], output_index].item(),
        }
        for word in filter(word_indices.__contains__, GENDER_BY_WORD)
        for output_index, label in enumerate(classifier.output_classes)
    ]
