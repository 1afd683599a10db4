"""Records the rows that an import dropped or changed, for the dataset card and for the user."""

from collections import Counter
from dataclasses import dataclass, field

import polars as pl

from fairbios.bios.schema import BIOGRAPHY_SCHEMA, LABELLED_TEXT_SCHEMA, DatasetSchema
from fairbios.tables.columns import ROW_NUMBER_COLUMN

MAX_EXAMPLE_COUNT = 5

REASON_DESCRIPTIONS = {
    "dropped_no_text": "no text",
    "dropped_too_long": "the text is too long",
    "dropped_no_label": "no label",
    "dropped_no_occupation": "no occupation",
    "dropped_no_gender": "no gender",
    "dropped_other_gender": "the gender is not F, M or nonbinary",
    "dropped_no_body": "the text only states the occupation",
    "dropped_unknown_code": "not one of the column's codes",
    "changed_occupation_spelling": "the occupation is now in lower case, with underscores",
    "changed_gender_spelling": "the gender is now F, M or nonbinary",
    "changed_opening_cut": "the opening states the occupation, so it is cut from the text",
    "changed_split_spelling": "the split is now train, dev or test",
    "changed_split_assigned": "the split is missing, so one is assigned",
    "changed_placeholder": "a placeholder is now empty",
    "changed_white_space": "the text is trimmed, and its lines end in LF",
}


@dataclass
class ImportReport:
    """The row counts by reason, and the messages, of one imported table."""

    counts: Counter[str] = field(default_factory=Counter)
    messages: list[str] = field(default_factory=list)
    is_labelled: bool = False
    """Whether the table contains labelled texts rather than biographies."""
    has_group_column: bool = False
    """Whether the groups of labelled texts come from a column."""

    @property
    def schema(self) -> DatasetSchema:
        """The schema of the table's kind of dataset."""
        return LABELLED_TEXT_SCHEMA if self.is_labelled else BIOGRAPHY_SCHEMA

    def add_message(self, message: str) -> None:
        """Append a line to the messages shown to the user."""
        self.messages.append(message)

    def record_rows(
        self, reason: str, rows: pl.DataFrame, example_column: str | None = None
    ) -> None:
        """Count `rows` under `reason`, and add a message with values from `example_column`."""
        if rows.height:
            self.counts[reason] += rows.height
            verb = reason.partition("_")[0].capitalize()
            examples = format_examples(rows, example_column)
            self.add_message(f"{verb} {rows.height:,}: {REASON_DESCRIPTIONS[reason]} ({examples}).")


def format_examples(rows: pl.DataFrame, example_column: str | None = None) -> str:
    """Return the first row numbers and distinct values, such as `rows 4, 9: 'X', 'unknown'`."""
    row_numbers = list(map(str, rows[ROW_NUMBER_COLUMN].head(MAX_EXAMPLE_COUNT + 1)))
    text = f"{'row' if rows.height == 1 else 'rows'} {_join_truncated(row_numbers)}"
    if (
        example_column
        and (values := rows[example_column].drop_nulls().unique(maintain_order=True)).len()
    ):
        examples = [repr(value[:30]) for value in values.head(MAX_EXAMPLE_COUNT + 1)]
        text += f": {_join_truncated(examples)}"
    return text


def _join_truncated(items: list[str]) -> str:
    return ", ".join(items[:MAX_EXAMPLE_COUNT] + ["..."] * (len(items) > MAX_EXAMPLE_COUNT))
