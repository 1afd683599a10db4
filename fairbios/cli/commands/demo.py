"""`fairbios demo`: runs the full pipeline on a fictional crawl."""

import click

from fairbios.cli.launch import run_flow
from fairbios.cli.output.build import show_dataset
from fairbios.cli.output.study import show_study

SAMPLE_DIRECTORY = "sample-crawl"
# The default grid would take minutes, and download word vectors for the names.
ARMS = ("scrub", "reweight=1", "auto")
# Many generated texts have no cue but gender, so ignoring it costs more than on real biographies.
ACCURACY_BUDGET = 0.08


@click.command("demo")
@click.option("--out", metavar="DIR", default="fairbios-demo", show_default=True, help="The store.")
def command(out: str) -> None:
    """Run the full pipeline offline on a fictional crawl."""
    from fairbios.crawl.sample import generate_sample_crawl
    from fairbios.settings import Settings
    from fairbios.store.store import Store

    settings = Settings.load(out=out, folds=4, mitigations=ARMS, accuracy_budget=ACCURACY_BUDGET)
    store = Store(out)
    for name, data in generate_sample_crawl().items():
        store.write_if_changed(f"{SAMPLE_DIRECTORY}/{name}", data)
    report = run_flow(
        "run",
        settings.model_copy(update={"sources": (store.get_url(SAMPLE_DIRECTORY),)}),
        use_engine=True,
    )
    show_dataset(out, report)
    show_study(out, report)
