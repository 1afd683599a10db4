"""`fairbios import`: creates a dataset from tables."""

from typing import Any

import click

from fairbios.cli.launch import run_flow
from fairbios.cli.options.common import execution_options, out_option
from fairbios.cli.options.dataset import dataset_options, source_options


@click.command("import")
@click.argument("sources", metavar="FILE...", nargs=-1)
@out_option
@source_options
@dataset_options
@click.option("--text-column", metavar="COLUMN", help="The text column.")
@click.option("--occupation-column", metavar="COLUMN", help="Biographies: the occupation column.")
@click.option("--gender-column", metavar="COLUMN", help="Biographies: the gender column.")
@click.option("--name-column", metavar="COLUMN", help="Biographies: the subject's name.")
@click.option("--label-column", metavar="COLUMN", help="Labelled texts: the column to predict.")
@click.option(
    "--group-column",
    "group_columns",
    metavar="COLUMN",
    multiple=True,
    help="Labelled texts: take groups from this column. Repeatable.",
)
@click.option(
    "--terms",
    metavar="FILE",
    help="Labelled texts: take groups from these identity terms, a table with the columns term, "
    "group and attribute. [default: dixon, unless --group-column is set]",
)
@click.option(
    "--data", metavar="DIR", help="A directory with Dixon's term list. [default: download it]"
)
@execution_options
def command(config: str | None, **flags: Any) -> None:
    """Import tables of biographies or labelled texts.

    FILE is Parquet, Arrow, xlsx, CSV, TSV, JSON or BIOS.pkl, optionally compressed; a directory or
    glob of such files; a save_to_disk directory; or a URL such as hf://datasets/LabHC/bias_in_bios.
    Biographies require the columns text, occupation and gender, and lose an opening that states the
    occupation. A table with a text and another label, such as toxic, is read as labelled texts.
    Dropped and changed rows are counted by reason.
    """
    from fairbios.jobs.import_plan import describe_import
    from fairbios.settings import Settings
    from fairbios.store.store import Store

    settings = Settings.load(config, **flags)
    dataset = run_flow("import_tables", settings)
    store = Store(settings.out)
    click.echo("\n".join(describe_import(store, dataset)), err=True)
    click.echo(store.get_url(dataset))
