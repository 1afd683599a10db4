"""Selects which arms of two studies are compared."""

from collections.abc import Sequence
from itertools import product

from fairbios.errors import FairbiosError, make_unknown_name_error
from fairbios.jobs.comparison.stored_study import StoredArm, StoredStudy
from fairbios.mitigations.arm import Arm


def pair_arms(
    before: StoredStudy, after: StoredStudy, models: Sequence[str], mitigations: Sequence[str]
) -> list[tuple[StoredArm, StoredArm]]:
    """Return the arms to compare: by default, those with the same model and mitigation.

    If one study has a single model that the other lacks, that model is compared with each model
    that only the other has.

    Args:
        before: Study A.
        after: Study B.
        models: No name; one for both studies; or one of A, then one of B.
        mitigations: Likewise.

    Raises:
        FairbiosError: A name is unknown, or the models cannot be paired.
    """
    mitigations = [Arm.parse(name).name if {"+", "="} & set(name) else name for name in mitigations]
    model_names = [list(dict.fromkeys(arm.model for arm in s.arms)) for s in (before, after)]
    model_pairs = _select_pair("model", models, model_names) or _pair_models(*model_names)
    arm_names = [list(dict.fromkeys(arm.mitigation for arm in s.arms)) for s in (before, after)]
    mitigation_pairs = _select_pair("mitigation", mitigations, arm_names) or [
        (name, name) for name in arm_names[0]
    ]
    old_arms, new_arms = ({(a.model, a.mitigation): a for a in s.arms} for s in (before, after))
    pairs = [
        (old_arms[old_key], new_arms[new_key])
        for model_pair, mitigation_pair in product(model_pairs, mitigation_pairs)
        for old_key, new_key in [zip(model_pair, mitigation_pair, strict=True)]
        if old_key in old_arms and new_key in new_arms
    ]
    if not pairs:
        raise FairbiosError(
            f"The studies have no arms to pair: A has the models {', '.join(model_names[0])}, and "
            f"B has {', '.join(model_names[1])}. Pass --model twice: one of A, then one of B."
        )
    return pairs


def _select_pair(
    kind: str, names: Sequence[str], valid_names: list[list[str]]
) -> list[tuple[str, str]]:
    if len(names) > 2:
        raise FairbiosError(
            f"Pass one {kind} for both studies, or one for each, not {len(names)} of them."
        )
    if not names:
        return []
    for side, name, choices in zip("AB", (names[0], names[-1]), valid_names, strict=True):
        if name not in choices:
            raise make_unknown_name_error(f"{kind} of study {side}", name, choices)
    return [(names[0], names[-1])]


def _pair_models(before: list[str], after: list[str]) -> list[tuple[str, str]]:
    pairs = [(name, name) for name in before if name in after]
    only_before = [name for name in before if name not in after]
    only_after = [name for name in after if name not in before]
    if 1 in (len(only_before), len(only_after)):
        pairs += product(only_before, only_after)
    return pairs
