"""The compatibility rules and report summaries of mitigations for labelled texts.

The skip reasons in this module are hashed into fingerprints, so rewording one invalidates results.
"""

from dataclasses import dataclass

from fairbios.bios.groups.identity_groups import IdentityGroups
from fairbios.mitigations.arm import Arm
from fairbios.mitigations.grid import ArmSearchSpace, DatasetCapabilities
from fairbios.mitigations.losses.reweight import Reweight
from fairbios.mitigations.mitigation import Level, Mitigation
from fairbios.mitigations.text.mask_label import MaskLabel
from fairbios.mitigations.text.scrub import Scrub

_AUTO_REFUSAL = (
    "auto cannot apply to labelled texts: it closes one gap, and here an arm can help one group "
    "and hurt another."
)
# For the methods whose `summary` is specific to biographies, or incomplete for labelled texts.
_SUMMARY_OVERRIDES = {
    "scrub": "The targeted terms are deleted, in training and in prediction.",
    "swap": "The model also trains on a copy of each text in which the targeted terms are "
    "swapped. A group that is its attribute’s only target is swapped with a random other group.",
    "reweight": "Training rows are weighted so that each targeted group has the same label "
    "distribution as all texts.",
    "consistency": "Training penalises any change in the scores when the terms are swapped.",
    "adversarial": "The model is trained so that an adversary, conditioned on the label, cannot "
    "predict the group.",
}


@dataclass(frozen=True, kw_only=True)
class LabelledTextCapabilities(DatasetCapabilities):
    """The capabilities of a dataset of labelled texts.

    Labelled texts have no single gap to select by, so each arm runs at one strength.

    Attributes:
        identity_groups: The identity terms and the targeted groups.
    """

    identity_groups: IdentityGroups

    def get_auto_refusal(self) -> str:
        return _AUTO_REFUSAL

    def get_step_refusal(self, name: str, step: Mitigation) -> str | None:
        reason = _get_incompatibility_reason(step, self.identity_groups)
        return reason and f"{name} cannot apply to labelled texts: {reason}."

    def build_search_space(self, arm: Arm) -> ArmSearchSpace:
        """Return a search space with one candidate: `arm` at its pinned or default strengths."""
        summaries = (_SUMMARY_OVERRIDES.get(name, step.summary) for name, step in arm.steps.items())
        summary = " ".join(summaries) or arm.summary
        return ArmSearchSpace(arm.name, summary, [arm.with_strengths(arm.strengths)])


def _get_incompatibility_reason(step: Mitigation, identity_groups: IdentityGroups) -> str | None:
    if step.level == Level.ENCODER:
        return "it does not follow --target. Run `fairbios debias`, and pass its folder as --model"
    if isinstance(step, MaskLabel):
        return "it deletes job titles, and the labels are not occupations"
    if step.needs_names:
        return "it needs people's names"
    rewrites_terms = isinstance(step, Scrub) or step.needs_counterfactuals
    if rewrites_terms and not identity_groups.targeted_term_groups:
        return "it rewrites identity terms, and the targeted groups come from a column"
    if step.needs_counterfactuals and not identity_groups.swap_cycles:
        return "it needs an attribute with the terms of two groups or more"
    if step.needs_attribute_to_train and not (
        identity_groups.are_exclusive or isinstance(step, Reweight)
    ):
        return "it needs each text to be in one group, so --target must be one group column"
    return None
