"""Charts and tables of the accuracy-fairness trade-off, across arms and within each sweep."""

from collections.abc import Iterator
from itertools import pairwise
from statistics import median_high

from fairbios.report.components.axis import Axis
from fairbios.report.components.estimate import FormattedEstimate
from fairbios.report.components.label_layout import truncate_label
from fairbios.report.components.plot import (
    BLUE,
    DASHED,
    DOTTED,
    FAINT_COLOUR,
    GREEN,
    MUTED_COLOUR,
    ORANGE,
    TEXT_COLOUR,
    WIDE_PLOT_WIDTH,
    Area,
    Chart,
    Label,
    LineStyle,
    MarkerStyle,
    Plot,
    Point,
)
from fairbios.report.components.table import Table, TableRow
from fairbios.report.study.flags import get_flag_kinds, get_flag_labels
from fairbios.report.study.post_processing import describe_group_use
from fairbios.report.study.recommendation import (
    format_selection,
    get_baseline_changes,
    is_over_budget,
    rank_against_recommended,
)
from fairbios.report.study.results import ArmResults, ModelResults

# An accuracy this far below the others is excluded from the axis, which it would compress.
OUTLIER_ACCURACY_MARGIN = 0.04
MAX_ARM_LABEL_LENGTH = 36
MAX_LABEL_DISTANCE = 1000
BUDGET_LINE_STYLE = MarkerStyle(ORANGE, "line", dash_pattern=DASHED)
PARETO_FRONT_STYLE = MarkerStyle(GREEN, "line")
NOISE_FLOOR_STYLE = MarkerStyle(MUTED_COLOUR, "line", dash_pattern=DOTTED)
SweepEstimates = dict[str, tuple[FormattedEstimate, FormattedEstimate]]
"""The RMS TPR gap and the accuracy change on the validation set, by candidate."""


def build_trade_off_chart(model_results: ModelResults) -> Chart | None:
    """Plot accuracy against the RMS TPR gap. Return None if fewer than two arms have a gap."""
    baseline, recommended = model_results.baseline, model_results.recommended
    arms = [arm for arm in model_results.arms if arm.gap.value is not None]
    if len(arms) < 2:
        return None
    budget = model_results.accuracy_budget
    min_accuracy = None if budget is None else _get_accuracy(baseline) - budget
    y_axis = _build_accuracy_axis(model_results, arms, min_accuracy)
    # Wide confidence intervals can extend the axis far enough to include an outlier.
    in_range_arms = [arm for arm in arms if _get_accuracy(arm) >= y_axis.low]
    gap_bounds = [0, *(arm.gap.high for arm in in_range_arms)]
    x_title = f"{baseline.gap_label} (points): lower is fairer"
    x_axis = Axis.from_values(x_title, gap_bounds, "points", 9)
    title = f"Accuracy against {baseline.gap_label}: {model_results.model}"
    plot = Plot(title, x_axis, y_axis, width=WIDE_PLOT_WIDTH, height=300 + 10 * min(len(arms), 24))

    line_styles = {"Pareto front": PARETO_FRONT_STYLE, "noise floor": NOISE_FLOOR_STYLE}
    plot.add_reference_line(NOISE_FLOOR_STYLE, x=baseline.noise_floor.value)
    if min_accuracy is not None:
        left, right, bottom, top = x_axis.low, x_axis.high, y_axis.low, min_accuracy
        plot.areas.append(
            Area([(left, bottom), (left, top), (right, top), (right, bottom)], FAINT_COLOUR)
        )
        plot.add_reference_line(BUDGET_LINE_STYLE, y=min_accuracy)
        line_styles["accuracy budget"] = BUDGET_LINE_STYLE
    pareto_points = sorted(get_point(arm) for arm in arms if arm.record.get("pareto"))
    step_vertices = [
        vertex for start, end in pairwise(pareto_points) for vertex in ((end[0], start[1]), end)
    ]
    plot.add_line([*pareto_points[:1], *step_vertices], LineStyle(PARETO_FRONT_STYLE.colour, 1.5))

    legend_entries = {
        arm: _get_legend_entry(arm, model_results, arm in in_range_arms) for arm in arms
    }
    styles = {arm: style for arm, (_, style) in legend_entries.items()}
    for arm in in_range_arms:
        plot.add_error_bars(arm.gap, arm.accuracy, styles[arm].colour, 0.35)
    for arm in sorted(arms, key=lambda arm: arm is recommended):
        style = styles[arm]._replace(is_filled=not describe_group_use(arm).is_group_aware)
        tooltip = f"{arm.mitigation}: accuracy {arm.accuracy}, {arm.gap_label} {arm.gap}"
        plot.add_marker(get_point(arm), style, tooltip)
    # Placement is greedy, so label the crowded low-gap region first.
    for arm in sorted(arms, key=lambda arm: (arm is not recommended, arm.gap.value)):
        label = truncate_label(arm.mitigation, MAX_ARM_LABEL_LENGTH)
        if arm not in in_range_arms:
            label += f" ({arm.accuracy.value_text}, gap {arm.gap.value_text})"
        plot.labels.append(Label(get_point(arm), label, styles[arm].colour, MAX_LABEL_DISTANCE))
    legend = dict(legend_entries.values())
    if any(describe_group_use(arm).is_group_aware for arm in arms):
        legend["hollow: group-aware"] = MarkerStyle(BLUE, is_filled=False)
    plot.legend = legend | line_styles
    caption = "Top left is best. Error bars are 95% confidence intervals."
    return Chart(f"trade-off-{model_results.model}", model_results.model, plot, caption)


def build_trade_off_table(model_results: ModelResults) -> Table:
    """Return each arm's accuracy and RMS TPR gap, with their changes from the baseline."""
    baseline, recommended = model_results.baseline, model_results.recommended

    def build_row(arm: ArmResults) -> TableRow:
        gap_change, accuracy_change = (None, None) if arm is baseline else get_baseline_changes(arm)
        return {
            "Arm": arm.mitigation,
            "Accuracy": arm.accuracy,
            f"RMS gap{arm.main_gap_suffix}": arm.gap,
            "Accuracy, change": accuracy_change and accuracy_change.mark_significance(0),
            f"Gap{arm.main_gap_suffix}, change": gap_change and gap_change.mark_significance(0),
            "Notes": "; ".join(_get_arm_notes(arm, model_results)),
        }

    def get_sort_key(arm: ArmResults) -> tuple[bool, bool, float]:
        return arm is not baseline, arm is not recommended, arm.gap.value or 0

    note = (
        f"The gap is the {baseline.gap_label}. Gaps and changes are in percentage points. Changes "
        "are from “none”, on the same biographies, and * marks a significant one. An arm is on the "
        "Pareto front if no other arm has both a higher accuracy and a smaller gap."
    )
    rows = [build_row(arm) for arm in sorted(model_results.arms, key=get_sort_key)]
    model = model_results.model
    return Table(f"arms-{model}", f"Accuracy and {baseline.gap_label} by arm: {model}", note, rows)


def build_sweep_chart(arm: ArmResults, model_results: ModelResults) -> Chart | None:
    """Plot the arm's candidates on the validation set. Return None if it has no sweep."""
    if not (sweep := _get_sweep_estimates(arm)):
        return None
    budget = model_results.accuracy_budget
    x_axis, y_axis = _build_sweep_axes(sweep, model_results)
    plot = Plot(f"Sweep on the validation set: {arm.name}", x_axis, y_axis, height=290)
    legend = {
        "candidate": MarkerStyle(BLUE, is_filled=False),
        "selected by a fit": MarkerStyle(BLUE),
    }
    if budget is not None:
        plot.add_reference_line(BUDGET_LINE_STYLE, y=-budget)
        legend["budget"] = BUDGET_LINE_STYLE
    points = {name: (gap.value or 0, change.value or 0) for name, (gap, change) in sweep.items()}
    selected_names = [name for name in arm.record.get("chosen", {}) if name in points]
    # The strengths of one method are ordered, so a line joins them. Combinations are not.
    is_ordered = all(name.startswith(f"{arm.mitigation}=") for name in sweep)
    if is_ordered:
        plot.add_line(points.values(), LineStyle(BLUE, 1))
    for name, (gap, change) in sweep.items():
        opacity = 0.3 if is_ordered or name in selected_names else 0.1
        plot.add_error_bars(gap, change, BLUE, opacity)
    for name, (gap, change) in sweep.items():
        tooltip = f"{name}: validation gap {gap}, validation accuracy {change}"
        plot.add_marker(points[name], MarkerStyle(BLUE, is_filled=name in selected_names), tooltip)
    for name in points if is_ordered else selected_names:
        label = truncate_label(name.removeprefix(f"{arm.mitigation}="), MAX_ARM_LABEL_LENGTH)
        plot.labels.append(Label(points[name], label, max_distance=MAX_LABEL_DISTANCE))
    plot.legend = legend
    caption = f"It used {format_selection(arm)}." if selected_names else ""
    return Chart(f"sweep-{arm.name}", arm.mitigation, plot, caption)


def build_sweep_table(model_results: ModelResults) -> Table:
    """Return the validation results of every candidate of a model's arms."""
    rows: list[TableRow] = [
        {
            "Arm": arm.mitigation,
            "Candidate": name,
            "Validation gap": gap,
            "Validation accuracy, change": change,
            "Validation flip rate": arm.get_estimate("sweep_flip_rate", "percent", subset=name),
            "Fits that chose it": arm.record.get("chosen", {}).get(name, 0),
        }
        for arm in model_results.arms
        for name, (gap, change) in _get_sweep_estimates(arm).items()
    ]
    note = (
        "In percentage points, averaged over folds and seeds. The validation gap is the root mean "
        "square of the TPR gaps on the validation set, without the occupations that have small "
        "samples there if at least two others remain."
    )
    model = model_results.model
    return Table(f"sweeps-{model}", f"All candidates: {model}", note, rows)


def _build_accuracy_axis(
    model_results: ModelResults, arms: list[ArmResults], min_accuracy: float | None
) -> Axis:
    """Return an axis that spans the non-outliers, with extra space below for any outliers."""
    threshold = _compute_outlier_threshold(
        list(map(_get_accuracy, arms)), min_accuracy, _get_accuracy(model_results.recommended)
    )
    threshold = min(threshold, _get_accuracy(model_results.baseline))
    inliers = [arm for arm in arms if _get_accuracy(arm) >= threshold]
    bounds = (bound for arm in inliers for bound in (arm.accuracy.low, arm.accuracy.high))
    axis = Axis.from_values("Accuracy", [min_accuracy, *bounds], "percent")
    if len(inliers) < len(arms):
        return axis._replace(low=axis.low - 0.1 * (axis.high - axis.low))
    return axis


def _build_sweep_axes(sweep: SweepEstimates, model_results: ModelResults) -> tuple[Axis, Axis]:
    """Return the axes that a model's sweeps share, extended to any outliers in `sweep` itself."""
    candidates = [
        estimates for arm in model_results.arms for estimates in _get_sweep_estimates(arm).values()
    ]
    min_change = model_results.accuracy_budget and -model_results.accuracy_budget
    threshold = _compute_outlier_threshold(
        [change.value or 0 for _, change in candidates], 0, min_change
    )
    changes = [change.value for _, change in candidates if (change.value or 0) >= threshold]
    changes += [0, min_change, *(change.value for _, change in sweep.values())]
    gaps = [0, *(gap.value for gap, _ in candidates)]
    return (
        Axis.from_values("Validation gap (points)", gaps, "points"),
        Axis.from_values("Validation accuracy change (points)", changes, "change", 5),
    )


def _compute_outlier_threshold(accuracies: list[float], *required_values: float | None) -> float:
    """Return the lowest accuracy to show: a margin below the median and all `required_values`."""
    defined_values = (value for value in required_values if value is not None)
    return min(median_high(accuracies), *defined_values) - OUTLIER_ACCURACY_MARGIN


def _get_accuracy(arm: ArmResults) -> float:
    return arm.accuracy.value or 0


def get_point(arm: ArmResults) -> Point:
    """Return the arm's RMS TPR gap and accuracy."""
    return arm.gap.value or 0, _get_accuracy(arm)


def _get_legend_entry(
    arm: ArmResults, model_results: ModelResults, is_in_range: bool
) -> tuple[str, MarkerStyle]:
    if arm is model_results.recommended:
        return "recommended", MarkerStyle(GREEN, "star")
    if arm is model_results.baseline:
        return "no mitigation", MarkerStyle(TEXT_COLOUR, "square")
    if not is_in_range:
        return "below the axis range", MarkerStyle(ORANGE, "triangle_down")
    if set(get_flag_kinds(arm)) - {"hidden"}:
        return "flagged", MarkerStyle(ORANGE, "diamond")
    return "other arms", MarkerStyle(BLUE)


def _get_arm_notes(arm: ArmResults, model_results: ModelResults) -> Iterator[str]:
    group_use_label = describe_group_use(arm).label
    notes = {
        "recommended": arm is model_results.recommended,
        "statistically tied with the recommended arm": rank_against_recommended(arm) == "tied",
        "Pareto front": arm.record.get("pareto"),
        "over budget": is_over_budget(arm, model_results),
        group_use_label: group_use_label,
    }
    yield from (note for note, applies in notes.items() if applies)
    yield from get_flag_labels(arm)


def _get_sweep_estimates(arm: ArmResults) -> SweepEstimates:
    return {
        row["subset"]: (
            FormattedEstimate.from_row(row, "points"),
            arm.get_estimate("sweep_accuracy_change", "change", subset=row["subset"]),
        )
        for row in arm.get_rows("sweep_gap_rms")
        if row["value"] is not None
    }
