"""`fairbios predict`: classifies new texts with a trained arm."""

import sys
from pathlib import Path

import click


@click.command("predict")
@click.argument("store", metavar="DIR")
@click.argument("file", required=False)
@click.option(
    "--text", "texts", multiple=True, help="A text to classify instead of FILE. Repeatable."
)
@click.option("--study", metavar="NAME", help="The name or id of a study. [default: the latest]")
@click.option("--model", help="A model of the study. [default: the first]")
@click.option("--mitigation", help="An arm of the model. [default: the recommended arm, or none]")
@click.option("--device", default="auto", help="A torch device, such as cpu or cuda:1.")
@click.option("--out", type=Path, help="Write a .csv, .tsv, .jsonl or .parquet file.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of CSV.")
def command(
    store: str,
    file: str | None,
    texts: tuple[str, ...],
    study: str | None,
    model: str | None,
    mitigation: str | None,
    device: str,
    out: Path | None,
    as_json: bool,
) -> None:
    """Classify new texts with a trained arm of a study.

    The arm's scrubbing, projections and post-processing are applied. DIR is a store, or the
    directory of a saved arm. FILE is a .txt file with one text per line, or a CSV, TSV, Parquet or
    JSON Lines file with a `text` column and optional `name` and `group` columns.
    """
    if bool(file) == bool(texts):
        raise click.UsageError("Pass either FILE or --text.")
    if out and as_json:
        raise click.UsageError("Pass either --out or --json. --out NAME.jsonl writes JSON Lines.")
    if out and file and out.resolve() == Path(file).resolve():
        raise click.UsageError("--out would overwrite FILE.")
    import polars as pl

    from fairbios.jobs.saved_arms import load_arm
    from fairbios.mitigations.text_file import read_texts
    from fairbios.tables.write import get_table_suffix, write_csv, write_table

    if out:
        get_table_suffix(out.name)
        out.parent.mkdir(parents=True, exist_ok=True)
    table = read_texts(file) if file else pl.DataFrame({"text": list(texts)})
    trained_arm = load_arm(store, model, mitigation, study=study, device=device)
    click.echo(f"Predicting with {trained_arm.model.name}, arm {trained_arm.arm.name}.", err=True)
    table = table.with_columns(trained_arm.predict(table))
    if out:
        write_table(table, out)
    elif as_json:
        click.echo(table.write_json())
    else:
        write_csv(table, sys.stdout.buffer)
