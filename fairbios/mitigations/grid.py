"""Expands the requested mitigations into the arms that one model runs.

The skip reasons in this module are hashed into fingerprints, so rewording one invalidates results.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from fairbios.errors import FairbiosError, make_unknown_name_error
from fairbios.measures.baseline import BASELINE_ARM_NAME
from fairbios.mitigations.arm import MITIGATIONS, Arm
from fairbios.mitigations.auto import (
    AUTO_ARM_NAME,
    AUTO_SUMMARY,
    build_candidate_arms,
    is_expensive_to_train,
)
from fairbios.mitigations.encoders.registry import METHODS
from fairbios.mitigations.loss import get_losses_identity
from fairbios.mitigations.mitigation import Mitigation
from fairbios.models.model import Model

DEFAULT_PRESET, ALL_PRESET = "default", "all"
SCRUB_ARM_NAME = "scrub"
# A smaller group may be absent from a fold, and is too small for model selection.
MIN_GROUP_SIZE = 20

_PRESETS = (DEFAULT_PRESET, ALL_PRESET)
_RESERVED_NAMES = (AUTO_ARM_NAME, *_PRESETS)


@dataclass(frozen=True)
class ArmSearchSpace:
    """An arm of a study, and its candidate configurations. One is selected on validation rows.

    Attributes:
        name: The name of the arm in the results.
        summary: The description for the report.
        candidates: The configurations, with all strengths pinned.
    """

    name: str
    summary: str
    candidates: list[Arm]

    @property
    def needs_attribute(self) -> dict[str, bool]:
        """Whether any candidate requires the attribute, by phase: `train` and `predict`."""
        return {
            "train": any(arm.needs_attribute_to_train for arm in self.candidates),
            "predict": any(arm.needs_attribute_to_predict for arm in self.candidates),
        }


@dataclass(frozen=True)
class ArmGrid:
    """The arms of one model.

    Attributes:
        search_spaces: The arms to run, with `none` first and any `auto` last.
        skipped: The reason for each method of a preset that does not run, by name.
    """

    search_spaces: list[ArmSearchSpace]
    skipped: dict[str, str]


@dataclass(frozen=True)
class DatasetCapabilities:
    """The properties of a dataset that determine which arms are compatible with it.

    The defaults allow every arm, for planning before the dataset exists.

    Attributes:
        second_largest_group_size: The row count of the second largest group.
        has_names: Returns whether the rows have names. It is lazy because it reads the dataset.
    """

    second_largest_group_size: float = math.inf
    has_names: Callable[[], bool] = lambda: True

    def get_auto_refusal(self) -> str | None:
        """Return why `auto` cannot apply to this dataset, or None if it can."""
        return None

    def get_step_refusal(self, name: str, step: Mitigation) -> str | None:
        """Return why the mitigation `step` cannot apply to this dataset, or None if it can."""
        return None

    def build_search_space(self, arm: Arm) -> ArmSearchSpace:
        """Return the candidates of `arm`: one for each strength in its sweep."""
        return ArmSearchSpace(arm.name, arm.summary, arm.sweep())


def build_arm_grid(
    arm_specs: Iterable[str],
    model: Model,
    capabilities: DatasetCapabilities,
    *,
    group_aware: bool = False,
) -> ArmGrid:
    """Resolve the requested arms for one model. The baseline is always included.

    Args:
        arm_specs: Specifications for `Arm.parse`, `auto`, or the presets `default` and `all`.
        model: The model that the arms train.
        capabilities: The properties of the dataset.
        group_aware: Whether the candidates of `auto` include group-aware arms.

    Returns:
        The arms to run, and the arms of presets that are skipped.

    Raises:
        FairbiosError: If a specification is invalid, or an explicitly named arm is incompatible.
    """
    search_spaces: dict[str, ArmSearchSpace] = {}
    skipped: dict[str, str] = {}
    for spec, requested_spec in _expand_presets([BASELINE_ARM_NAME, *arm_specs]):
        is_from_preset = requested_spec in _PRESETS
        if spec == AUTO_ARM_NAME:
            name, reason = AUTO_ARM_NAME, capabilities.get_auto_refusal()
            if not reason:
                search_spaces[name] = _build_auto_search_space(model, capabilities, group_aware)
        else:
            arm = _parse_arm(spec)
            name = arm.name
            if is_from_preset and not model.is_fixed and arm.steps[name].needs_prompt:
                continue
            reason = _get_cost_reason(arm, model) if requested_spec == DEFAULT_PRESET else None
            reason = reason or _get_incompatibility_reason(arm, model, capabilities)
            if is_from_preset:
                reason = reason or _get_group_size_reason(arm, capabilities)
            if not reason:
                search_spaces[name] = capabilities.build_search_space(arm)
        if reason:
            if not is_from_preset:
                raise FairbiosError(reason)
            skipped[name] = reason
    return ArmGrid(
        sorted(search_spaces.values(), key=lambda space: space.name == AUTO_ARM_NAME),
        {name: reason for name, reason in skipped.items() if name not in search_spaces},
    )


def _build_auto_search_space(
    model: Model, capabilities: DatasetCapabilities, group_aware: bool
) -> ArmSearchSpace:
    candidates = [
        arm
        for arm in build_candidate_arms(group_aware=group_aware)
        if not _get_group_size_reason(arm, capabilities)
        and not _get_incompatibility_reason(arm, model, capabilities)
    ]
    return ArmSearchSpace(AUTO_ARM_NAME, AUTO_SUMMARY, candidates)


def _expand_presets(arm_specs: list[str]) -> Iterator[tuple[str, str]]:
    """Yield each arm's specification, with the entry of `arm_specs` that requested it."""
    for requested_spec in map(str.strip, arm_specs):
        specs = [requested_spec]
        if requested_spec in _PRESETS:
            # `default` omits encoder methods: they take minutes to hours, and need benchmark files.
            names = [
                name
                for name in MITIGATIONS.list_names()
                if requested_spec == ALL_PRESET
                or not (name in METHODS or MITIGATIONS[name].is_diagnostic)
            ]
            specs = [*sorted(names, key=lambda name: MITIGATIONS[name]().sort_key), AUTO_ARM_NAME]
        yield from ((spec, requested_spec) for spec in specs)


def _parse_arm(spec: str) -> Arm:
    """Parse `spec` like `Arm.parse`, with error messages that cover `auto` and the presets."""
    names = [step_spec.partition("=")[0].strip() for step_spec in spec.split("+")]
    for name in names:
        if name in _RESERVED_NAMES:
            raise FairbiosError(
                f"{name} stands alone: it accepts no strength and no other step, "
                f"so {spec!r} is invalid."
            )
        if name != BASELINE_ARM_NAME and name not in MITIGATIONS:
            valid_names = [BASELINE_ARM_NAME, *_RESERVED_NAMES, *MITIGATIONS.list_names()]
            raise make_unknown_name_error("mitigation", name, valid_names)
    return Arm.parse(spec)


def _get_cost_reason(arm: Arm, model: Model) -> str | None:
    """Return why the `default` preset skips `arm` for its training cost, or None."""
    if is_expensive_to_train(model) and not model.is_fixed and arm.name != SCRUB_ARM_NAME:
        return f"{model.name} trains for long. Name the method, or pass --mitigation all."
    return None


def _get_group_size_reason(arm: Arm, capabilities: DatasetCapabilities) -> str | None:
    if arm.needs_attribute_to_train and capabilities.second_largest_group_size < MIN_GROUP_SIZE:
        return f"It learns from the groups, and only one has {MIN_GROUP_SIZE} rows or more."
    return None


def _get_incompatibility_reason(
    arm: Arm, model: Model, capabilities: DatasetCapabilities
) -> str | None:
    for name, step in arm.steps.items():
        if reason := capabilities.get_step_refusal(name, step):
            return reason
    try:
        has_names = arm.needs_names and capabilities.has_names()
        arm.check_compatibility(
            model, has_groups=capabilities.second_largest_group_size > 0, has_names=has_names
        )
        get_losses_identity(model, arm.steps.values())  # Raises if the name vectors are missing.
    except FairbiosError as error:
        return str(error)
    return None
