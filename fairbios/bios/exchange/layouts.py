"""Parses a table of biographies, in a published or custom layout, into the standard columns."""

import polars as pl

from fairbios.bios.exchange.import_report import ImportReport
from fairbios.bios.exchange.openings import is_known_title
from fairbios.bios.exchange.restricted_pickle import is_pickle, load_pickled_rows
from fairbios.bios.extraction.occupations import parse_occupations
from fairbios.bios.groups.labels import COMMENT_COLUMN_ALIASES, is_outcome_label
from fairbios.bios.schema import BIOS_SCHEMA, RESERVED_COLUMNS
from fairbios.errors import FairbiosError
from fairbios.settings.dataset import ImportColumns
from fairbios.tables.class_labels import decode_class_labels
from fairbios.tables.columnar import read_class_names
from fairbios.tables.columns import ColumnAliases, ExpectedColumns, to_snake_case
from fairbios.tables.missing_values import NULL_PLACEHOLDERS
from fairbios.tables.read import parse_table
from fairbios.tables.records import read_records

GENDER_CODES = ("M", "F")
OCCUPATION_HEADINGS = ("occupation", "profession", "job", "job_title")

# The accepted headings of each standard column, in order of preference.
COLUMN_ALIASES = {
    "text": ("hard_text", "text", "biography", "bio", "raw"),
    "occupation": (*OCCUPATION_HEADINGS, "label", "title"),
    "gender": ("gender", "sex"),
    "name": ("name", "full_name"),
    "url": ("url", "uri"),
    "title": ("title", "raw_title"),
    "split": ("split",),
}
NAME_PART_COLUMNS = ("first_name", "middle_name", "last_name")
REGENERATED_COLUMNS = ("scrubbed", "swapped")


class NoOccupationsError(FairbiosError):
    """A table has a text, a gender and a label, but the label is not an occupation."""

    text_heading = "text"
    gender_heading = "gender"


def list_published_occupations() -> list[str]:
    """Return the occupations in the order of their published codes, 0 to 27."""
    return sorted(occupation.name for occupation in parse_occupations())


def read_biography_table(
    data: bytes, columns: ImportColumns, report: ImportReport
) -> tuple[pl.DataFrame, bool]:
    """Return the unvalidated rows, and whether they have the layout of LabHC/bias_in_bios.

    Raises:
        NoOccupationsError: If the only candidate for the occupation is another kind of label.
        FairbiosError: If `data` cannot be parsed, or a required column is missing.
    """
    specified_headings = {
        name: to_snake_case(heading)
        for name in ("text", "occupation", "gender", "name")
        if (heading := getattr(columns, name))
    }
    if len(set(specified_headings.values())) < len(specified_headings):
        raise FairbiosError("the text, occupation, gender and name need a column of their own.")
    aliases = {
        name: tuple(heading for heading in headings if heading not in specified_headings.values())
        for name, headings in COLUMN_ALIASES.items()
    } | {name: (heading,) for name, heading in specified_headings.items()}
    expected_columns = _build_expected_columns(aliases, has_name=bool(columns.name))
    if is_pickle(data):
        table = read_records(enumerate(load_pickled_rows(data), 1), expected_columns)
    else:
        table = parse_table(data, expected_columns, keep_class_codes=True)
    is_published_layout = {"hard_text", "profession"} <= set(table.columns)
    class_names = (
        {"profession": list_published_occupations(), "gender": list(GENDER_CODES)}
        if is_published_layout
        else {}
    )
    class_names |= {to_snake_case(key): names for key, names in read_class_names(data).items()}
    if not columns.selects_biographies and not is_pickle(data):
        _check_occupations(table, class_names, aliases, bool(columns.text))
    if {"raw", "start_pos"} <= set(table.columns) and not columns.text:
        table = _convert_biosbias_columns(table, report)
    table = _decode_class_codes(table, class_names, aliases, report)
    if specified_headings.get("name", "name") == "name":
        table = _join_names(table)
    return _rename_columns(table, aliases, report), is_published_layout


def make_unique_column_name(heading: str, table: pl.DataFrame) -> str:
    """Return `heading`, prefixed with "source_" until it is not a column of `table`."""
    while heading in table:
        heading = f"source_{heading}"
    return heading


def _convert_biosbias_columns(table: pl.DataFrame, report: ImportReport) -> pl.DataFrame:
    """Convert the columns of the BIOS.pkl layout."""
    start = _parse_float("start_pos")
    start = pl.when(start >= 0).then(start.cast(pl.Int64, strict=False))
    report.add_message("The text is raw[start_pos:].")
    if "bio" in table:
        report.add_message("Column 'bio' is dropped, because the scrubbed text is recomputed.")
    text = pl.col("raw").str.slice(start).str.strip_chars()
    table = table.with_columns(text=pl.when(start.is_not_null()).then(text))
    if "path" in table and "file" not in table:
        table = table.rename({"path": "file"})
        if "crawl" not in table:
            table = table.with_columns(crawl=pl.col("file").str.extract(r"(CC-MAIN-\d+-\d+)"))
    return table.drop("start_pos", "bio", strict=False)


def _build_expected_columns(aliases: ColumnAliases, has_name: bool) -> ExpectedColumns:
    required = {}
    for name in ("text", "occupation", "gender", *["name"] * has_name):
        key = name if name in aliases[name] else aliases[name][0]
        required[key] = tuple(heading for heading in aliases[name] if heading != key)
    # Each heading is also optional, so that it keeps its name, which identifies the layout.
    headings = (heading for group in (*aliases.values(), NAME_PART_COLUMNS) for heading in group)
    return ExpectedColumns(required, dict.fromkeys(headings, ()))


def _check_occupations(
    table: pl.DataFrame,
    class_names: dict[str, list[str]],
    aliases: ColumnAliases,
    has_custom_text: bool,
) -> None:
    """Check a column `label` or `title` by its values, since its heading is ambiguous.

    Raises:
        NoOccupationsError: If no value is a known occupation, and the table has another label.
    """
    text_heading, heading, gender_heading = (
        next(filter(table.columns.__contains__, aliases[name]))
        for name in ("text", "occupation", "gender")
    )
    if heading in OCCUPATION_HEADINGS:
        return
    labels = decode_class_labels(table.select(heading), class_names).to_series()
    values = labels.str.strip_chars().unique().drop_nulls()
    values = values.filter(~values.is_in(["", *NULL_PLACEHOLDERS]))
    if values.is_empty() or any(map(is_known_title, values)):
        return
    if heading == "title":
        has_other_label = any(name in table for name in COMMENT_COLUMN_ALIASES["label"])
    else:
        outcome_fraction = pl.select(is_outcome_label(pl.lit(values)).mean()).item()
        # Custom headings and unknown labels together are typical of labelled texts.
        has_other_label = outcome_fraction >= 0.5 or has_custom_text
    if has_other_label:
        error = NoOccupationsError(
            f"Column {heading!r} is not read as the occupation, unless you pass "
            f"--occupation-column {heading}."
        )
        error.text_heading, error.gender_heading = text_heading, gender_heading
        raise error


def _decode_class_codes(
    table: pl.DataFrame,
    class_names: dict[str, list[str]],
    aliases: ColumnAliases,
    report: ImportReport,
) -> pl.DataFrame:
    """Replace integer codes by class names, and drop the rows with an unknown label code."""
    for heading, names in class_names.items():
        if heading not in table:
            continue
        codes = table.select(_parse_float(heading)).to_series()
        is_present = (table[heading].str.strip_chars() != "").fill_null(False)
        # Some tables have the published headings, but class names instead of codes.
        if codes.is_not_null().sum() <= is_present.sum() / 2:
            continue
        report.add_message(
            f"Column {heading!r} contains codes: 0 is {names[0]!r}, "
            f"{len(names) - 1} is {names[-1]!r}."
        )
        name_by_code = {float(code): name for code, name in enumerate(names)}
        decoded = codes.replace_strict(name_by_code, default=None, return_dtype=pl.String)
        # An unknown code in any other column does not invalidate the row.
        is_label = heading in (*aliases["occupation"], *aliases["gender"])
        is_unknown = is_present & decoded.is_null() & is_label
        report.record_rows("dropped_unknown_code", table.filter(is_unknown), heading)
        table = table.with_columns(decoded.fill_null(table[heading])).filter(~is_unknown)
    return table


def _parse_float(column: str) -> pl.Expr:
    return pl.col(column).str.normalize("NFKC").str.strip_chars().cast(pl.Float64, strict=False)


def _join_names(table: pl.DataFrame) -> pl.DataFrame:
    if "name" in table:
        # BIOS.pkl has (first, middle, last), which a CSV export contains as a tuple's repr.
        name = pl.col("name")
        parts = name.str.extract_all(r""""[^"]*"|'[^']*'""")
        joined = parts.list.eval(pl.element().str.slice(1).str.head(-1)).list.join(" ")
        name = pl.when(name.str.contains(r"""^[\[(]["'].*[\])]$""")).then(joined).otherwise(name)
    elif "full_name" not in table and (
        part_columns := [part for part in NAME_PART_COLUMNS if part in table]
    ):
        name = pl.concat_str(part_columns, separator=" ", ignore_nulls=True)
    else:
        return table
    return table.with_columns(name=name.str.replace_all(r"\s+", " "))


def _rename_columns(
    table: pl.DataFrame, aliases: ColumnAliases, report: ImportReport
) -> pl.DataFrame:
    renames: dict[str, str] = {}
    for name, headings in aliases.items():
        candidates = (alias for alias in headings if alias in table and alias not in renames)
        if heading := next(candidates, None):
            renames[heading] = name
    if renames.get("raw") == "text" and len(aliases["text"]) > 1:
        raise FairbiosError(
            "it has a column 'raw', but no 'start_pos' with the end offset of the first sentence. "
            "Add that column, or pass --text-column raw to use the entire text."
        )
    for heading in REGENERATED_COLUMNS:
        if heading in table and heading not in renames:
            report.add_message(f"Column {heading!r} is recomputed.")
            table = table.drop(heading)
    for heading in table.columns:
        unavailable_names = (*renames.values(), "set_apart")
        is_standard_column = heading in BIOS_SCHEMA and heading not in unavailable_names
        if heading in RESERVED_COLUMNS and heading not in renames and not is_standard_column:
            renames[heading] = make_unique_column_name(heading, table)
    for heading, name in renames.items():
        if heading != name:
            report.add_message(f"Column {heading!r} is read as {name!r}.")
    return table.rename(renames)
