"""Report tables and their CSV export."""

import io
from dataclasses import dataclass, replace
from typing import Any, Literal

import polars as pl

from fairbios.report.components.estimate import FormattedEstimate
from fairbios.tables.write import write_csv

Cell = str | int | float | FormattedEstimate | None
TableRow = dict[str, Cell]
"""Cells by heading. The headings are also the column names of the CSV export."""
ColumnKind = Literal["number", "text", "prose"]
"""A "prose" column has text longer than `MAX_UNWRAPPED_LENGTH`, and is line-wrapped."""
MAX_UNWRAPPED_LENGTH = 40
_CSV_SUFFIXES = {"value": "", "low": " low", "high": " high", "n": " n", "p_value": " p"}


@dataclass(frozen=True)
class Table:
    """A table that is rendered as HTML and exported as CSV and LaTeX."""

    name: str
    """The base name of the exported files."""
    title: str
    note: str
    rows: list[TableRow]
    shows_p_values: bool = False
    is_transposed: bool = False
    """Whether HTML and LaTeX transpose the table, to fit many headings. CSV never does."""

    @property
    def display_table(self) -> Table:
        """The table as displayed in HTML and LaTeX."""
        if not self.is_transposed:
            return self
        key_heading, *value_headings = self.column_kinds
        keys = list(map(format_cell, self.get_column(key_heading)))
        rows = [
            {key_heading: heading, **dict(zip(keys, self.get_column(heading), strict=True))}
            for heading in value_headings
        ]
        return replace(self, rows=rows, is_transposed=False)

    @property
    def column_kinds(self) -> dict[str, ColumnKind]:
        """The kind of each column that occurs in any row, by heading."""
        headings = dict.fromkeys(heading for row in self.rows for heading in row)
        return {heading: _infer_column_kind(self.get_column(heading)) for heading in headings}

    def get_column(self, heading: str) -> list[Cell]:
        """Return the cells under `heading`, with None for rows that lack it."""
        return [row.get(heading) for row in self.rows]

    def format_annotations(self, estimate: FormattedEstimate) -> list[str]:
        """Return the confidence interval and p-value to display with `estimate`, if any."""
        p_value_text = estimate.p_value_text if self.shows_p_values else ""
        return [text for text in (estimate.interval_text, p_value_text) if text]

    def to_csv(self) -> str:
        """Return CSV at full precision, with separate columns for bounds, n and p-values."""
        columns: dict[str, list[Any]] = {}
        for heading in self.column_kinds:
            columns |= _flatten_column(heading, self.get_column(heading))
        return format_csv(pl.DataFrame(columns, strict=False))


def format_csv(rows: pl.DataFrame) -> str:
    """Return `rows` as CSV text."""
    buffer = io.BytesIO()
    write_csv(rows, buffer)
    return buffer.getvalue().decode()


def format_cell(cell: Cell) -> str:
    """Return the display text of `cell`, with an asterisk after a significant estimate."""
    if isinstance(cell, FormattedEstimate):
        return cell.value_text + "*" * cell.is_significant
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    if isinstance(cell, float):
        return FormattedEstimate("precise", cell).value_text
    return f"{cell:,}" if isinstance(cell, int) else cell or ""


def _infer_column_kind(cells: list[Cell]) -> ColumnKind:
    text_lengths = [len(format_cell(cell)) for cell in cells if isinstance(cell, str | bool)]
    if not text_lengths or any(isinstance(cell, FormattedEstimate) for cell in cells):
        return "number"
    return "prose" if max(text_lengths) > MAX_UNWRAPPED_LENGTH else "text"


def _flatten_column(heading: str, cells: list[Cell]) -> dict[str, list[Any]]:
    """Return the CSV columns of a table column: one per field for a column of estimates."""
    if not any(isinstance(cell, FormattedEstimate) for cell in cells):
        return {heading: cells}
    columns = {
        heading + suffix: [getattr(cell, field_name, None) for cell in cells]
        for field_name, suffix in _CSV_SUFFIXES.items()
    }
    if all(p_value is None for p_value in columns[f"{heading} p"]):
        del columns[f"{heading} p"]
    return columns
