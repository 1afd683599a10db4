"""Charts that compare the models of a study."""

from collections.abc import Iterator

from fairbios.measures.classification.overlapping_groups import ERROR_RATES
from fairbios.report.components.axis import Axis
from fairbios.report.components.dot_plot import (
    build_dot_plot,
    build_interval_axis,
    get_series_style,
)
from fairbios.report.components.label_layout import truncate_label
from fairbios.report.components.plot import (
    MUTED_COLOUR,
    WIDE_PLOT_WIDTH,
    Chart,
    Label,
    LineStyle,
    MarkerStyle,
    Plot,
)
from fairbios.report.study.labelled import CHARTED_GROUPS_NOTE, RATE_LABELS, GroupErrorReport
from fairbios.report.study.results import StudyResults
from fairbios.report.study.trade_off import MAX_ARM_LABEL_LENGTH, MAX_LABEL_DISTANCE, get_point


def build_trade_off_chart(study: StudyResults) -> Chart | None:
    """Plot accuracy against the RMS TPR gap for each model's baseline and recommended arm.

    Returns:
        The chart, or None if fewer than two models have a gap.
    """
    arms_by_model = {
        results.model: list(dict.fromkeys([results.baseline, results.recommended]))
        for results in study.model_results
        if None not in (results.baseline.gap.value, results.recommended.gap.value)
    }
    if len(arms_by_model) < 2:
        return None
    all_arms = [arm for arms in arms_by_model.values() for arm in arms]
    gap_label = all_arms[0].gap_label
    gaps = (value for arm in all_arms for value in (0, arm.gap.value, arm.gap.high))
    accuracies = (bound for arm in all_arms for bound in (arm.accuracy.low, arm.accuracy.high))
    title = f"Accuracy against {gap_label}, by model"
    plot = Plot(
        title,
        Axis.from_values(f"{gap_label} (points): lower is fairer", gaps, "points", 9),
        Axis.from_values("Accuracy", accuracies, "percent"),
        width=WIDE_PLOT_WIDTH,
    )
    for index, (model, arms) in enumerate(arms_by_model.items()):
        style = plot.legend[model] = get_series_style(index)._replace(is_filled=True)
        plot.add_line(map(get_point, arms), LineStyle(style.colour, 2))
        for arm in arms:
            tooltip = f"{arm.name}: accuracy {arm.accuracy}, {gap_label} {arm.gap}"
            plot.add_error_bars(arm.gap, arm.accuracy, style.colour, 0.35)
            plot.add_marker(get_point(arm), style._replace(is_filled=arm is not arms[0]), tooltip)
            text = truncate_label(model if arm is arms[0] else arm.mitigation, MAX_ARM_LABEL_LENGTH)
            plot.labels.append(Label(get_point(arm), text, style.colour, MAX_LABEL_DISTANCE))
    plot.legend["hollow: no mitigation"] = MarkerStyle(MUTED_COLOUR, is_filled=False)
    caption = "Top left is best. Error bars are 95% confidence intervals."
    if len(all_arms) > len(arms_by_model):
        plot.legend["filled: recommended arm"] = MarkerStyle(MUTED_COLOUR)
        caption += " A line joins each model to its recommended arm."
    return Chart("models", "All models", plot, caption)


def build_group_charts(study: StudyResults, reports: list[GroupErrorReport]) -> Iterator[Chart]:
    """Yield the models' accuracy by arm, and for a binary task their error rates by group."""
    for rate in ERROR_RATES:
        if subgroups := reports[0].select_charted_subgroups(rate):
            series = {
                report.model: report.get_rates(report.arms[0], rate, subgroups)
                for report in reports
            }
            title = f"{RATE_LABELS[rate]}: all models"
            axis = build_interval_axis(RATE_LABELS[rate], series, "percent")
            plot = build_dot_plot(title, axis, list(subgroups), series, None)
            yield Chart(f"models-{rate}", title, plot, f"No mitigation. {CHARTED_GROUPS_NOTE}")
    series = {
        report.model: {arm.mitigation: arm.accuracy for arm in report.arms} for report in reports
    }
    arm_names = list(dict.fromkeys(arm.mitigation for arm in study.arms))
    title, axis = "Accuracy: all models", build_interval_axis("Accuracy", series, "percent")
    yield Chart("models", title, build_dot_plot(title, axis, arm_names, series, None))
