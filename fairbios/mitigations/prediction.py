"""The table handling of `TrainedArm.predict`: input validation, preprocessing and the output."""

import logging
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl

from fairbios.bios.groups.rewriters import restore_rewriter
from fairbios.bios.rewriting.contacts import CONTACT_PREFILTER_PATTERN, mask_contacts
from fairbios.bios.rewriting.rewrite import TextVariants
from fairbios.errors import FairbiosError
from fairbios.measures.classification.grouping import (
    GENDER_SPELLINGS,
    cast_to_text,
    convert_to_builtin,
)
from fairbios.mitigations.arm import Arm
from fairbios.mitigations.data import UNKNOWN_GROUP
from fairbios.models.arrays import FloatArray, IndexArray, Json, ModelInputs, validate_texts
from fairbios.models.linear.indicators import BagOfWordsClassifier
from fairbios.models.model import Classifier

log = logging.getLogger(__name__)

# Any character other than whitespace, and control, zero-width and combining characters.
_VISIBLE_CHARACTER_PATTERN = r"[^\p{Z}\p{Cc}\p{Cf}\p{M}]"
_ALPHANUMERIC_PATTERN = r"[\p{L}\p{N}]"
_WORD_PATTERN = re.compile(r"\w+")
_SCRUB_PLACEHOLDER = "_"


def build_input_table(
    texts: Any, names: Sequence[str | None] | None, groups: Sequence[str | None] | None
) -> pl.DataFrame:
    """Validate the arguments of `TrainedArm.predict`, and combine them into one table.

    Args:
        texts: A sequence of strings, or a polars or pandas table with a `text` column.
        names: The values of the `name` column, which override those of the table.
        groups: The values of the `group` column, which override those of the table.

    Returns:
        A table that has at least the columns `text` and `name`.

    Raises:
        FairbiosError: If `text` is missing or invalid, or `names` or `groups` has a wrong length.
    """
    if isinstance(texts, pl.DataFrame):
        table = texts
    elif hasattr(texts, "columns"):
        table = pl.DataFrame(
            {str(column): _convert_to_strings(texts[column]) for column in texts.columns}
        )
    else:
        table = pl.DataFrame({"text": validate_texts(texts)}, {"text": pl.String})
    if "text" not in table:
        raise FairbiosError("The table has no column 'text'.")
    if table["text"].dtype != pl.String or table["text"].has_nulls():
        table = table.with_columns(text=pl.Series(validate_texts(table["text"]), dtype=pl.String))
    for column, values in {"name": names, "group": groups}.items():
        if values is None:
            continue
        if isinstance(values, str) or len(values) != table.height:
            raise FairbiosError(f"{column}s must be a list of {table.height} values, one per text.")
        table = table.with_columns(_convert_to_strings(values).alias(column))
    return table if "name" in table else table.with_columns(name=pl.lit(None, pl.String))


def reject_empty_texts(texts: pl.Series, rewrite_settings: Json) -> None:
    """Reject texts without content, whose prediction would reflect only the model's intercept.

    Args:
        texts: The raw texts.
        rewrite_settings: See `TrainedArm.rewrite_settings`.

    Raises:
        FairbiosError: If a text has no visible character, or a biography has no letter or digit.
    """
    # A labelled text, such as a comment, may consist of emoji or punctuation.
    if rewrite_settings.get("identities"):
        pattern, required_content = _VISIBLE_CHARACTER_PATTERN, "visible character"
    else:
        pattern, required_content = _ALPHANUMERIC_PATTERN, "letter or digit"
    if empty_indices := texts.str.contains(pattern).not_().arg_true().to_list():
        raise FairbiosError(
            f"The text at index {empty_indices[0]:,} is empty: it has no {required_content}. "
            f"Remove the empty texts ({len(empty_indices):,} of {len(texts):,})."
        )


def find_unknown_texts(classifier: Classifier, inputs: ModelInputs) -> IndexArray:
    """Return the indices of the `inputs` in which the model knows no word.

    Args:
        classifier: The classifier of the task.
        inputs: Preprocessed texts, or their vectors. A mean of no word vectors is zero.
    """
    if isinstance(inputs, np.ndarray):
        return np.flatnonzero(~inputs.any(axis=1))
    if not isinstance(classifier.network, BagOfWordsClassifier):
        return np.empty(0, np.int64)
    known_words = classifier.network.vocabulary.word_indices.keys() - {_SCRUB_PLACEHOLDER}
    # Lazy matching stops at the first known word.
    word_iterators = (map(re.Match.group, _WORD_PATTERN.finditer(text.lower())) for text in inputs)
    return np.flatnonzero([known_words.isdisjoint(words) for words in word_iterators])


def nullify_predictions(
    predictions: pl.DataFrame, unknown_indices: list[int], is_system: bool
) -> pl.DataFrame:
    """Return `predictions` with null at `unknown_indices`, where only the intercept decided."""
    if not unknown_indices:
        return predictions
    log.warning(
        "%d of %d texts get no prediction, because %s. The first is at index %d.",
        len(unknown_indices),
        predictions.height,
        "the system states no class" if is_system else "the model knows none of their words",
        unknown_indices[0],
    )
    return predictions.select(pl.when(~pl.row_index().is_in(unknown_indices)).then(pl.all()))


def parse_groups(table: pl.DataFrame, arm: Arm, group_names: Sequence[str]) -> IndexArray:
    """Return each row's index in `group_names`, from the `group` or `gender` column of `table`.

    Matching ignores case, and accepts `GENDER_SPELLINGS`. An empty value is `UNKNOWN_GROUP`.

    Raises:
        FairbiosError: If `table` has neither column, or a value matches no group.
    """
    choices = ", ".join(group_names)
    column = next((table[name] for name in ("group", "gender") if name in table), None)
    if column is None:
        raise FairbiosError(f"The arm {arm.name} needs each text's group: {choices}.")
    index_by_spelling = {"": UNKNOWN_GROUP}
    for index, group in enumerate(group_names):
        spellings = (word for word, gender in GENDER_SPELLINGS.items() if gender == group)
        index_by_spelling |= dict.fromkeys((group.casefold(), *spellings), index)
    values = [value.casefold() for value in cast_to_text(column).fill_null("")]
    if unknown_values := sorted(set(values) - index_by_spelling.keys()):
        raise FairbiosError(
            f"Unknown group {unknown_values[0]!r}: the arm's groups are {choices}. "
            "Leave the group empty to get the classifier's decision without post-processing."
        )
    return np.array([index_by_spelling[value] for value in values], np.int64)


def preprocess_texts(table: pl.DataFrame, arm: Arm, rewrite_settings: Json) -> list[str]:
    """Mask contact details, normalise and rewrite texts, as was done for the training dataset.

    Args:
        table: The result of `build_input_table`. Missing text variants are computed.
        arm: The arm whose rewriters are applied.
        rewrite_settings: See `TrainedArm.rewrite_settings`.

    Returns:
        The model's input texts.

    Raises:
        FairbiosError: If a rewriter reads a column that is missing and cannot be computed.
    """
    if not rewrite_settings.get("keep_contacts"):
        table = table.with_columns(text=_mask_contacts_in_column(table["text"]))
    rewriter = restore_rewriter(rewrite_settings)
    table = table.with_columns(text=rewriter.normalise_texts(table["text"]))
    missing_columns = set(arm.columns) - set(table.columns)
    if required_columns := sorted(missing_columns - set(TextVariants._fields)):
        raise FairbiosError(f"The arm {arm.name} requires the column {required_columns[0]!r}.")
    # The label and the attribute must not leak to a rewriter in prediction.
    table = table.with_columns(occupation=pl.lit(None, pl.String), gender=pl.lit(None, pl.String))
    table = rewriter.add_variants(table, missing_columns)
    return validate_texts(arm.rewrite_texts(table, rewrite_settings.get("label_terms")).to_list())


def build_prediction_table(
    classes: Sequence[str], batches: Iterable[tuple[FloatArray, IndexArray]]
) -> pl.DataFrame:
    """Concatenate batches of predictions into the result of `TrainedArm.predict`.

    Args:
        classes: The name of each class.
        batches: For each batch, the [row, class] probabilities and the predicted class indices.
    """
    probability_columns = [f"p_{name}" for name in classes]
    schema = {"prediction": pl.String} | dict.fromkeys(probability_columns, pl.Float32)
    tables = [pl.DataFrame(schema=schema)]
    for probabilities, decisions in batches:
        columns = dict(zip(probability_columns, probabilities.T, strict=True))
        tables.append(pl.DataFrame({"prediction": pl.Series(classes).gather(decisions)} | columns))
    return pl.concat(tables)


def _mask_contacts_in_column(texts: pl.Series) -> pl.Series:
    row_indices = texts.str.contains(CONTACT_PREFILTER_PATTERN).arg_true()
    masked_texts = pl.Series(map(mask_contacts, texts.gather(row_indices)), dtype=pl.String)
    return texts.clone().scatter(row_indices, masked_texts)


def _convert_to_strings(values: Iterable[Any]) -> pl.Series:
    strings = [None if value is None else str(value) for value in map(convert_to_builtin, values)]
    return pl.Series(strings, dtype=pl.String)
