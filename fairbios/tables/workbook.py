"""Reads the sheet of an xlsx workbook that has the expected columns."""

import io
import re
import zipfile
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from fairbios.errors import FairbiosError
from fairbios.tables.columns import ROW_NUMBER_COLUMN, ExpectedColumns
from fairbios.tables.delimited import MAX_HEADER_SEARCH_ROWS
from fairbios.tables.limits import check_byte_count, check_cell_count

if TYPE_CHECKING:
    from fastexcel import ExcelReader

ZIP_MAGIC, OLE2_MAGIC = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
WORKBOOK_MAGICS = (ZIP_MAGIC, OLE2_MAGIC)

_WORKBOOK_PART, _SHARED_STRINGS_PART = "xl/workbook.xml", "xl/sharedStrings.xml"
# The column and row of a cell that has content, and the index of a cell's shared string.
_CELL_PATTERN = re.compile(rb'<(?:\w+:)?c [^<>]*?\br="([A-Z]{1,3})(\d{1,9})"[^<>]*(?<!/)>')
_STRING_INDEX_PATTERN = re.compile(rb' t="s"[^<>]*>\s*<(?:\w+:)?v>(\d{1,9})<')
_SHARED_STRING_PATTERN = re.compile(rb"<(?:\w+:)?si\b")


class _SheetHeader(NamedTuple):
    """A candidate header row. The fields are ordered so that the best candidate is the minimum."""

    missing_count: int
    is_hidden: bool
    row_number: int
    sheet_name: str
    column_names: list[str]


def read_workbook(content: bytes, expected_columns: ExpectedColumns) -> pl.DataFrame:
    """Return the rows below the header as string columns, plus `ROW_NUMBER_COLUMN`.

    Raises:
        FairbiosError: If `content` is not a valid xlsx file or is too large, or the number of
            sheets with the required columns is not one.
    """
    import fastexcel

    if content.startswith(OLE2_MAGIC):
        raise FairbiosError(
            "the file is an .xls or password-protected workbook. Save it as unprotected .xlsx."
        )
    try:
        _check_expanded_size(content)
        reader = fastexcel.read_excel(content)
        sheets, headers = {}, []
        for name in reader.sheet_names:
            sheet = reader.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            sheets[name] = sheet.to_polars()
            headers += _find_header(
                sheets[name], name, sheet.visible != "visible", expected_columns
            )
        header = _select_header(headers, expected_columns)
        names = expected_columns.resolve_names(header.column_names)
        table = _restore_precision(sheets[header.sheet_name], reader, header.sheet_name)
    except (zipfile.BadZipFile, fastexcel.FastExcelError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0]
        raise FairbiosError(f"the workbook is corrupt or truncated ({cause}).") from error
    table.columns = names
    # A date without a time is stored as midnight.
    cells = pl.all().str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "${1}")
    is_header = pl.all_horizontal(
        pl.col(name).fill_null("") == heading
        for name, heading in zip(names, header.column_names, strict=True)
    )
    return (
        table.with_columns(cells, pl.int_range(1, table.height + 1).alias(ROW_NUMBER_COLUMN))
        .slice(header.row_number)
        .filter(~is_header)
    )


def _check_expanded_size(content: bytes) -> None:
    """Check the limits before fastexcel allocates a dense grid and copies each shared string."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        part_names = archive.namelist()
        if _WORKBOOK_PART not in part_names:
            raise FairbiosError(
                "the file is a ZIP archive, but not an xlsx workbook. Extract the table, or save "
                "it as .xlsx."
            )
        check_byte_count(sum(part.file_size for part in archive.infolist()))
        strings = archive.read(_SHARED_STRINGS_PART) if _SHARED_STRINGS_PART in part_names else b""
        string_sizes = dict(enumerate(map(len, _SHARED_STRING_PATTERN.split(strings)[1:])))
        cell_count = byte_count = 0
        for name in filter(re.compile(r"xl/worksheets/[^/]+$").match, part_names):
            sheet_xml = archive.read(name)
            cell_count += _count_grid_cells(sheet_xml)
            byte_count += sum(
                string_sizes.get(int(match[1]), 0)
                for match in _STRING_INDEX_PATTERN.finditer(sheet_xml)
            )
    check_cell_count(cell_count)
    check_byte_count(byte_count)


def _count_grid_cells(sheet_xml: bytes) -> int:
    """Return the area from A1 to the last row and column with content."""
    row_count, column_labels = 0, set()
    for match in _CELL_PATTERN.finditer(sheet_xml):
        column_labels.add(match[1])
        row_count = max(row_count, int(match[2]))
    column_numbers = (
        sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(label)))
        for label in column_labels
    )
    return row_count * max(column_numbers, default=0)


def _find_header(
    sheet: pl.DataFrame, sheet_name: str, is_hidden: bool, expected_columns: ExpectedColumns
) -> list[_SheetHeader]:
    """Return the first row that lacks the fewest required columns, unless `sheet` is empty."""
    candidates = []
    for row_number, row in enumerate(sheet.head(MAX_HEADER_SEARCH_ROWS).iter_rows(), 1):
        if any(cells := [cell or "" for cell in row]):
            missing_count = _count_missing_columns(cells, expected_columns)
            candidates.append(_SheetHeader(missing_count, is_hidden, row_number, sheet_name, cells))
    return sorted(candidates)[:1]


def _count_missing_columns(cells: list[str], expected_columns: ExpectedColumns) -> int:
    """Count the missing required columns. A table without any needs one optional column."""
    if expected_columns.required:
        return len(expected_columns.find_missing_columns(cells))
    optional = expected_columns.optional
    return int(len(ExpectedColumns(optional, {}).find_missing_columns(cells)) == len(optional))


def _select_header(headers: list[_SheetHeader], expected_columns: ExpectedColumns) -> _SheetHeader:
    if not headers:
        raise FairbiosError(f"the first {MAX_HEADER_SEARCH_ROWS} rows of every sheet are empty.")
    best = min(headers)
    if best.missing_count and expected_columns.required:
        error = expected_columns.make_missing_columns_error(best.column_names)
        error.args = (f"in sheet {best.sheet_name!r}, {error}",)
        raise error
    matching_names = [
        repr(header.sheet_name)
        for header in headers
        if not header.missing_count and header.is_hidden == best.is_hidden
    ]
    if len(matching_names) > 1:
        raise FairbiosError(
            f"the sheets {', '.join(matching_names)} all have the required columns. Save each "
            "sheet to read as a file of its own, or hide the others."
        )
    return best


def _restore_precision(sheet: pl.DataFrame, reader: ExcelReader, sheet_name: str) -> pl.DataFrame:
    """Undo the rounding to nine decimal places with which fastexcel formats numbers."""
    numbers = reader.load_sheet(sheet_name, header_row=None, skip_rows=0, dtypes="float")
    return pl.DataFrame(
        exact.cast(pl.String).zip_with(
            (cells.cast(pl.Float64, strict=False) != exact).fill_null(False), cells
        )
        for cells, exact in zip(sheet, numbers.to_polars(), strict=True)
    )
