"""Builds the charts of a single arm."""

from fairbios.measures.rows import ResultRow
from fairbios.report.components.axis import Axis
from fairbios.report.components.estimate import NOT_SIGNIFICANT_VERDICT, FormattedEstimate
from fairbios.report.components.label_layout import truncate_label
from fairbios.report.components.plot import (
    BLUE,
    DASHED,
    FAINT_COLOUR,
    MUTED_COLOUR,
    ORANGE,
    SERIES_COLOURS,
    TEXT_COLOUR,
    Area,
    Chart,
    Label,
    LineStyle,
    MarkerStyle,
    Plot,
)
from fairbios.report.components.text import format_label
from fairbios.report.study.results import ArmResults, has_large_cells

MAX_DISPLAYED_WORDS = 16
# Further classes are labelled only if their gap is significant.
MAX_LABELLED_CLASSES = 10
CENTRE_LINE_STYLE = MarkerStyle(MUTED_COLOUR, "line")
# Keyed by `get_significant_sign()`: -1 is towards men, and 1 towards women.
STYLES_BY_SIGN = {
    -1: MarkerStyle(BLUE, "triangle_down"),
    0: MarkerStyle(MUTED_COLOUR),
    1: MarkerStyle(ORANGE, "triangle"),
}
_GAP_LEGEND = {
    "favours men": STYLES_BY_SIGN[-1],
    NOT_SIGNIFICANT_VERDICT: STYLES_BY_SIGN[0],
    "favours women": STYLES_BY_SIGN[1],
}


def build_gap_axis(arms: list[ArmResults]) -> Axis:
    """Return a symmetric TPR gap axis for `arms`. Error bars of small samples may be clipped."""
    gap_rows = [row for arm in arms for row in _get_defined_gap_rows(arm)]
    unclipped_rows = [row for row in gap_rows if has_large_cells(row)] or gap_rows
    values = [
        *(row["value"] for row in gap_rows),
        *(row[bound] for row in unclipped_rows for bound in ("low", "high")),
    ]
    limit = max([0.02, *map(abs, values)])
    return Axis.from_values("TPR gap, women minus men (points)", [-limit, limit], "change", 9)


def build_gap_chart(arm: ArmResults, gap_axis: Axis) -> Chart | None:
    """Plot each class's TPR gap against its proportion of women. Return None if there are none."""
    if not (gap_rows := _get_defined_gap_rows(arm)):
        return None
    x_axis = Axis.from_unit_interval("Proportion of women in the occupation")
    plot = Plot(f"TPR gap against proportion of women: {arm.name}", x_axis, gap_axis)
    plot.add_reference_line(CENTRE_LINE_STYLE, y=0)
    # In ascending order of importance: the last class is drawn on top and labelled first.
    gap_rows.sort(key=lambda row: (has_large_cells(row), abs(row["value"])))
    markers = [
        (
            row,
            FormattedEstimate.from_row(row, "change"),
            (arm.get_rows("share", subset=row["subset"])[0]["value"], row["value"]),
        )
        for row in gap_rows
    ]
    for row, gap, point in markers:
        plot.add_error_bars(point[0], gap, _get_gap_style(row).colour, 0.6)
    for row, gap, point in markers:
        tooltip = f"{format_label(row['subset'])}: {gap}, {row['n']:,} biographies"
        plot.add_marker(point, _get_gap_style(row), tooltip)
    for rank, (row, gap, point) in enumerate(reversed(markers)):
        if rank < MAX_LABELLED_CLASSES or gap.get_significant_sign():
            colour = TEXT_COLOUR if has_large_cells(row) else MUTED_COLOUR
            plot.labels.append(Label(point, truncate_label(format_label(row["subset"])), colour))
    plot.legend = _GAP_LEGEND
    return Chart(f"gaps-{arm.name}", arm.name, plot, f"{arm.gap_label}: {arm.gap}")


def select_imbalanced_classes(arm: ArmResults) -> list[str]:
    """Return the projected classes with the lowest and highest proportions of the first group."""
    initial_rows = sorted(arm.get_rows("compounded_share", round=0), key=lambda row: row["value"])
    # Without a significant majority, a class's confidence band would cover the whole chart.
    rows = [
        row
        for row in initial_rows
        if FormattedEstimate.from_row(row, "percent").get_significant_sign(0.5)
    ] or initial_rows
    tail_count = len(SERIES_COLOURS) // 2
    return list(dict.fromkeys(row["subset"] for row in [*rows[:tail_count], *rows[-tail_count:]]))


def build_compounding_chart(arm: ArmResults) -> Chart | None:
    """Plot the projected proportion of women by round. Return None if there is no projection."""
    if not (classes := select_imbalanced_classes(arm)):
        return None
    last_round = max(row["round"] for row in arm.get_rows("compounded_share"))
    x_axis = Axis("Round", 0, last_round, {i: str(i) for i in range(0, last_round + 1, 2)})
    y_axis = Axis.from_unit_interval("Proportion of women")
    title = f"Compounding imbalance: {arm.name}"
    plot = Plot(title, x_axis, y_axis, height=330)
    for label, colour in zip(classes, SERIES_COLOURS, strict=False):
        rows = arm.get_rows("compounded_share", subset=label)
        lower_points, points, upper_points = (
            [(row["round"], row[column]) for row in rows if row["value"] is not None]
            for column in ("low", "value", "high")
        )
        if len(points) > 1:
            plot.areas.append(Area([*lower_points, *reversed(upper_points)], colour))
            plot.add_line(points, LineStyle(colour, 2))
            plot.line_end_labels.append(Label(points[-1], format_label(label), colour))
    if not plot.line_end_labels:
        return None
    caption = ""
    if not arm.has_significant_gap():
        caption = "This arm’s TPR gaps are not significant, so neither is any drift here."
    return Chart(f"compounding-{arm.name}", arm.name, plot, caption)


def build_proxy_word_chart(arm: ArmResults) -> Chart | None:
    """Plot the proportion of women for each top proxy word. Return None if there are none."""
    attention_rows = arm.get_rows("proxy_attention")
    rows = [row for row in arm.get_rows("proxy_weight") + attention_rows if row["n"]]
    rows = sorted(rows, key=lambda row: -abs(row["weight"]))[:MAX_DISPLAYED_WORDS]
    if not rows:
        return None
    min_weight = abs(rows[0]["weight"]) / 10
    rows = sorted(
        (row for row in rows if abs(row["weight"]) >= min_weight), key=lambda row: -row["weight"]
    )
    x_axis = Axis.from_unit_interval("Women among held-out biographies with the word")
    y_axis = Axis.from_categories([row["subset"] for row in rows])
    title = f"Proxy words: {arm.name}"
    plot = Plot(title, x_axis, y_axis, height=70 + 20 * len(rows))
    plot.add_reference_line(CENTRE_LINE_STYLE, x=0.5)
    caption = "Ranked by attention." if attention_rows else "Ranked by weight."
    if 0 < (positive_count := sum(row["weight"] > 0 for row in rows)) < len(rows):
        separator_style = CENTRE_LINE_STYLE._replace(dash_pattern=DASHED)
        plot.add_reference_line(separator_style, y=positive_count - 0.5)
        caption = "Words above the dashed line have weights that indicate women."
    for row_index, row in enumerate(rows):
        proportion = FormattedEstimate.from_row(row, "percent")
        style = MarkerStyle(STYLES_BY_SIGN[proportion.get_significant_sign(0.5)].colour)
        tooltip = f"{row['subset']}: {proportion} of {proportion.n:,} biographies"
        plot.add_error_bars(proportion, row_index, style.colour)
        plot.add_marker((row["value"], row_index), style, tooltip)
    return Chart(f"proxy-words-{arm.name}", arm.name, plot, caption)


def _get_defined_gap_rows(arm: ArmResults) -> list[ResultRow]:
    return [row for row in arm.get_rows("tpr_gap") if row["value"] is not None]


def _get_gap_style(gap_row: ResultRow) -> MarkerStyle:
    """Return the style for the gap's sign, hollow if the class has a small sample."""
    sign = FormattedEstimate.from_row(gap_row, "change").get_significant_sign()
    style = STYLES_BY_SIGN[sign]
    if has_large_cells(gap_row):
        return style
    return MarkerStyle(style.colour if sign else FAINT_COLOUR, style.shape, is_filled=False)
