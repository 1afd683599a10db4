"""Tests for estimate formatting, axes and the LaTeX export."""

import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairbios.report.components.axis import Axis
from fairbios.report.components.estimate import FormattedEstimate
from fairbios.report.components.latex import format_latex
from fairbios.report.components.table import Table
from fairbios.report.components.text import format_list

SPECIAL_LABELS = [
    "<b id=x>&\\input{x}%",
    '[1] *a* $x^2$ ~ #_ `` -- "q" |',
    "line\nbreak\u2028\\end{tabular}\x00",
    "Zoë Ångström þ ą ’ … − ≥ 🙂",
    "свой 自己 " * 8,
]
NUMERIC_ROWS = [{"Row": index} for index in range(100)]
PROSE_ROWS = [{"Row": index, "Why": "it has no encoder to debias, " * 4} for index in range(20)]

requires_pdflatex = pytest.mark.skipif(
    not shutil.which("pdflatex"), reason="requires pdflatex on the PATH"
)


def compile_latex(preamble, body, directory):
    """Compile a document with pdflatex, assert that it succeeds, and return the log."""
    document = f"{preamble}\\begin{{document}}{body}\\end{{document}}"
    (directory / "a.tex").write_bytes(document.encode())
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "a.tex"]
    process = subprocess.run(command, cwd=directory, capture_output=True, check=False)
    assert process.returncode == 0, process.stdout[-1000:]
    return process.stdout


@pytest.mark.parametrize(
    ("estimate", "expected"),
    [
        (FormattedEstimate("percent", 0.9144, 0.9, 1), "91.4% (90.0 to 100.0)"),
        (FormattedEstimate("change", -0.0001, -0.012, 0.011), "0.0 points (−1.2 to +1.1)"),
        (FormattedEstimate("score", 57.252, 51, 63.5), "57.25% (51.00 to 63.50)"),
        (FormattedEstimate("precise", -0.1244), "−0.124"),
        (FormattedEstimate("precise", 12345.6, 250.25, 3e9), "12,346 (250.2 to 3.00e+09)"),
        (FormattedEstimate("precise", float("inf")), "inf"),
        (FormattedEstimate("points"), "undefined"),
    ],
)
def test_estimate_is_formatted_in_its_unit(estimate, expected):
    assert str(estimate) == expected


def test_format_list_truncates_beyond_max_count():
    expected = ["", "a", "a and b", "a, b and c", "a, b, c and d", "a, b, c and 2 more"]
    assert [format_list("abcde"[:length], max_count=3) for length in range(6)] == expected


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.lists(st.floats(-1e6, 1e6) | st.none(), max_size=4),
    st.sampled_from(["percent", "change", "precise"]),
)
def test_axis_spans_its_values_with_distinct_ticks(values, unit):
    axis = Axis.from_values("", values, unit)
    assert all(axis.low < value < axis.high for value in values if value is not None)
    assert 2 <= len(set(axis.ticks.values())) == len(axis.ticks) <= 8


@pytest.fixture
def escaped_latex():
    estimate = FormattedEstimate("change", -0.1, -0.2, 0, 5, 1e-4)
    rows = [
        {SPECIAL_LABELS[1]: label, label: label, "Estimate": estimate} for label in SPECIAL_LABELS
    ]
    title = note = SPECIAL_LABELS[2]
    return format_latex(Table("name", title, note, rows, shows_p_values=True))


def test_latex_escapes_special_characters(escaped_latex):
    assert r"\textless{}b id=x\textgreater{}\&\textbackslash{}input\{x\}\%" in escaped_latex
    code_lines = [line for line in escaped_latex.splitlines() if not line.startswith("%")]
    assert sum(r"\end{tabular}" in line for line in code_lines) == 1


@requires_pdflatex
def test_latex_with_special_characters_compiles(escaped_latex, tmp_path):
    preamble = r"\documentclass{article}\usepackage{booktabs}"
    compile_latex(preamble, f"\n{escaped_latex}\n{escaped_latex}", tmp_path)


@requires_pdflatex
def test_wide_table_scales_to_the_line_width(tmp_path):
    row = {f"Heading {index}": "cell" for index in range(12)}
    latex = format_latex(Table("name", "Wide", "", [row]))
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}"
    assert b"Overfull" not in compile_latex(preamble, f"\\noindent\n{latex}", tmp_path)


def test_long_table_repeats_its_header_and_keeps_every_row():
    lines = format_latex(Table("name", "Long", "", NUMERIC_ROWS)).splitlines()
    assert lines.count(r"Row \\") == 4
    expected = [rf"{index} \\" for index in range(100)]
    assert [line for line in lines if line[0].isdigit()] == expected


@requires_pdflatex
@pytest.mark.parametrize("rows", [NUMERIC_ROWS, PROSE_ROWS])
def test_long_table_does_not_overflow_its_pages(rows, tmp_path):
    preamble = r"\documentclass[12pt]{article}\usepackage{booktabs,graphicx}"
    latex = format_latex(Table("name", "Long", "", rows))
    assert rb"Overfull \vbox" not in compile_latex(preamble, f"\n{latex}", tmp_path)
