"""Validates the rows of an imported table, and normalises their labels."""

import polars as pl

from fairbios.bios.exchange.import_report import ImportReport, format_examples
from fairbios.bios.exchange.labelled_texts import read_labelled_texts
from fairbios.bios.exchange.layouts import (
    OCCUPATION_HEADINGS,
    NoOccupationsError,
    read_biography_table,
)
from fairbios.bios.exchange.openings import cut_openings, is_known_title
from fairbios.bios.exchange.restricted_pickle import is_pickle
from fairbios.bios.exchange.split_names import SPLIT_ALIASES
from fairbios.bios.schema import NONBINARY_GENDER
from fairbios.errors import FairbiosError
from fairbios.settings.dataset import ImportColumns
from fairbios.tables.columns import ROW_NUMBER_COLUMN, MissingColumnsError, to_snake_case
from fairbios.tables.missing_values import NULL_PLACEHOLDERS
from fairbios.tables.read import normalise_table, open_table_bytes

MAX_TEXT_LENGTH = 100_000
# A table with one of these columns contains biographies, even if other columns are missing.
_OCCUPATION_COLUMNS = {"source_occupation", *OCCUPATION_HEADINGS}
_NONBINARY_SPELLINGS = (
    *("nonbinary", "non_binary", "nb", "enby", "x", "diverse", "divers", "agender"),
    *("genderqueer", "gender_queer", "genderfluid", "gender_fluid", "non_binary_third_gender"),
)
GENDER_ALIASES = {
    **dict.fromkeys(("f", "female", "woman", "women"), "F"),
    **dict.fromkeys(("m", "male", "man", "men"), "M"),
    **dict.fromkeys(_NONBINARY_SPELLINGS, NONBINARY_GENDER),
}


def read_import_table(
    source: str,
    *,
    split: str | None = None,
    use_filename_split: bool = False,
    columns: ImportColumns | None = None,
) -> tuple[pl.DataFrame, ImportReport]:
    """Return a table's usable rows, and a report of the rows that were dropped or changed.

    Args:
        source: The table's path or URL.
        split: The split in the file's name. It applies if the rows have no split, and either the
            file has the published layout or `use_filename_split` is set.
        use_filename_split: Whether `split` applies to any layout. A single `test.csv` is more often
            a trial file than a test set.
        columns: The columns that the user specified.

    Raises:
        FairbiosError: If the table cannot be read, lacks a required column, or has ambiguous gender
            codes or unknown splits.
    """
    report, columns = ImportReport(), columns or ImportColumns()
    with open_table_bytes(source) as data:
        table, is_published_layout = _parse_import_table(data, columns, report)
        if report.is_labelled:
            rows = _drop_rows(table, report, ("no_label", pl.col("label").is_null(), None))
        else:
            rows = _clean_biographies(table, report)
        rows = _nullify_placeholders(rows, report)
        if "split" in rows and rows["split"].null_count() < rows.height:
            rows = _normalise_splits(rows, report)
        elif split and (is_published_layout or use_filename_split):
            report.add_message(f"The file name assigns its rows to the split {split!r}.")
            rows = rows.with_columns(split=pl.lit(split))
    if not report.is_labelled:
        rows = cut_openings(rows, "occupation", report)
    elif to_snake_case(columns.label or "") in OCCUPATION_HEADINGS or _are_occupations(
        rows["label"]
    ):
        rows = cut_openings(rows, "label", report)
    if extra_columns := [
        name
        for name in rows.columns
        if name not in report.schema.input_schema and name != ROW_NUMBER_COLUMN
    ]:
        report.add_message(f"Further columns are kept: {', '.join(extra_columns)}.")
    dropped_count = sum(
        count for reason, count in report.counts.items() if reason.startswith("dropped_")
    )
    report.counts["imported"] = rows.height + dropped_count
    return rows.drop(ROW_NUMBER_COLUMN), report


def _parse_import_table(
    data: bytes, columns: ImportColumns, report: ImportReport
) -> tuple[pl.DataFrame, bool]:
    """Parse biographies, unless `columns`, the headings or the labels indicate labelled texts.

    Returns:
        The table, and whether it has the published layout.
    """
    if columns.selects_labelled_texts:
        if columns.selects_biographies:
            raise FairbiosError(
                "--occupation-column, --gender-column and --name-column are for biographies, and "
                "--label-column, --group-column and --terms for labelled texts. Pass one kind."
            )
        return read_labelled_texts(data, columns, report), False
    try:
        return read_biography_table(data, columns, report)
    except NoOccupationsError as error:
        report.add_message(f"{error} The groups are in {error.gender_heading!r}.")
        columns = columns._replace(text=error.text_heading, groups=(error.gender_heading,))
        return read_labelled_texts(data, columns, report), False
    except MissingColumnsError as error:
        if is_pickle(data) or columns.selects_biographies:
            raise
        closest_error = error
    try:
        table = read_labelled_texts(data, columns, report)
        if columns.text or _OCCUPATION_COLUMNS.isdisjoint(table.columns):
            return table, False
    except MissingColumnsError as error:
        text_column = to_snake_case(columns.text or "text")
        if text_column in {*closest_error.missing_columns} - {*error.missing_columns}:
            closest_error = error
    raise FairbiosError(
        f"{closest_error} Name the columns of biographies with --text-column, --occupation-column "
        "and --gender-column, or those of labelled texts with --text-column and --label-column."
    )


def _are_occupations(labels: pl.Series) -> bool:
    """Return whether most of the distinct `labels` are titles of built-in occupations."""
    return sum(map(is_known_title, labels.unique())) > labels.n_unique() / 2


def _clean_biographies(table: pl.DataFrame, report: ImportReport) -> pl.DataFrame:
    rows = _drop_unusable_biographies(normalise_table(table), report)
    original_texts = table.select(ROW_NUMBER_COLUMN, before="text")
    trimmed = rows.select(ROW_NUMBER_COLUMN, "text").join(
        original_texts, on=ROW_NUMBER_COLUMN, maintain_order="left"
    )
    report.record_rows("changed_white_space", trimmed.filter(pl.col("text") != pl.col("before")))
    rows = _normalise_column(rows, "occupation", _normalise_spelling("occupation"), report)
    return _normalise_column(rows, "gender", _resolve_alias("gender", GENDER_ALIASES), report)


def _normalise_spelling(column: str) -> pl.Expr:
    # Keep "C++ developer" and "C# developer" distinct.
    words = pl.col(column).str.normalize("NFKC").str.to_lowercase()
    words = words.str.replace_many({"++": "pp", "#": " sharp", "'": "", "’": ""})
    return words.str.replace_all(r"[\W_]+", "_").str.strip_chars("_")


def _resolve_alias(column: str, aliases: dict[str, str]) -> pl.Expr:
    return _normalise_spelling(column).replace_strict(aliases, default=None, return_dtype=pl.String)


def _drop_unusable_biographies(rows: pl.DataFrame, report: ImportReport) -> pl.DataFrame:
    gender, occupation = pl.col("gender"), pl.col("occupation")
    is_known_gender = _resolve_alias("gender", GENDER_ALIASES).is_not_null()
    coded_rows = rows.filter(gender.str.contains(r"^(?i:-?[0-9]+|true|false)$"))
    if coded_rows.height > rows.select(is_known_gender.sum()).item():
        raise FairbiosError(
            f"its genders are codes ({format_examples(coded_rows, 'gender')}), which are "
            "ambiguous. Use F, M and nonbinary. Only the published layout, with the columns "
            "hard_text, profession and gender, is read with 0 for male and 1 for female."
        )
    no_occupation = occupation.is_in(NULL_PLACEHOLDERS) | (_normalise_spelling("occupation") == "")
    return _drop_rows(
        rows,
        report,
        ("no_occupation", no_occupation.fill_null(True), "occupation"),
        ("no_gender", gender.is_in(NULL_PLACEHOLDERS).fill_null(True), "gender"),
        ("other_gender", ~is_known_gender, "gender"),
    )


def _drop_rows(
    rows: pl.DataFrame, report: ImportReport, *extra_rules: tuple[str, pl.Expr, str | None]
) -> pl.DataFrame:
    """Drop rows with a missing or oversized text, and those that `extra_rules` match.

    A rule is (reason, predicate, the column that supplies examples).
    """
    for reason, predicate, example_column in (
        ("no_text", pl.col("text").is_null(), None),
        ("too_long", pl.col("text").str.len_chars() > MAX_TEXT_LENGTH, None),
        *extra_rules,
    ):
        mask = rows.select(predicate).to_series()
        report.record_rows(f"dropped_{reason}", rows.filter(mask), example_column)
        rows = rows.filter(~mask)
    return rows


def _normalise_column(
    rows: pl.DataFrame, column: str, normalised: pl.Expr, report: ImportReport
) -> pl.DataFrame:
    report.record_rows(
        f"changed_{column}_spelling", rows.filter(normalised != pl.col(column)), column
    )
    return rows.with_columns(normalised.alias(column))


def _nullify_placeholders(rows: pl.DataFrame, report: ImportReport) -> pl.DataFrame:
    """Replace null placeholders by null, or all rows with the name "NA" would be one person."""
    for column in filter(rows.columns.__contains__, ("name", "url", "split")):
        is_placeholder = pl.col(column).is_in(NULL_PLACEHOLDERS)
        report.record_rows("changed_placeholder", rows.filter(is_placeholder), column)
        rows = rows.with_columns(pl.when(~is_placeholder).then(pl.col(column)))
    return rows


def _normalise_splits(rows: pl.DataFrame, report: ImportReport) -> pl.DataFrame:
    has_split, split = pl.col("split").is_not_null(), _resolve_alias("split", SPLIT_ALIASES)
    if (unknown_rows := rows.filter(has_split & split.is_null())).height:
        raise FairbiosError(
            f"some splits are not train, dev or test ({format_examples(unknown_rows, 'split')}). "
            "Correct them, or rename the column to have new splits assigned."
        )
    report.record_rows("changed_split_assigned", rows.filter(~has_split))
    return _normalise_column(rows, "split", split, report)
