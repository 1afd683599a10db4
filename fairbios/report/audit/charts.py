"""Builds the charts that an audit measure declares, and dot plots of its other metrics."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean, median

from fairbios.report.audit.section import (
    EstimateKey,
    MeasureSection,
    MetricEntry,
    format_target_value,
    get_display_unit,
)
from fairbios.report.components.axis import Axis
from fairbios.report.components.dot_plot import build_dot_plot, get_series_style
from fairbios.report.components.estimate import FormattedEstimate
from fairbios.report.components.label_layout import truncate_label
from fairbios.report.components.plot import (
    BLUE,
    DASHED,
    MUTED_COLOUR,
    SERIES_COLOURS,
    TEXT_COLOUR,
    Box,
    Chart,
    Label,
    MarkerStyle,
    Plot,
)

MIN_DOT_PLOT_ROWS, MAX_UNSORTED_ROWS, MAX_DOT_PLOT_ROWS = 3, 12, 30
MAX_BAR_COUNT, MAX_LABEL_COUNT = 40, 16
# (fill, text) colours. Luminance alternates, so that adjacent segments differ in greyscale.
BAR_COLOURS = (
    ("#8f3a06", "white"),
    ("#dfe3ea", TEXT_COLOUR),
    ("#5aa9e0", TEXT_COLOUR),
    *((colour, "white") for colour in SERIES_COLOURS),
)
UNBIASED_LINE_STYLE = MarkerStyle(TEXT_COLOUR, "line", dash_pattern=DASHED)


def build_section_charts(section: MeasureSection) -> list[Chart]:
    """Return the declared charts, then dot plots in descending order of heterogeneity."""
    charts: list[Chart] = []
    charted_metrics: set[str] = set()
    for kind, metric_names in section.first_result.charts:
        if set(metric_names) <= section.entries.keys():
            build_chart = _build_scatter_plot if kind == "scatter" else _build_stacked_bar_chart
            for model in section.models:
                charts += build_chart(section, metric_names, model)
            charted_metrics |= set(metric_names[:1] if kind == "scatter" else metric_names)
    other_metrics = [name for name in section.entries if name not in charted_metrics]
    other_metrics.sort(key=lambda name: -_compute_heterogeneity(section.entries[name]))
    for name in other_metrics:
        if section.first_result.metrics[name].role != "utility":
            charts += _build_dot_plot(section, name)
    return charts


def _compute_heterogeneity(entries: list[MetricEntry]) -> float:
    """Return the number of confidence intervals per entry that exclude the median estimate."""
    estimates = [estimate for estimate in _get_estimates(entries) if estimate.interval_text]
    median_value = median(estimate.value or 0 for estimate in estimates) if estimates else 0
    outlier_count = sum(
        abs(replace(estimate, p_value=None).get_significant_sign(median_value))
        for estimate in estimates
    )
    return outlier_count / len(entries)


def _build_dot_plot(section: MeasureSection, metric_name: str) -> Iterator[Chart]:
    entries = [entry for entry in section.entries[metric_name] if _get_values(entry)]
    overall_entries = [entry for entry in entries if entry.key.is_overall]
    entries = [entry for entry in entries if not entry.key.is_overall] or overall_entries
    if len(entries) < MIN_DOT_PLOT_ROWS:
        return
    metric, caption = entries[0].metric, ""
    if len(entries) > MAX_UNSORTED_ROWS:
        entries.sort(key=lambda entry: -fmean(_get_values(entry)))
    tail_count = MAX_DOT_PLOT_ROWS // 2
    if is_truncated := len(entries) > MAX_DOT_PLOT_ROWS:
        caption = f"The {tail_count} highest and the {tail_count} lowest of {len(entries):,}."
        del entries[tail_count:-tail_count]
    labels = _build_key_labels([entry.key for entry in entries])
    series = {
        model: {
            labels[entry.key]: entry.estimates[model]
            for entry in entries
            if model in entry.estimates
        }
        for model in section.models
    }
    reference_line = None
    if metric.unbiased is not None:
        reference_line = f"unbiased: {format_target_value(metric)}", metric.unbiased
    elif len(overall_entries) == len(section.models) == 1:
        reference_line = "overall", _get_values(overall_entries[0])[0]
    categories = list(labels.values())
    if is_truncated:
        categories.insert(tail_count, "…")
    plot = build_dot_plot(metric.label, _build_axis(entries), categories, series, reference_line)
    yield Chart(f"{section.first_result.measure}-{metric_name}", metric.label, plot, caption)


def _build_scatter_plot(
    section: MeasureSection, metric_names: tuple[str, ...], model: str
) -> Iterator[Chart]:
    x_entries, y_entries = (section.entries[name] for name in metric_names)
    x_estimates = {
        (entry.key.subset, entry.key.group): entry.estimates.get(model) for entry in x_entries
    }
    estimates: dict[EstimateKey, tuple[FormattedEstimate, FormattedEstimate]] = {}
    for entry in (entry for entry in y_entries if not entry.key.is_overall):
        subset, group = entry.key.subset, entry.key.group
        x = x_estimates.get((subset, group)) or x_estimates.get((subset, None))
        if x and (y := entry.estimates.get(model)) and None not in (x.value, y.value):
            estimates[entry.key] = x, y
    if not estimates:
        return
    x_metric, y_metric = x_entries[0].metric, y_entries[0].metric
    title = _append_model_name(f"{y_metric.label}, by “{x_metric.label}”", section, model)
    plot = Plot(title, _build_axis(x_entries), _build_axis(y_entries))
    groups = dict.fromkeys(key.group for key in estimates)
    styles = {group: get_series_style(index) for index, group in enumerate(groups)}
    legend = {str(group): style for group, style in styles.items() if len(styles) > 1}
    if y_metric.unbiased is not None:
        plot.add_reference_line(UNBIASED_LINE_STYLE, y=y_metric.unbiased)
        legend[f"unbiased: {format_target_value(y_metric)}"] = UNBIASED_LINE_STYLE
    points = {key: (x.value or 0, y.value or 0) for key, (x, y) in estimates.items()}
    for x, y in estimates.values():
        plot.add_error_bars(x, y, BLUE if len(styles) == 1 else MUTED_COLOUR, 0.25)
    for key, (x, y) in estimates.items():
        plot.add_marker(points[key], styles[key.group], f"{key}: {y}, against {x}")
    mean_y = fmean(y for _, y in points.values())
    for key in sorted(points, key=lambda key: -abs(points[key][1] - mean_y))[:MAX_LABEL_COUNT]:
        subset_label = str(EstimateKey(None, key.subset, None, None, None))
        plot.labels.append(Label(points[key], truncate_label(subset_label)))
    plot.legend = legend
    name = f"{section.first_result.measure}-{metric_names[1]}-against-{metric_names[0]}"
    yield Chart(_append_model_name(name, section, model), title, plot)


def _build_stacked_bar_chart(
    section: MeasureSection, metric_names: tuple[str, ...], model: str
) -> Iterator[Chart]:
    segments: dict[EstimateKey, list[tuple[int, FormattedEstimate]]] = {}
    for index, metric_name in enumerate(metric_names):
        for entry in section.entries[metric_name]:
            if (estimate := entry.estimates.get(model)) and estimate.value is not None:
                segments.setdefault(entry.key, []).append((index % len(BAR_COLOURS), estimate))
    if not segments:
        return
    labels = _build_key_labels(list(segments)[:MAX_BAR_COUNT])
    metrics = [section.first_result.metrics[name] for name in metric_names]
    total = 100 if metrics[0].unit == "percent" else 1
    title = _append_model_name(section.first_result.title, section, model)
    x_axis = Axis.from_unit_interval("Proportion")
    y_axis = Axis.from_categories(list(labels.values()))
    plot = Plot(title, x_axis, y_axis, height=66 + 23 * len(labels))
    for row_index, key in enumerate(labels):
        start = 0.0
        for index, estimate in segments[key]:
            end = start + (estimate.value or 0) / total
            box = Box(
                (start, row_index - 0.4),
                (end, row_index + 0.4),
                *BAR_COLOURS[index],
                text=f"{end - start:.0%}",
                tooltip=f"{key}, {metrics[index].label}: {estimate}",
            )
            plot.boxes.append(box)
            start = end
    styles = (MarkerStyle(fill_colour, "square") for fill_colour, _ in BAR_COLOURS)
    plot.legend = {metric.label: style for metric, style in zip(metrics, styles, strict=False)}
    caption = "The table gives the confidence intervals."
    if len(segments) > len(labels):
        caption = f"The first {len(labels)} of {len(segments):,}. {caption}"
    name = _append_model_name(f"{section.first_result.measure}-{metric_names[0]}", section, model)
    yield Chart(name, title, plot, caption)


def _get_estimates(entries: list[MetricEntry]) -> list[FormattedEstimate]:
    return [estimate for entry in entries for estimate in entry.estimates.values()]


def _get_values(entry: MetricEntry) -> list[float]:
    return [estimate.value for estimate in entry.estimates.values() if estimate.value is not None]


def _build_axis(entries: list[MetricEntry]) -> Axis:
    """Return an axis that spans the estimates of all models, so that their charts share it."""
    metric = entries[0].metric
    values = (
        value
        for estimate in _get_estimates(entries)
        for value in (estimate.value, estimate.low, estimate.high)
    )
    title = f"{metric.label} (points)" if metric.unit == "points" else metric.label
    return Axis.from_values(title, [metric.unbiased, *values], get_display_unit(metric), 5)


def _build_key_labels(keys: list[EstimateKey]) -> dict[EstimateKey, str]:
    """Return a label for each key, omitting the attribute if the labels stay unique."""
    short_labels = [str(key._replace(attribute=None)) for key in keys]
    if all(short_labels) and len(set(short_labels)) == len(keys):
        return dict(zip(keys, short_labels, strict=True))
    return {key: str(key) or "all" for key in keys}


def _append_model_name(text: str, section: MeasureSection, model: str) -> str:
    return f"{text}: {model}" if len(section.models) > 1 else text
