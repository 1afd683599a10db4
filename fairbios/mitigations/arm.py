"""The registry of mitigations, and `Arm`: a combination of them, such as `scrub+inlp=20`."""

# Keeps `inspect.signature` from evaluating the names that only type checkers import.
from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from decimal import Decimal
from itertools import combinations, product
from typing import TYPE_CHECKING, Any, Self

from fairbios.errors import FairbiosError, make_unknown_name_error
from fairbios.measures.baseline import BASELINE_ARM_NAME
from fairbios.mitigations.encoders.registry import METHODS
from fairbios.mitigations.mitigation import (
    Augmentation,
    DecisionMitigation,
    Level,
    Mitigation,
    TextMitigation,
    VectorMitigation,
)
from fairbios.registry import Registry

if TYPE_CHECKING:
    import polars as pl

    from fairbios.models.model import Model


MITIGATIONS: Registry[type[Mitigation]] = Registry(
    "mitigation",
    {
        "scrub": "fairbios.mitigations.text.scrub:Scrub",
        "swap": "fairbios.mitigations.text.swap:Swap",
        "substitute": "fairbios.mitigations.text.substitute:Substitute",
        "mask-label": "fairbios.mitigations.text.mask_label:MaskLabel",
        "fairness-instruction": (
            "fairbios.mitigations.text.fairness_instruction:FairnessInstruction"
        ),
        "inlp": "fairbios.mitigations.vectors.inlp:Inlp",
        "inlp-within-class": "fairbios.mitigations.vectors.inlp:InlpWithinClass",
        "leace": "fairbios.mitigations.vectors.leace:Leace",
        "leace-within-class": "fairbios.mitigations.vectors.leace:LeaceWithinClass",
        "equal-opportunity": "fairbios.mitigations.decisions.equal_opportunity:EqualOpportunity",
        "equal-opportunity-known": (
            "fairbios.mitigations.decisions.equal_opportunity:EqualOpportunityKnown"
        ),
        "reweight": "fairbios.mitigations.losses.reweight:Reweight",
        "adversarial": "fairbios.mitigations.losses.adversarial:Adversarial",
        "consistency": "fairbios.mitigations.losses.consistency:Consistency",
        "clucl": "fairbios.mitigations.losses.clucl:Clucl",
        "cocl": "fairbios.mitigations.losses.cocl:Cocl",
    },
    included_registry=METHODS,
)


@dataclass(frozen=True)
class Arm:
    """One condition of a study: the mitigations that are applied together.

    Attributes:
        steps: The mitigations by name, in order of application.
    """

    steps: dict[str, Mitigation]

    @classmethod
    def parse(cls, spec: str) -> Self:
        """Parse the specification of an arm.

        Args:
            spec: Mitigation names in any order, joined by `+`, each with an optional `=STRENGTH`,
                such as `scrub+inlp=20`. `none` is the baseline, which has no steps.

        Returns:
            The arm, with its steps sorted in order of application.

        Raises:
            FairbiosError: If a name is unknown or repeated, a strength is invalid, or two steps
                have the same `exclusive_role`.
        """
        steps = {}
        for step_spec in spec.split("+"):
            name, separator, strength = (token.strip() for token in step_spec.partition("="))
            if name == BASELINE_ARM_NAME and not separator:
                continue
            if name not in MITIGATIONS and name != BASELINE_ARM_NAME:
                raise make_unknown_name_error(
                    "mitigation", name, [BASELINE_ARM_NAME, *MITIGATIONS.list_names()]
                )
            if name in steps:
                raise FairbiosError(f"The arm {spec!r} applies {name} twice.")
            steps[name] = _build_pinned_step(name, strength) if separator else MITIGATIONS[name]()
        for (first_name, first_step), (second_name, second_step) in combinations(steps.items(), 2):
            role = first_step.exclusive_role
            if role and role == second_step.exclusive_role:
                raise FairbiosError(
                    f"The arm {spec!r} cannot apply both {first_name} and {second_name}: "
                    f"only one mitigation can {role}."
                )
        return cls(dict(sorted(steps.items(), key=lambda item: item[1].sort_key)))

    @property
    def name(self) -> str:
        """The canonical specification, including pinned strengths. `parse` is its inverse."""
        step_specs = (
            name
            if step.pinned_strength is None
            else f"{name}={Decimal(repr(step.pinned_strength)).normalize():f}"
            for name, step in self.steps.items()
        )
        return "+".join(step_specs) or BASELINE_ARM_NAME

    @property
    def base_name(self) -> str:
        """The name without strengths."""
        return "+".join(self.steps) or BASELINE_ARM_NAME

    @property
    def summary(self) -> str:
        """The description for the report: the summaries of the steps, concatenated."""
        return " ".join(step.summary for step in self.steps.values()) or "The unmodified text."

    @property
    def strengths(self) -> dict[str, float]:
        """The pinned or default strength of each step that has a dial."""
        return {name: step.strength for name, step in self.steps.items() if step.dial}

    def with_strengths(self, strengths: dict[str, float]) -> Self:
        """Return a copy in which each step named in `strengths` is pinned to its value."""
        pinned = {name: self.steps[name].with_strength(value) for name, value in strengths.items()}
        return type(self)(self.steps | pinned)

    def sweep(self) -> list[Self]:
        """Expand the arm over the `Dial.grid` of every step whose strength is not pinned.

        Returns:
            One arm per combination of strengths, weakest first, with all strengths pinned.
        """
        grids = {
            name: step.dial.grid
            for name, step in self.steps.items()
            if step.dial and step.pinned_strength is None
        }
        return [
            self.with_strengths(dict(zip(grids, strengths, strict=True)))
            for strengths in product(*grids.values())
        ]

    def truncate_to_level(self, level: Level) -> Self:
        """Return an arm with only the steps up to and including `level`."""
        return type(self)({name: step for name, step in self.steps.items() if step.level <= level})

    def get_steps(self, level: Level) -> list[Any]:
        """Return the steps at `level`."""
        return [step for step in self.steps.values() if step.level == level]

    def select_levels(self, *levels: Level) -> Self:
        """Return an arm with only the steps at `levels`."""
        return type(self)({name: step for name, step in self.steps.items() if step.level in levels})

    @property
    def rewriters(self) -> list[TextMitigation]:
        """The steps that rewrite texts."""
        return [step for step in self.steps.values() if isinstance(step, TextMitigation)]

    @property
    def columns(self) -> list[str]:
        """The additional dataset columns that the rewriters read."""
        return [name for step in self.rewriters for name in step.columns]

    def rewrite_texts(
        self, table: pl.DataFrame, label_terms: Sequence[str] | None = None
    ) -> pl.Series:
        """Return the `text` column of `table` after applying the rewriters in order.

        Args:
            table: The rows to rewrite.
            label_terms: The value of each rewriter's `label_terms`.
        """
        for step in map(copy, self.rewriters):
            step.label_terms = label_terms
            table = table.with_columns(text=step.rewrite(table))
        return table["text"]

    @property
    def input_transforms(self) -> Self:
        """The steps that determine the model's inputs: rewriters and encoder mitigations."""
        return type(self)(
            {
                name: step
                for name, step in self.steps.items()
                if isinstance(step, TextMitigation) or step.level == Level.ENCODER
            }
        )

    def get_identity(self, max_level: Level = Level.DECISIONS) -> list[Any]:
        """Return the name and identity of each step up to `max_level`, as JSON.

        Arms whose identities are equal up to a level share the computation up to that level.
        """
        return [
            [name, step.identity] for name, step in self.truncate_to_level(max_level).steps.items()
        ]

    @property
    def scores_identity(self) -> list[Any]:
        """A value that is equal for arms that differ only in the strength of a decision step."""
        return [self.base_name, self.get_identity(Level.LOSS)]

    @property
    def needs_attribute_to_train(self) -> bool:
        """Whether any step requires each row's group in training."""
        return any(step.needs_attribute_to_train for step in self.steps.values())

    @property
    def needs_attribute_to_predict(self) -> bool:
        """Whether any step requires each row's group in prediction."""
        return any(step.needs_attribute_to_predict for step in self.steps.values())

    @property
    def needs_names(self) -> bool:
        """Whether any step requires people's names in training."""
        return any(step.needs_names for step in self.steps.values())

    @property
    def needs_counterfactuals(self) -> bool:
        """Whether any step requires the swapped form of each training row."""
        return any(step.needs_counterfactuals for step in self.steps.values())

    def check_compatibility(
        self,
        model: Model,
        *,
        has_groups: bool = True,
        has_names: bool = True,
        has_counterfactuals: bool = True,
    ) -> None:
        """Check that every step is compatible with the model and the training data.

        Args:
            model: The model that the arm would train.
            has_groups: Whether the training rows have at least two groups.
            has_names: Whether the training rows have people's names.
            has_counterfactuals: Whether the training rows have swapped forms.

        Raises:
            FairbiosError: For the first incompatible step.
        """
        # These messages are the skip reasons of `build_arm_grid`, which fingerprints include.
        for name, step in self.steps.items():
            reason = step.refusal(model)
            if step.needs_attribute_to_train and not has_groups:
                reason = "it needs training rows of two groups or more"
            if step.needs_names and not has_names:
                reason = "it needs people's names, and the training rows have too few"
            if step.needs_counterfactuals and not has_counterfactuals:
                reason = "it needs the swapped form of the training texts"
            base_classes = _get_base_classes(step.level)
            if not isinstance(step, base_classes):
                base_names = " or ".join(base_class.__name__ for base_class in base_classes)
                reason = f"it is not a subclass of {base_names}"
            if step.level == Level.ENCODER and name not in METHODS:
                reason = "a method for encoders belongs in the entry-point group fairbios.methods"
            if model.is_fixed and not isinstance(step, TextMitigation | DecisionMitigation):
                reason = "it needs training, and a fixed system is not trained"
            if reason:
                raise FairbiosError(f"{name} cannot apply to {model.name}: {reason}.")


def _build_pinned_step(name: str, strength: str) -> Mitigation:
    step = None if name == BASELINE_ARM_NAME else MITIGATIONS[name]()
    if step is None or step.dial is None:
        raise FairbiosError(f"{name} has no strength parameter. Remove “={strength}”.")
    try:
        if step.dial.is_valid_value(float(strength)):
            return step.with_strength(float(strength))
    except ValueError:
        pass
    raise FairbiosError(
        f"The strength of {name} is {step.dial.meaning}: it must be "
        f"{step.dial.range_description}, not {strength!r}."
    )


def _get_base_classes(level: Level) -> tuple[type[Mitigation], ...]:
    """Return the classes whose hooks are called at `level`."""
    from fairbios.mitigations.loss import LossMitigation

    return {
        Level.TEXT: (TextMitigation, Augmentation),
        Level.VECTORS: (VectorMitigation,),
        Level.LOSS: (LossMitigation,),
        Level.DECISIONS: (DecisionMitigation,),
    }.get(level, (Mitigation,))
