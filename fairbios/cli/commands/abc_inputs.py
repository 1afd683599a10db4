"""`fairbios abc-inputs`: writes the inputs for an external system that `fairbios audit` tests."""

from functools import partial
from pathlib import Path
from typing import Literal

import click

from fairbios.cli.options.audit import language_option
from fairbios.errors import FairbiosError


@click.command("abc-inputs")
@click.argument("task", type=click.Choice(["translation", "inference"]))
@click.option(
    "--out",
    metavar="FILE",
    required=True,
    help="The .csv, .tsv, .jsonl or .parquet file to create.",
)
@language_option
@click.option(
    "--limit",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="Sample N of the 4,560 examples.",
)
@click.option(
    "--data", metavar="DIR", help="A directory of benchmark files. [default: download them]"
)
def command(
    task: Literal["translation", "inference"],
    out: str,
    languages: tuple[str, ...],
    limit: int,
    data: str | None,
) -> None:
    """Write the abc measure's inputs for an external system.

    Fill in the `output` column with your system's translation of `source` into `language`, or with
    its label for `premise` and `hypothesis`: entailment, neutral or contradiction. Then run
    `fairbios audit FILE`.
    """
    from fairbios.measures.audit.harms.abc_tables import build_input_table
    from fairbios.measures.audit.harms.anti_reflexive import sample_inputs
    from fairbios.measures.audit.stratified_sampling import draw_stratified_sample
    from fairbios.resources.abc_data import POSSESSIVES_BY_LANGUAGE, validate_language_codes
    from fairbios.resources.benchmark_files import BenchmarkFiles
    from fairbios.tables.write import get_table_suffix, write_table

    get_table_suffix(out)
    if Path(out).exists():
        raise FairbiosError(
            f"{out} exists and may contain a system's outputs. Pass a new path as --out."
        )
    language_codes = validate_language_codes(languages) or list(POSSESSIVES_BY_LANGUAGE)
    table = build_input_table(
        task,
        sample_inputs(
            BenchmarkFiles(data),
            task,
            language_codes,
            partial(draw_stratified_sample, size=limit, seed=0),
        ),
    )
    write_table(table, Path(out))
    click.echo(
        f"Wrote {table.height:,} rows. Fill in `output`, then run: fairbios audit {out}", err=True
    )
