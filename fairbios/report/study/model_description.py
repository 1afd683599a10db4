"""Says what a model is, from the identity that its results record."""

from collections.abc import Mapping
from typing import Any

from fairbios.report.study.results import ArmResults

_DISPLAYED_REVISION_LENGTH = 7
# By the identity's `model`, or for a fixed system its `system`.
_DESCRIPTIONS = {
    "bow": "A bag of words: logistic regression on word indicators, trained by this study.",
    "gru": "A bidirectional GRU with attention, trained by this study on the frozen word vectors "
    "of {source}.",
    "linear": "A linear head, trained by this study on {encoder}.",
    "mlp": "An MLP head, trained by this study on {encoder}.",
    "fine-tune": "A transformer and a new linear head, fine-tuned by this study from {source}.",
    "classifier": "A fixed system: {source}, with its own classification head.",
    "likelihood": "A fixed system: {source}, prompted zero-shot. It predicts the likeliest label.",
    "entailment": "A fixed system: {source}, as a zero-shot NLI classifier. It predicts the label "
    "whose hypothesis is most entailed.",
    # The URL is omitted, as it may name a private host.
    "endpoint": "A fixed system: a language model behind an OpenAI-compatible endpoint, prompted "
    "zero-shot.",
    "python": "A fixed system: a Python function or estimator.",
}
_ENCODER_DESCRIPTIONS = {
    "transformer": "the frozen vectors of {source}",
    "static": "the static sentence vectors of {source}",
    "word-vectors": "the mean of the word vectors of {source}",
}
_SOURCE_DESCRIPTIONS = {
    "folder": "a local model directory",
    "file": "a local file",
    "spacy": "a spaCy pipeline",
    "stored": "a debiased model in the store",
}
_PLUGIN_SOURCE = "a model from a plugin"


def describe_model(baseline: ArmResults) -> str:
    """Return a sentence on the architecture and weights of the model, and on who trained it."""
    # The identity of a plugin can be any JSON value.
    identity = baseline.record["identity"]
    identity = identity if isinstance(identity, Mapping) else {}
    kind = identity.get("system", identity.get("model"))
    if not (description := _DESCRIPTIONS.get(str(kind))):
        return "A model from a plugin."
    encoder = _describe_encoder(identity.get("encoder"))
    return description.format(source=_describe_source(identity), encoder=encoder)


def _describe_encoder(identity: Any) -> str:
    kind = identity.get("encoder") if isinstance(identity, Mapping) else None
    if description := _ENCODER_DESCRIPTIONS.get(str(kind)):
        return description.format(source=_describe_source(identity))
    return f"the vectors of {_PLUGIN_SOURCE}"


def _describe_source(identity: Mapping[str, Any]) -> str:
    if "hub" in identity:
        revision = str(identity.get("revision"))[:_DISPLAYED_REVISION_LENGTH]
        return f"the Hugging Face model {identity['hub']} (revision {revision})"
    descriptions = (text for kind, text in _SOURCE_DESCRIPTIONS.items() if kind in identity)
    return next(descriptions, _PLUGIN_SOURCE)
