"""The base class of all mitigations, and the base classes of the text, vector and decision levels.

Importing a mitigation imports neither torch nor polars, which keeps the planning of a study fast.
"""

# Keeps `inspect.signature` from evaluating the names that only type checkers import.
from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING, Any, ClassVar, Self

if TYPE_CHECKING:
    import numpy as np
    import polars as pl

    from fairbios.mitigations.data import TrainingData
    from fairbios.mitigations.decision_rules import DecisionRule, HeldOutScores, Scores
    from fairbios.mitigations.features import Features
    from fairbios.models.arrays import IndexArray
    from fairbios.models.model import Model
    from fairbios.models.projection import Projection


class Level(IntEnum):
    """The pipeline stage at which a mitigation applies, ordered from input to output."""

    TEXT = 1
    ENCODER = 2
    VECTORS = 3
    LOSS = 4
    DECISIONS = 5


@dataclass(frozen=True)
class Dial:
    """The specification of a mitigation's strength, its single numeric hyperparameter.

    Attributes:
        meaning: A noun phrase that completes "The strength of inlp is ...", such as
            "the number of rounds".
        default: The strength that applies if none is pinned.
        grid: The strengths that a study sweeps, from the weakest effect to the strongest.
        min_value: The inclusive lower bound.
        max_value: The inclusive upper bound.
        is_integer: Whether the strength must be an integer.
    """

    meaning: str
    default: float
    grid: tuple[float, ...]
    min_value: float = 0
    max_value: float = math.inf
    is_integer: bool = False

    def is_valid_value(self, value: float) -> bool:
        """Return whether `value` is finite, within the bounds and, if required, an integer."""
        is_in_range = math.isfinite(value) and self.min_value <= value <= self.max_value
        return is_in_range and (value == int(value) or not self.is_integer)

    @property
    def range_description(self) -> str:
        """The valid values as a phrase for error messages, such as "an integer >= 1"."""
        value_type = "an integer" if self.is_integer else "a number"
        if math.isfinite(self.max_value):
            return f"{value_type} from {self.min_value:g} to {self.max_value:g}"
        return f"{value_type} >= {self.min_value:g}"


class Mitigation(ABC):
    """A bias mitigation method, which is one step of an arm.

    Attributes:
        level: The pipeline stage at which the method applies.
        summary: A one-sentence description for the report.
        version: Increment it whenever the same inputs would give a different output.
        dial: The specification of `strength`, or None if the method has no strength.
        needs_attribute_to_train: Whether training requires each row's group.
        needs_attribute_to_predict: Whether prediction requires each row's group.
        needs_names: Whether training requires people's names. Prediction never does.
        needs_counterfactuals: Whether training requires the swapped form of each row.
        needs_prompt: Whether the method changes a prompt. Presets list it only for fixed systems.
        runs_first: Whether the method precedes the other steps of its level, because it would
            overwrite their output.
        is_diagnostic: Whether the method measures the data instead of reducing a gap. The
            `default` preset omits it.
        exclusive_role: A role that at most one step of an arm can have, as a verb phrase such as
            "choose the training texts".
        pinned_strength: The explicitly requested strength, if any.
    """

    level: ClassVar[Level]
    summary: ClassVar[str]
    version: ClassVar[int] = 1
    dial: ClassVar[Dial | None] = None
    needs_attribute_to_train: ClassVar[bool] = False
    needs_attribute_to_predict: ClassVar[bool] = False
    needs_names: ClassVar[bool] = False
    needs_counterfactuals: ClassVar[bool] = False
    needs_prompt: ClassVar[bool] = False
    runs_first: ClassVar[bool] = False
    is_diagnostic: ClassVar[bool] = False
    exclusive_role: ClassVar[str | None] = None

    pinned_strength: float | None = None

    def with_strength(self, strength: float) -> Self:
        """Return a copy that is pinned to `strength`."""
        step = copy(self)
        step.pinned_strength = float(strength)
        return step

    @property
    def strength(self) -> float:
        """The pinned strength, or else the default of `dial`.

        Raises:
            AttributeError: If `dial` is None.
        """
        if self.dial is None:
            raise AttributeError(f"{type(self).__name__} has no strength, because dial is None.")
        return float(self.dial.default) if self.pinned_strength is None else self.pinned_strength

    @property
    def sort_key(self) -> tuple[bool, Level, bool]:
        """The key that orders an arm's steps. An encoder is debiased before any text is encoded."""
        return self.level != Level.ENCODER, self.level, not self.runs_first

    @property
    def identity(self) -> dict[str, Any]:
        """Everything that determines the method's output, as JSON for fingerprints."""
        return {"version": self.version} | ({"strength": self.strength} if self.dial else {})

    def refusal(self, model: Model) -> str | None:
        """Return why the method is incompatible with `model`.

        Args:
            model: The model that the arm would train.

        Returns:
            A clause such as "bow has no encoder to debias", or None if they are compatible.
        """
        return None


class TextMitigation(Mitigation):
    """A mitigation that rewrites each text, in training and in prediction.

    Attributes:
        columns: The dataset columns that `rewrite` reads, in addition to `text`, `name`,
            `occupation` and `gender`.
        label_terms: The job titles of all classes of the training dataset, if they are known.
    """

    level = Level.TEXT
    columns: ClassVar[tuple[str, ...]] = ()
    label_terms: Sequence[str] | None = None

    @abstractmethod
    def rewrite(self, bios: pl.DataFrame) -> pl.Series:
        """Return the texts that replace the `text` column as the model's input.

        Args:
            bios: The rows to rewrite. In prediction, `occupation` and `gender` are null.

        Returns:
            One string per row of `bios`.
        """


class Augmentation(Mitigation):
    """A mitigation that selects among the original and the swapped texts, in training only."""

    level = Level.TEXT
    needs_counterfactuals = True
    exclusive_role = "choose the training texts"

    @abstractmethod
    def choose(self, data: TrainingData, random: np.random.Generator) -> IndexArray:
        """Select the rows to train on.

        Args:
            data: The training data, including the counterfactuals.
            random: A generator that is seeded with the seed of the fit.

        Returns:
            Indices into `data.inputs`, from `data.train` and the counterfactuals of those rows.
        """


class VectorMitigation(Mitigation):
    """A mitigation that projects the attribute out of the input of a model's classifier."""

    level = Level.VECTORS
    needs_attribute_to_train = True

    @abstractmethod
    def projections(
        self, features: Features, groups: IndexArray, labels: IndexArray
    ) -> Iterator[Projection]:
        """Yield one projection per round, each to be applied after the previous ones.

        An arm consumes `strength` rounds, or all rounds if `dial` is None. One iterator is shared
        by all strengths, so an implementation must not read `self.strength`.

        Args:
            features: The representation of the training rows whose group is known.
            groups: The group index of each row of `features`.
            labels: The class index of each row of `features`.
        """


class DecisionMitigation(Mitigation):
    """A mitigation that maps a classifier's scores to classes by a rule fitted on held-out rows."""

    level = Level.DECISIONS
    needs_attribute_to_train = True
    exclusive_role = "make the decisions"

    @property
    def identity(self) -> dict[str, Any]:
        """Includes the version of `rule_validation`, which determines whether a rule applies."""
        return super().identity | {"rule_validation": 1}

    def apply_rule(self, rule: DecisionRule, scores: Scores) -> IndexArray:
        """Return the result of `decide`, or the argmax of `scores` if `rule` was rejected."""
        return scores.top_classes if rule.is_rejected else self.decide(rule, scores)

    @abstractmethod
    def rule(self, held_out: HeldOutScores) -> DecisionRule:
        """Fit the decision rule.

        Args:
            held_out: The scores, labels and groups of rows that the classifier was not trained on.

        Returns:
            The parameters for `decide`, which are saved with the arm.
        """

    @abstractmethod
    def decide(self, rule: DecisionRule, scores: Scores) -> IndexArray:
        """Apply a decision rule.

        Args:
            rule: The result of `self.rule`.
            scores: The scores of the rows to classify.

        Returns:
            The class index of each row, which must depend on that row's scores only.
        """
