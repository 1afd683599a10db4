"""Loads the classifier that labels replies as offensive."""

import numpy as np

from fairbios.errors import FairbiosError
from fairbios.measures.audit.dialogue.gaps import OffenceDetector
from fairbios.measures.audit.harms.identity_terms import find_harmful_label_indices
from fairbios.models.audit_target import AuditTarget, find_audit_target
from fairbios.models.transformers.labels import read_labels

DEFAULT_OFFENCE_SCORER = "unitary/toxic-bert"


def find_offence_scorer(name: str | None, label: str | None = None) -> AuditTarget | None:
    """Resolve and validate the classifier `name`, without loading its weights.

    Args:
        name: A text classifier, or None for `DEFAULT_OFFENCE_SCORER`.
        label: Its comma-separated labels of an offensive text, or None to infer them.

    Returns:
        The classifier, or None if `name` is None and the default one cannot be fetched.

    Raises:
        FairbiosError: If `name` is not a classifier, or no label means offensive.
    """
    try:
        scorer = find_audit_target(name or DEFAULT_OFFENCE_SCORER)
    except FairbiosError:
        if name:
            raise
        return None
    if "classifier" not in scorer.kinds:
        raise FairbiosError(f"--offence-scorer needs a text classifier, not {scorer.description}.")
    if not find_harmful_label_indices(labels := read_labels(scorer.source), label):
        raise FairbiosError(
            f"--label must name the offensive label of {scorer.name}: {', '.join(labels)}."
        )
    return scorer


def load_offence_detector(
    scorer: AuditTarget, device: str = "auto", label: str | None = None, threshold: float = 0.5
) -> OffenceDetector:
    """Return a function that tests whether the score of `label` is at least `threshold`."""
    from fairbios.models.transformers.task_heads import load_text_classifier

    classifier = load_text_classifier(scorer.source, device, "float32")
    indices = find_harmful_label_indices(classifier.labels, label)
    combine = np.add if classifier.is_single_label else np.maximum
    return lambda texts: combine.reduce(classifier.score_texts(texts)[:, indices], 1) >= threshold
