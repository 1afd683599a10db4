"""`fairbios score`: measures the gaps in a file of predictions, scores or ranks."""

from pathlib import Path

import click

from fairbios.cli.fail_if import enforce_conditions, fail_if_option
from fairbios.measures.conditions import Condition

REPORT_SUFFIXES = (".html", ".htm")


@click.command("score")
@click.argument("file")
@click.option("--label-column", metavar="NAME", help="The true classes. [default: label, if any]")
@click.option("--no-labels", is_flag=True, help="Ignore the file's label column.")
@click.option(
    "--prediction-column",
    metavar="NAME",
    help="The predicted classes, or the scores. [default: prediction or score]",
)
@click.option(
    "--group-column",
    "group_columns",
    metavar="NAME",
    multiple=True,
    help="The groups to compare. Repeat it to add intersections. [default: group, gender or sex]",
)
@click.option("--threshold", type=float, help="Select the rows with at least this score.")
@click.option(
    "--top-k",
    type=click.IntRange(min=1),
    metavar="K",
    help="Select the first K rows of each ranking, and measure exposure. [default: 10, for ranks]",
)
@click.option(
    "--rank-column", metavar="NAME", help="The positions, lowest first. [default: rank, if any]"
)
@click.option(
    "--query-column", metavar="NAME", help="The ranking of each row. [default: query, if any]"
)
@click.option(
    "--counterfactual-column",
    metavar="NAME",
    help="The output for each row's counterfactual, such as the text with the gender swapped. "
    "[default: counterfactual_prediction, counterfactual_score or counterfactual_rank, if any]",
)
@click.option(
    "--probability-column",
    metavar="NAME",
    help="The probabilities to calibrate. [default: the scores, if they are from 0 to 1]",
)
@click.option(
    "--positive-label",
    metavar="CLASS",
    help="The class that means selected. [default: 1, true or yes]",
)
@click.option(
    "--allow-unknown",
    is_flag=True,
    help="Count every prediction that matches no label as incorrect, without an error.",
)
@click.option("--json", "as_json", is_flag=True, help="Print every result row as JSON.")
@click.option(
    "--report",
    "report_path",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write a self-contained report to this .html file.",
)
@fail_if_option
def command(
    file: str,
    no_labels: bool,
    group_columns: tuple[str, ...],
    threshold: float | None,
    top_k: int | None,
    positive_label: str | None,
    allow_unknown: bool,
    as_json: bool,
    report_path: Path | None,
    conditions: list[Condition],
    **column_flags: str | None,
) -> None:
    """Measure group gaps in a file of predictions.

    FILE is a table with a group column, and predicted classes, scores or ranks. The result has each
    group's selection rate and impact ratio; with labels, accuracy, TPR gaps, equalised odds and
    calibration; for rankings, top-k share and exposure; and with counterfactuals, flip rates.
    """
    headings = {
        flag.removesuffix("_column"): heading
        for flag, heading in column_flags.items()
        if heading is not None
    }
    if no_labels and "label" in headings:
        raise click.UsageError("Pass either --label-column or --no-labels.")
    if threshold is not None and (top_k or "rank" in headings):
        raise click.UsageError("--threshold cannot be combined with --top-k or --rank-column.")
    if report_path and report_path.suffix.lower() not in REPORT_SUFFIXES:
        raise click.UsageError(f"--report writes HTML, so {report_path} must end in .html.")
    from fairbios.measures.classification.prediction_file import read_predictions
    from fairbios.measures.score import score
    from fairbios.report.score_summary import describe_inputs, summarise_scores

    columns = read_predictions(
        file,
        headings,
        group_columns,
        has_threshold=threshold is not None,
        has_top_k=top_k is not None,
        use_labels=not no_labels,
    )
    rows = score(
        **columns._asdict(),
        threshold=threshold,
        top_k=top_k,
        positive_label=positive_label,
        allow_unknown=allow_unknown,
    )
    input_description = describe_inputs(columns, threshold, top_k)
    click.echo(input_description, err=True)
    click.echo(rows.write_json() if as_json else f"\n{summarise_scores(rows)}")
    if report_path:
        from fairbios.report.score_page import render_score_page

        page = render_score_page(rows, file, input_description, conditions)
        report_path.parent.mkdir(parents=True, exist_ok=True)
        report_path.write_bytes(page.html.encode())
        click.echo(f"Report: {report_path}", err=True)
    enforce_conditions(conditions, rows)
