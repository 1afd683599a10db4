"""The wording that both reports of `gender-dimensions` use."""

from fairbios.report.components.text import Finding

METHOD = "multi-dimensional gender classification"
DEFINITIONS = "ABOUT is whom a text is about, TO whom it addresses, and AS who speaks."
SCOPE_WARNING = Finding(
    "These labels describe texts, not people.",
    "They are no way to learn a person's gender: they record what the wording suggests to a model.",
)
LIMITATIONS = [
    "The classifier learns the stereotypes of its training texts. A label on a text without a "
    "gendered word or name rests on them.",
    "The classes are weighted equally in training, so a probability does not include how common "
    "the class is.",
    "The synthetic examples are in English. Unless the training tables have non-binary labels, "
    "only an explicit statement gets that label.",
]
