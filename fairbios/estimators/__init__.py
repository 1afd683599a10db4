"""scikit-learn estimators that apply a study's mitigations to the caller's vectors and models."""

from fairbios.estimators.equal_opportunity import EqualOpportunityClassifier
from fairbios.estimators.erasure import InlpTransformer, LeaceTransformer
from fairbios.estimators.reweighting import ReweightedClassifier

__all__ = [
    "EqualOpportunityClassifier",
    "InlpTransformer",
    "LeaceTransformer",
    "ReweightedClassifier",
]
