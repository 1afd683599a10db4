"""Reads a table of labelled texts that are not biographies."""

from itertools import chain

import polars as pl

from fairbios.bios.exchange.import_report import ImportReport, format_examples
from fairbios.bios.exchange.layouts import make_unique_column_name
from fairbios.bios.groups.identity_groups import (
    GROUP_SEPARATOR,
    IdentityGroups,
    make_group_key,
    split_groups,
)
from fairbios.bios.groups.labels import COMMENT_COLUMN_ALIASES, MAX_GROUP_COUNT, parse_number
from fairbios.bios.schema import LABELLED_TEXT_SCHEMA, RESERVED_COLUMNS
from fairbios.errors import FairbiosError
from fairbios.settings.dataset import ImportColumns
from fairbios.tables.class_labels import decode_class_labels
from fairbios.tables.columnar import read_class_names
from fairbios.tables.columns import ROW_NUMBER_COLUMN, ExpectedColumns, to_snake_case
from fairbios.tables.missing_values import nullify_placeholders
from fairbios.tables.read import normalise_table, parse_table

_DEFAULT_HEADINGS = {
    "text": ("text", *COMMENT_COLUMN_ALIASES["text"]),
    "label": ("label", *COMMENT_COLUMN_ALIASES["label"], "class"),
}
# Each set lists the spellings of a column's categories, in order of preference.
_SYNONYM_SETS = (
    (("0", "false", "no"), ("1", "true", "yes")),
    (
        ("female", "woman", "women", "f"),
        ("male", "man", "men", "m"),
        ("nonbinary", "non-binary", "non binary", "nb", "x"),
    ),
)


def read_labelled_texts(data: bytes, columns: ImportColumns, report: ImportReport) -> pl.DataFrame:
    """Parse a table into the columns `text`, `label` and `groups`, without validating its rows.

    Args:
        data: The file's content.
        columns: The columns that the user specified. The text and label default to common headings.
        report: Receives messages, and is marked as describing labelled texts.

    Returns:
        The table. Extra columns are kept, and renamed if their names are reserved.

    Raises:
        FairbiosError: If a column is missing or used twice, or its values are not categories.
    """
    specified_headings = {"text": columns.text, "label": columns.label}
    heading_choices = [
        (to_snake_case(heading),) if heading else _DEFAULT_HEADINGS[name]
        for name, heading in specified_headings.items()
    ]
    attributes = list(dict.fromkeys(map(to_snake_case, columns.groups)))
    required = {headings[0]: headings[1:] for headings in heading_choices} | dict.fromkeys(
        attributes, ()
    )
    # Each heading is also an optional column, so that the parser does not rename it.
    expected_columns = ExpectedColumns(
        required, {heading: () for headings in heading_choices for heading in headings}
    )
    original_table = parse_table(data, expected_columns, keep_class_codes=True)
    class_names = {to_snake_case(key): names for key, names in read_class_names(data).items()}
    table = decode_class_labels(normalise_table(original_table), class_names)
    text_column, label_column = (
        next(filter(table.columns.__contains__, headings)) for headings in heading_choices
    )
    if len({text_column, label_column, *attributes}) < 2 + len(attributes):
        raise FairbiosError("the text, the label and each group need a column of their own.")
    report.is_labelled, report.has_group_column = True, bool(attributes)
    report.add_message(
        f"These are labelled texts: the text is in {text_column!r}, "
        f"and the label in {label_column!r}."
    )
    groups = [pl.Series([None] * table.height, dtype=pl.String)]
    for name in attributes:
        values = _parse_categories(table, name, report)
        keys = {value: make_group_key(name, value) for value in values.drop_nulls().unique()}
        groups.append(values.replace(keys))
    joined_groups = pl.concat_str(map(pl.lit, groups), separator=GROUP_SEPARATOR, ignore_nulls=True)
    standard_columns = {
        "text": _normalise_texts(table, original_table, text_column),
        "label": _parse_categories(table, label_column, report),
        "groups": pl.select(joined_groups.replace("", None)).to_series(),
    }
    extra_table = table.drop(text_column, label_column)
    reserved_names = {*RESERVED_COLUMNS, *LABELLED_TEXT_SCHEMA.published_columns} - {"split", "url"}
    renames = {
        name: make_unique_column_name(name, extra_table)
        for name in extra_table.columns
        if name in reserved_names
    }
    return extra_table.rename(renames).with_columns(**standard_columns)


def add_term_groups(rows: pl.DataFrame, terms: list[list[str]]) -> pl.DataFrame:
    """Add to `groups` the groups whose `terms` occur in each text, and add a null `name` column."""
    finder = IdentityGroups(terms).finder
    cells = [
        GROUP_SEPARATOR.join(sorted([*split_groups(cell), *finder.find_groups(text)])) or None
        for text, cell in rows.select(pl.col("text").str.normalize("NFC"), "groups").iter_rows()
    ]
    return rows.with_columns(groups=pl.Series(cells, dtype=pl.String), name=pl.lit(None, pl.String))


def _normalise_texts(table: pl.DataFrame, original_table: pl.DataFrame, column: str) -> pl.Series:
    """Return `column` trimmed and in NFC, the normal form of the identity terms.

    Texts that this would make equal keep their original form: a test suite varies it on purpose.
    """
    texts = table.select(ROW_NUMBER_COLUMN, text=pl.col(column).str.normalize("NFC")).join(
        original_table.select(ROW_NUMBER_COLUMN, original=column),
        on=ROW_NUMBER_COLUMN,
        maintain_order="left",
    )
    text, original = pl.col("text"), pl.col("original")
    if texts.select(text == original).to_series().all():
        return texts["text"]
    has_variants = text.is_not_null() & (original.n_unique().over(text) > 1)
    return texts.select(pl.when(has_variants).then(original).otherwise(text)).to_series()


def _parse_categories(table: pl.DataFrame, column: str, report: ImportReport) -> pl.Series:
    """Return `column` as lower-case categories, with rater fractions thresholded at 0.5."""
    values = nullify_placeholders(table[column]).str.normalize("NFKC").str.to_lowercase()
    values = values.str.replace_all(r"\s+", " ")
    numbers = pl.select(parse_number(pl.lit(values))).to_series()
    if (numbers % 1 > 0).any():
        is_invalid = values.is_not_null() & ~numbers.is_between(0, 1).fill_null(False)
        if (invalid_rows := table.filter(is_invalid)).height:
            raise FairbiosError(
                f"{column!r} contains fractions, but not only shares from 0 to 1 "
                f"({format_examples(invalid_rows, column)}). Convert its values to classes."
            )
        report.add_message(
            f"Column {column!r} contains fractions: values from 0.5 become 1, and others 0."
        )
        numbers = (numbers >= 0.5).cast(pl.Float64)
    values = numbers.cast(pl.Int64, strict=False).cast(pl.String).fill_null(values)
    values = _merge_synonyms(values, column, report)
    if (category_count := values.drop_nulls().n_unique()) > MAX_GROUP_COUNT:
        raise FairbiosError(
            f"{column!r} has {category_count:,} distinct values, but at most {MAX_GROUP_COUNT} "
            "can be compared. Merge some of the values, or specify another column."
        )
    return values


def _merge_synonyms(values: pl.Series, column: str, report: ImportReport) -> pl.Series:
    """Return `values` with one spelling per category, if all belong to one of `_SYNONYM_SETS`."""
    categories = set(values.drop_nulls().unique())
    for synonym_lists in _SYNONYM_SETS:
        if not categories <= set(chain(*synonym_lists)):
            continue
        for synonyms in synonym_lists:
            spellings = [word for word in synonyms if word in categories]
            for spelling in spellings[1:]:
                report.add_message(f"In {column!r}, {spelling!r} is read as {spellings[0]!r}.")
                values = values.replace(spelling, spellings[0])
    return values
