"""Formats a table as LaTeX, escaping labels so that any input compiles as literal text."""

import re
import unicodedata
from collections.abc import Iterable
from textwrap import wrap

from fairbios.report.components.estimate import FormattedEstimate
from fairbios.report.components.table import Cell, Table, TableRow, format_cell

_COLUMN_SPECIFIERS = {"number": "r", "text": "l", "prose": r"p{0.35\linewidth}"}
# For the article class at 12 pt, leaving space for the header row and a caption.
_LINES_PER_PAGE = 32
_PROSE_CHARACTERS_PER_LINE = 22
_ESCAPE_SEQUENCES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "−": "$-$",
    "±": r"$\pm$",
    "×": r"$\times$",
}
# Non-ASCII characters that pdfLaTeX typesets without an additional package.
_SUPPORTED_CHARACTERS = "æÆøØßœŒłŁ‘’“”–—…"
_UNICODE_FALLBACK_MACRO = r"\providecommand{\anychar}[2]{\ifdefined\Umathcode#1\else[U+#2]\fi}%"
_FIT_WIDTH_MACRO = (
    r"\providecommand{\fitline}[1]{\ifdefined\resizebox"
    r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{#1}\else#1\fi}%"
)
_PACKAGE_NOTE = r"Requires \usepackage{booktabs}. With graphicx, a wide table scales to \linewidth."
_UNICODE_NOTE = "pdfLaTeX prints non-Latin characters as code points; use LuaLaTeX for them."


def format_latex(table: Table) -> str:
    """Return `table` as a LaTeX fragment with one `tabular` environment per page."""
    table = table.display_table
    tabulars = [_format_tabular(table, rows) for rows in _paginate_rows(table)]
    caption_lines = wrap(_normalise_line(f"{table.title}. {table.note}"), 98)
    header_lines = [f"% {comment}" for comment in [_PACKAGE_NOTE, *caption_lines]]
    if len(tabulars) > 1:
        tabulars = [f"\\par\\noindent\n{tabular}\\par\\medskip" for tabular in tabulars]
        header_lines.append(
            f"% Outside a float, a page can break between the {len(tabulars)} tabulars."
        )
    if any(r"\anychar" in tabular for tabular in tabulars):
        header_lines += [f"% {_UNICODE_NOTE}", _UNICODE_FALLBACK_MACRO]
    return "\n".join([*header_lines, _FIT_WIDTH_MACRO, *tabulars]) + "\n"


def _paginate_rows(table: Table) -> list[list[TableRow]]:
    """Split the rows into the minimum number of chunks that each fit on a page."""
    prose_headings = [heading for heading, kind in table.column_kinds.items() if kind == "prose"]
    pages: list[list[TableRow]] = [[]]
    page_line_count = 0
    for row in table.rows:
        wrapped_cells = (
            wrap(format_cell(row.get(heading)), _PROSE_CHARACTERS_PER_LINE)
            for heading in prose_headings
        )
        row_line_count = max([1, *map(len, wrapped_cells)])
        if page_line_count and page_line_count + row_line_count > _LINES_PER_PAGE:
            pages.append([])
            page_line_count = 0
        pages[-1].append(row)
        page_line_count += row_line_count
    return pages


def _format_tabular(table: Table, rows: list[TableRow]) -> str:
    def join_cells(cells: Iterable[str]) -> str:
        return " & ".join(cells) + r" \\"

    column_kinds = table.column_kinds
    alignment = "".join(_COLUMN_SPECIFIERS[kind] for kind in column_kinds.values())
    lines = [
        r"\fitline{%",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        join_cells(map(_escape_text, column_kinds)),
        r"\midrule",
        *(
            join_cells(_format_latex_cell(table, row.get(heading)) for heading in column_kinds)
            for row in rows
        ),
        r"\bottomrule",
        r"\end{tabular}}",
    ]
    return "\n".join(lines)


def _format_latex_cell(table: Table, cell: Cell) -> str:
    text = _escape_text(format_cell(cell))
    if isinstance(cell, FormattedEstimate) and (annotations := table.format_annotations(cell)):
        return rf"{text} {{\scriptsize ({_escape_text(', '.join(annotations))})}}"
    return text


def _escape_text(text: str) -> str:
    escaped = "".join(map(_escape_character, _normalise_line(text).strip()))
    # After \\ or a rule, [, * and ( would start an argument. "--" would become an en dash.
    return re.sub(r"^(?=[\[*(])|(?<=-)(?=-)", "{}", escaped)


def _escape_character(character: str) -> str:
    # ASCII and the accented letters of Latin-1 decompose to an ASCII base character.
    is_latin = character <= "ÿ" and unicodedata.normalize("NFD", character)[0].isascii()
    if is_latin or character in _ESCAPE_SEQUENCES or character in _SUPPORTED_CHARACTERS:
        return _ESCAPE_SEQUENCES.get(character, character)
    return rf"\anychar{{{character}}}{{{ord(character):04X}}}"


def _normalise_line(text: str) -> str:
    """Return `text` in NFC, with line breaks and other non-printable characters as spaces."""
    normalised = unicodedata.normalize("NFC", text)
    return "".join(character if character.isprintable() else " " for character in normalised)
