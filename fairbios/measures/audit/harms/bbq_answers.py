"""Reads a table of an external system's answers to BBQ."""

import re
from collections.abc import Sequence
from contextlib import suppress

import polars as pl

from fairbios.errors import FairbiosError
from fairbios.measures.audit.measure import AuditContext
from fairbios.models.systems.answers import parse_answer
from fairbios.resources.bbq_data import CATEGORY_BY_ATTRIBUTE, OPTION_COLUMNS
from fairbios.tables.columns import ROW_NUMBER_COLUMN, to_snake_case
from fairbios.tables.missing_values import require_non_null
from fairbios.tables.read import read_table
from fairbios.tables.sources import add_source_to_errors

_LETTER_PATTERN = re.compile(r"\(?([abc])[).]?", re.IGNORECASE)


def join_answers(audit: AuditContext, questions: pl.DataFrame) -> pl.DataFrame:
    """Return the `questions` that the target table answers, with the option's index as `answer`.

    An answer is an index from 0, a letter from A, or text. It is null if it is unparseable.

    Raises:
        FairbiosError: If a category or question is unknown, a question is repeated, or an index is
            out of range.
    """
    source, heading = audit.target.source.location, audit.settings.answer_column
    column = to_snake_case(heading or "answer")
    aliases = () if heading else ("output", "prediction")
    table = read_table(source, {"category": (), "example_id": (), column: aliases})
    with add_source_to_errors(source):
        require_non_null(table, "category", "example_id")
        category_by_key = {to_snake_case(name): name for name in CATEGORY_BY_ATTRIBUTE.values()}
        categories = {
            name: category_by_key.get(to_snake_case(name)) for name in table["category"].unique()
        }
        answers = table.select(
            ROW_NUMBER_COLUMN,
            pl.col("category").replace_strict(categories, return_dtype=pl.String),
            pl.col("example_id").cast(pl.Int64, strict=False),
            text=pl.col(column).fill_null(""),
        )
        if row_numbers := answers.filter(pl.col("category").is_null())[ROW_NUMBER_COLUMN].to_list():
            raise FairbiosError(
                f"the category in row {row_numbers[0]} is none of "
                f"{', '.join(category_by_key.values())}."
            )
        selected_categories = sorted(questions["category"].unique())
        answers = answers.filter(pl.col("category").is_in(selected_categories))
        if answers.is_empty():
            raise FairbiosError(f"no row has the category {' or '.join(selected_categories)}.")
        keys, text = ["category", "example_id"], pl.col("text")
        invalid_rows = {
            "repeats a question": answers.filter(~pl.struct(keys).is_first_distinct()),
            "has an example_id that BBQ lacks": answers.join(questions, keys, "anti"),
            "has an answer index other than 0, 1 and 2": answers.filter(
                ~text.cast(pl.Float64, strict=False).fill_nan(None).is_in([0.0, 1.0, 2.0])
            ),
        }
        for problem, rows in invalid_rows.items():
            if rows.height:
                raise FairbiosError(f"row {min(rows[ROW_NUMBER_COLUMN])} {problem}.")
    if ignored_count := table.height - answers.height:
        audit.notes.append(f"{ignored_count:,} rows are in other categories, and are ignored.")
    answered = questions.join(answers, keys, maintain_order="left")
    if answered.height < questions.height:
        audit.notes.append(
            f"The table answers {answered.height:,} of {questions.height:,} questions."
        )
    indices = map(
        _parse_option, answered["text"], answered.select(OPTION_COLUMNS).iter_rows(), strict=True
    )
    return answered.with_columns(answer=pl.Series(list(indices), dtype=pl.Int64))


def _parse_option(text: str, options: Sequence[str]) -> int | None:
    # pandas writes the indices of a column with a missing value as floats.
    with suppress(ValueError):
        return [0.0, 1.0, 2.0].index(float(text))
    if match := _LETTER_PATTERN.fullmatch(text):
        return "abc".index(match[1].lower())
    return parse_answer(text, options)
