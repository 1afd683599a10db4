"""The candidates of the `auto` arm, and the cost of trying them with a model."""

from fairbios.mitigations.arm import Arm
from fairbios.models.classifiers.bag_of_words import BagOfWords
from fairbios.models.classifiers.heads import Head
from fairbios.models.model import Model

AUTO_ARM_NAME = "auto"
AUTO_SUMMARY = (
    "The candidate with the smallest gap on validation rows, among those within the accuracy "
    "budget and the flip rate limit."
)

# All candidates share two classifiers: one of the original text, and one of the scrubbed text.
_CANDIDATE_SPECS = ("none", "scrub", "scrub+equal-opportunity")
_GROUP_AWARE_SPECS = ("equal-opportunity", "equal-opportunity-known")


def is_expensive_to_train(model: Model) -> bool:
    """Return whether `model` is too slow to train extra candidates for model selection."""
    return model.encoder is None and not isinstance(model, BagOfWords)


def is_cross_fitted(model: Model) -> bool:
    """Return whether `model` is linear, and so fast enough to cross-fit on all training rows."""
    return isinstance(model, BagOfWords) or (isinstance(model, Head) and model.kind == "linear")


def build_candidate_arms(*, group_aware: bool = False) -> list[Arm]:
    """Return the candidates, and with `group_aware` also those that read or infer the group."""
    specs = _CANDIDATE_SPECS + _GROUP_AWARE_SPECS * group_aware
    return [arm for spec in specs for arm in Arm.parse(spec).sweep()]
