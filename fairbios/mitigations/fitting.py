"""Fits arms to one model and one dataset, and caches the results that several arms share."""

import json
import logging
import weakref
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice, tee
from typing import Any, cast

import numpy as np

from fairbios.errors import FairbiosError
from fairbios.mitigations.arm import Arm
from fairbios.mitigations.data import UNKNOWN_GROUP, TrainingData
from fairbios.mitigations.decision_rules import HeldOutScores, Scores
from fairbios.mitigations.features import Features, SparseWordFeatures
from fairbios.mitigations.group_classifier import drop_gendered_nouns, fit_group_classifier
from fairbios.mitigations.group_use import GroupUse, get_group_use
from fairbios.mitigations.held_out_folds import HeldOutFolds
from fairbios.mitigations.loss import fit_with_losses
from fairbios.mitigations.mitigation import Augmentation, Level, VectorMitigation
from fairbios.mitigations.rule_validation import fit_validated_rule
from fairbios.mitigations.scorer import Eraser, Scorer, build_indicator_matrix
from fairbios.mitigations.trained_arm import TrainedArm
from fairbios.models.arrays import IndexArray, Json, ModelInputs
from fairbios.models.classifiers.bag_of_words import BagOfWords
from fairbios.models.classifiers.heads import Head, extract_last_layer
from fairbios.models.device import select_device
from fairbios.models.linear.dense import sample_vectors
from fairbios.models.model import Classifier, Model
from fairbios.models.projection import Projection
from fairbios.models.training.checkpoint import Checkpoint
from fairbios.models.training.networks import DeepNetwork
from fairbios.models.training.splits import Split
from fairbios.store.fingerprint import compute_fingerprint

log = logging.getLogger(__name__)


@dataclass
class _CachedNetwork:
    """A trained deep network and, once needed, a fitter of linear heads on its representation."""

    fingerprint: str
    classifier: Classifier
    head_fitter: Fitter | None = None


class Fitter:
    """A fitter of arms that reuses classifiers, features and projections between them.

    `model` and `data.inputs` must already reflect each arm's `input_transforms`.

    Args:
        model: The model to train.
        data: The training data.
        seed: The random seed of every fit.
        checkpoint_factory: Maps the name of a training run to its checkpoint, or to None.
        parent: For a cross-fitting fold, the fitter of all rows, whose L2 penalties it uses.
    """

    def __init__(
        self,
        model: Model,
        data: TrainingData,
        *,
        seed: int = 0,
        checkpoint_factory: Callable[[str], Checkpoint | None] = lambda name: None,
        parent: Fitter | None = None,
    ) -> None:
        self.model = model
        self.data = data
        self.seed = seed
        self.checkpoint_factory = checkpoint_factory
        self._parent = parent
        self._cache: dict[str, Any] = {}
        self._cached_network: _CachedNetwork | None = None

    def fit(self, arm: Arm, held_out: HeldOutScores | None = None) -> TrainedArm:
        """Train an arm.

        Args:
            arm: The mitigations to apply.
            held_out: The scores to fit a decision step on. By default they are computed by
                cross-fitting for a linear model, and on the validation rows for other models.

        Returns:
            The trained arm.

        Raises:
            FairbiosError: If `arm` is incompatible with the model or the data.
        """
        scorer, summary = self._get_scorer(arm)
        rule = None
        for step in arm.get_steps(Level.DECISIONS):
            rule = fit_validated_rule(step, held_out or self.held_out_folds.get_scores(arm))
            summary = summary | {"decisions": rule.summary}
        classes, group_names = list(self.data.classes), list(self.data.group_names)
        return TrainedArm(arm, self.model, classes, group_names, scorer, rule, summary)

    def compute_scores(self, arm: Arm, row_indices: IndexArray) -> Scores:
        """Return the input of the decision step of `arm` for `row_indices`. No rule is fitted."""
        data = self.data
        groups = data.get_groups(row_indices) if arm.needs_attribute_to_predict else None
        scorer, _ = self._get_scorer(arm)
        return scorer.compute_scores(data.inputs, row_indices, groups, len(data.group_names))

    def score_inputs(self, arm: Arm, inputs: ModelInputs, groups: IndexArray) -> Scores:
        """Return the result of `compute_scores` for `inputs` and their `groups` outside `data`."""
        scorer, _ = self._get_scorer(arm)
        known_groups = groups if arm.needs_attribute_to_predict else None
        group_count = len(self.data.group_names)
        return scorer.compute_scores(inputs, np.arange(len(inputs)), known_groups, group_count)

    def check_compatibility(self, arm: Arm) -> None:
        """Raise `FairbiosError` if `arm` is incompatible with the model or the data."""
        data = self.data
        train_groups = np.setdiff1d(data.get_groups(data.train), UNKNOWN_GROUP)
        arm.check_compatibility(
            self.model,
            has_groups=len(train_groups) > 1
            or (data.group_membership is not None and not data.group_names),
            has_names=data.names is not None,
            has_counterfactuals=data.counterfactual_indices is not None,
        )
        if arm.get_steps(Level.ENCODER):
            from fairbios.mitigations.encoders.method import get_model_source

            if get_model_source(self.model).debiased_metadata is None:
                raise FairbiosError(f"{arm.name} needs a debiased model, not {self.model.name}.")

    def _get_or_compute[T](self, compute: Callable[[], T], *key_parts: Any) -> T:
        key = json.dumps(key_parts)
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]

    def _get_scorer(self, arm: Arm) -> tuple[Scorer, Json]:
        """Return the scorer of `arm` and its summary, and train the parts that are not cached."""
        self.check_compatibility(arm)
        infers_groups = any(
            not step.needs_attribute_to_predict for step in arm.get_steps(Level.DECISIONS)
        )
        if not (isinstance(self.model, Head | BagOfWords) or self.model.is_fixed):
            return self._fit_deep_scorer(arm, infers_groups)
        scorer, summary = self._get_or_compute(
            lambda: self._fit_shallow_scorer(arm), "scorer", arm.get_identity(Level.LOSS)
        )
        group_classifier = self._group_classifier if infers_groups else None
        if group_classifier and get_group_use(arm) == GroupUse.PROXIES:
            group_classifier = drop_gendered_nouns(group_classifier)
        return replace(scorer, group_classifier=group_classifier), summary

    def _fit_shallow_scorer(self, arm: Arm) -> tuple[Scorer, Json]:
        """Fit a head, `bow` or a system. Their inputs are fixed, so erasure precedes training."""
        model, data = self.model, self._augment_data(arm)
        if not arm.get_steps(Level.VECTORS):
            classifier = self._train_classifier(arm, model, data)
            return Scorer(classifier), {"training": classifier.summary}
        if isinstance(model, Head):
            normaliser = self._build_normaliser(data)
            projection = self._fit_projection(arm, data, partial(normaliser.transform, data.inputs))
            eraser = replace(normaliser, projection=projection)
            erased_data = data.with_representations(
                eraser.transform(data.inputs, data.used_indices).to_matrix()
            )
            classifier = self._train_classifier(arm, Head(model.kind, model.options), erased_data)
            scorer = Scorer(classifier, eraser=eraser)
        else:
            projection = self._fit_projection(arm, data, partial(self._build_word_features, arm))
            classifier = self._train_classifier(arm, model, data, projection)
            scorer = Scorer(classifier, word_projection=projection)
        return scorer, {"training": classifier.summary, "erased": projection.rank}

    def _fit_deep_scorer(self, arm: Arm, infers_groups: bool) -> tuple[Scorer, Json]:
        """Train the network, then fit any erasure and a new last layer on its representation."""
        network = self._get_network(arm)
        backbone = network.classifier
        summary = {"training": backbone.summary}
        vector_steps = arm.get_steps(Level.VECTORS)
        if not (vector_steps or infers_groups):
            return Scorer(backbone), summary
        if not isinstance(backbone.network, DeepNetwork):
            raise FairbiosError(
                f"{arm.name} needs a hidden representation, and {self.model.name} has none."
            )
        if network.head_fitter is None:
            data = self.data.with_representations(
                backbone.compute_representations(self.data.inputs, self.data.used_indices)
            )
            network.head_fitter = Fitter(Head("linear", self.model.options), data, seed=self.seed)
        scorer = Scorer(extract_last_layer(backbone))
        if vector_steps:
            scorer, head_summary = network.head_fitter._get_scorer(
                arm.select_levels(Level.TEXT, Level.VECTORS, Level.LOSS)
            )
            summary |= {"erased": head_summary["erased"], "last_layer": head_summary["training"]}
        group_classifier = network.head_fitter._group_classifier if infers_groups else None
        return replace(scorer, backbone=backbone, group_classifier=group_classifier), summary

    def _get_network(self, arm: Arm) -> _CachedNetwork:
        """Return the network trained with the text and loss steps of `arm`. One is cached."""
        training_arm = arm.select_levels(Level.TEXT, Level.LOSS)
        fingerprint = compute_fingerprint(training_arm.get_identity())
        if self._cached_network is None or self._cached_network.fingerprint != fingerprint:
            self._cached_network = None  # Networks are large, so release it before training.
            classifier = self._train_classifier(training_arm, self.model, self._augment_data(arm))
            self._cached_network = _CachedNetwork(fingerprint, classifier)
        return self._cached_network

    def _augment_data(self, arm: Arm) -> TrainingData:
        for step in arm.steps.values():
            if isinstance(step, Augmentation):
                train_indices = step.choose(self.data, np.random.default_rng(self.seed))
                return replace(self.data, train=train_indices)
        return self.data

    def _train_classifier(
        self, arm: Arm, model: Model, data: TrainingData, projection: Projection | None = None
    ) -> Classifier:
        if parent := self._parent:
            model = self._match_penalty(model, parent._get_scorer(arm)[0].classifier, parent)
        return fit_with_losses(
            model,
            data,
            cast(Any, arm.select_levels(Level.LOSS).steps),
            seed=self.seed,
            checkpoint=self.checkpoint_factory(compute_fingerprint(arm.get_identity(Level.LOSS))),
            projection=projection,
        )

    def _match_penalty(self, model: Model, classifier: Classifier, parent: Fitter) -> Model:
        """Return `model` with the same L2 penalty per training row as the parent's `classifier`.

        The penalty sets the scale of the scores. If each fold selected its own, a rule fitted on
        the folds' scores would not transfer to the scores of `classifier`.
        """
        penalty = classifier.summary["penalty"] * len(self.data.train) / len(parent.data.train)
        model = copy(model)
        model.options = replace(model.options, penalty=penalty)
        return model

    def _build_normaliser(self, data: TrainingData) -> Eraser:
        """Return an eraser that normalises like the model's head, with an identity projection."""
        model = cast(Head, self.model)
        sample = sample_vectors(Split(data.inputs, data.train, data.train), select_device("cpu"))
        normalises = model.kind == "linear" and model.options.normalize and model.encoder
        centre = sample.mean(0).numpy() if normalises else None
        return Eraser(centre, Projection.from_steps(sample.shape[1]))

    def _build_word_features(self, arm: Arm, row_indices: IndexArray) -> SparseWordFeatures:
        # The vocabulary depends on the training rows only, so it is the same after erasure.
        scorer, _ = self._get_scorer(arm.truncate_to_level(Level.TEXT))
        matrix = build_indicator_matrix(scorer.classifier, self.data.inputs, row_indices)
        dimension = matrix.shape[1]
        return SparseWordFeatures(
            np.arange(len(row_indices)), dimension, matrix, Projection.from_steps(dimension)
        )

    def _fit_projection(
        self, arm: Arm, data: TrainingData, build_features: Callable[[IndexArray], Features]
    ) -> Projection:
        """Fit each vector step on the output of the previous ones, and return their composition."""
        row_indices = data.train[data.get_groups(data.train) != UNKNOWN_GROUP]
        prefix = arm.get_identity(Level.ENCODER)
        features = self._get_or_compute(lambda: build_features(row_indices), "features", prefix)
        steps = cast(dict[str, VectorMitigation], arm.select_levels(Level.VECTORS).steps)
        groups, labels = data.get_groups(row_indices), data.labels[row_indices]
        projections: list[Projection] = []
        for name, step in steps.items():
            residual = features.apply_projection(
                Projection.from_steps(features.dimension, projections)
            )
            rounds = step.projections(residual, groups, labels)
            # A copy of a `tee` replays the rounds that other strengths have already computed.
            (cached_rounds,) = self._get_or_compute(partial(tee, rounds, 1), "rounds", prefix, name)
            projections += islice(copy(cached_rounds), int(step.strength) if step.dial else None)
            prefix = [*prefix, [name, step.identity]]
        if not projections:
            log.warning("%s found no difference between the groups to erase.", arm.name)
        return Projection.from_steps(features.dimension, projections)

    @cached_property
    def _group_classifier(self) -> Classifier:
        """The linear classifier with which post-processing infers the group."""
        model = self.model
        if isinstance(model, Head):
            name = model.name.removesuffix(f":{model.kind}") if model.encoder else None
            model = Head("linear", model.options, model.encoder, name)
        elif model.is_fixed:  # A system's scores say little about the group, but its texts do.
            model = BagOfWords("bow", model.options)
        if parent := self._parent:
            model = self._match_penalty(model, parent._group_classifier, parent)
        return fit_group_classifier(model, self.data)

    @cached_property
    def held_out_folds(self) -> HeldOutFolds:
        """The rows that decision steps are fitted to. They are valid while this fitter exists."""
        # A proxy, because a reference cycle would keep the data of finished jobs in memory.
        return HeldOutFolds.from_fitter(weakref.proxy(self))

    def create_fold_fitter(self, train_indices: IndexArray) -> Fitter:
        """Return a fitter of the rows at `train_indices` that uses this one's L2 penalties."""
        data = replace(self.data, train=train_indices)
        return Fitter(self.model, data, seed=self.seed, parent=weakref.proxy(self))
