"""Dot plots: one row per category, with a marker and an error bar for each series."""

from collections.abc import Mapping

from fairbios.report.components.axis import Axis
from fairbios.report.components.estimate import FormattedEstimate, Unit
from fairbios.report.components.plot import (
    DASHED,
    MARKER_SHAPES,
    SERIES_COLOURS,
    TEXT_COLOUR,
    MarkerStyle,
    Plot,
)

SeriesEstimates = Mapping[str, Mapping[str, FormattedEstimate]]
"""Estimates by series label, then by category."""


def get_series_style(series_index: int) -> MarkerStyle:
    """Return the marker style of a series. The first 36 styles are distinct."""
    cycle, colour_index = divmod(series_index, len(SERIES_COLOURS))
    shape = MARKER_SHAPES[(colour_index + cycle) % len(MARKER_SHAPES)]
    return MarkerStyle(SERIES_COLOURS[colour_index], shape, is_filled=cycle % 2 == 0)


def build_interval_axis(title: str, series: SeriesEstimates, unit: Unit) -> Axis:
    """Return an axis that spans the confidence intervals in `series`."""
    estimates = (estimate for by_category in series.values() for estimate in by_category.values())
    bounds = (bound for estimate in estimates for bound in (estimate.low, estimate.high))
    return Axis.from_values(title, bounds, unit)


def build_dot_plot(
    title: str,
    x_axis: Axis,
    categories: list[str],
    series: SeriesEstimates,
    reference_line: tuple[str, float] | None,
) -> Plot:
    """Return a dot plot.

    Args:
        title: The accessible name of the plot.
        x_axis: The axis of the estimates.
        categories: The row labels, from top to bottom.
        series: The estimates. Missing and undefined ones are omitted.
        reference_line: The legend label and x value of a dashed vertical line, if any.
    """
    height = 66 + len(categories) * max(19, 8 + 8 * len(series))
    plot = Plot(title, x_axis, Axis.from_categories(categories), height=height)
    styles = {label: get_series_style(index) for index, label in enumerate(series)}
    legend = dict(styles) if len(series) > 1 else {}
    if reference_line:
        reference_label, reference_x = reference_line
        legend[reference_label] = MarkerStyle(TEXT_COLOUR, "line", dash_pattern=DASHED)
        plot.add_reference_line(legend[reference_label], x=reference_x)
    for series_index, (label, estimates) in enumerate(series.items()):
        y_offset = (series_index - (len(series) - 1) / 2) / (len(series) + 1)
        for row_index, category in enumerate(categories):
            if (estimate := estimates.get(category)) and estimate.value is not None:
                y, tooltip = row_index + y_offset, f"{category}, {label}: {estimate}"
                plot.add_error_bars(estimate, y, styles[label].colour)
                plot.add_marker((estimate.value, y), styles[label], tooltip)
    plot.legend = legend
    return plot
