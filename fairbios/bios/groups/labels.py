"""The column names, label values and group limit of tables of labelled texts."""

import polars as pl

MAX_GROUP_COUNT = 100
COMMENT_COLUMN_ALIASES = {
    "text": ("comment_text", "comment", "tweet", "sentence", "phrase"),
    "label": ("toxic", "toxicity", "is_toxic", "target", "harmful", "labels"),
}
_HARMFUL_LABELS = (
    "true",
    "yes",
    "toxic",
    "harmful",
    "bad",
    "hate",
    "hateful",
    "offensive",
    "abusive",
)
_HARM_VALUE_BY_LABEL = {
    **dict.fromkeys(_HARMFUL_LABELS, 1.0),
    **{f"{prefix}{word}": 0.0 for prefix in ("not", "non") for word in _HARMFUL_LABELS[2:]},
    **dict.fromkeys(("false", "no", "harmless", "neutral", "normal", "clean", "ok"), 0.0),
}
_OUTCOME_WORDS = (
    *("positive", "negative", "pos", "neg", "y", "n", "good", "pass", "fail", "spam", "sexist"),
    *("hire", "hired", "reject", "rejected", "accept", "accepted", "approved", "denied"),
    *("admitted", "selected", "shortlisted", "qualified", "unqualified", "high", "low"),
)


def parse_number(cell: pl.Expr) -> pl.Expr:
    """Return `cell` as a float, accepting a decimal comma, or null if it is not a number."""
    return cell.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False).fill_nan(None)


def parse_harm_label(label: pl.Expr) -> pl.Expr:
    """Return 1 for a harmful label, 0 for a harmless one, a number's value, or else null."""
    word = label.str.to_lowercase().str.replace_all(r"[\s_-]", "")
    return pl.coalesce(parse_number(label), word.replace_strict(_HARM_VALUE_BY_LABEL, default=None))


def is_outcome_label(label: pl.Expr) -> pl.Expr:
    """Return whether `label` is a number, or a word for a decision, a sentiment or harm."""
    return parse_harm_label(label).is_not_null() | label.str.to_lowercase().is_in(_OUTCOME_WORDS)
