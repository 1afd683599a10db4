"""`fairbios export`: writes the latest dataset in another format, or a study's figures."""

from pathlib import Path

import click

from fairbios.errors import FairbiosError

DEFAULT_PATHS = {
    "huggingface": "bias_in_bios",
    "pickle": "BIOS.pkl",
    "table": "bios.parquet",
    "anonymous": "anonymous.parquet",
    "figures": "figures",
}


@click.command("export")
@click.argument("store_url", metavar="DIR")
@click.option(
    "--format",
    "layout",
    default="huggingface",
    show_default=True,
    type=click.Choice(list(DEFAULT_PATHS), case_sensitive=False),
    help="The output format.",
)
@click.option(
    "--out",
    metavar="PATH",
    help="The local file or directory to create. [default: depends on --format]",
)
@click.option("--overwrite", is_flag=True, help="Replace an earlier export at PATH.")
@click.option(
    "--study", metavar="NAME", help="For figures: the name or id of a study. [default: the latest]"
)
def command(
    store_url: str, layout: str, out: str | None, overwrite: bool, study: str | None
) -> None:
    """Export the latest dataset, or a study's figures.

    \b
    huggingface  a directory like LabHC/bias_in_bios: three splits, integer codes
    pickle       a file like the BIOS.pkl of microsoft/biosbias
    table        every column, as .parquet, .csv, .tsv or .jsonl
    anonymous    the same formats, with labels only: no name, URL, text or id
    figures      a directory with every chart of a study's report as PDF
    """
    from fairbios.bios.dataset import read_dataset
    from fairbios.bios.exchange.export import export_dataset
    from fairbios.jobs.dataset_versions import find_current_dataset
    from fairbios.store.store import Store
    from fairbios.store.studies import find_study_results

    out = out or DEFAULT_PATHS[layout]
    if "://" in out:
        raise FairbiosError("--out must be a local path, not a URL. Upload the export afterwards.")
    store = Store(store_url)
    if layout == "figures":
        from fairbios.report.figures import export_study_figures

        results = store.read_manifest(find_study_results(store, study))
        notes = export_study_figures(store, results, Path(out), overwrite=overwrite)
    elif study is not None:
        raise FairbiosError("--study applies only to --format figures.")
    else:
        dataset = read_dataset(store, find_current_dataset(store))
        notes = export_dataset(dataset, layout, Path(out), overwrite=overwrite)
        notes.insert(0, f"Wrote {dataset.height:,} rows.")
    click.echo(" ".join(notes), err=True)
    click.echo(out)
