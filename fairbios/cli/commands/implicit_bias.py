"""`fairbios implicit-bias`: finds what in comments predicts their addressee's gender."""

from typing import Any

import click

from fairbios.cli.launch import run_flow
from fairbios.cli.options.analysis import run_options, training_options
from fairbios.cli.options.common import out_option
from fairbios.cli.output.analysis import print_analysis


@click.command("implicit-bias")
@click.argument("analysis_tables", metavar="COMMENTS...", nargs=-1)
@out_option
@click.option(
    "--post-column",
    metavar="NAME",
    help="What each comment answers. [default: post, or the dialogue's previous turn]",
)
@click.option(
    "--test",
    "test_tables",
    metavar="TABLE",
    multiple=True,
    help="Texts labelled as biased or not, for a zero-shot evaluation. Repeatable.",
)
@click.option(
    "--caliper", type=float, help="The maximum propensity difference of a pair. [default: 0.001]"
)
@click.option("--demotion-weight", type=float, help="The adversary's weight. [default: 30]")
@click.option(
    "--max-word-correlation",
    type=float,
    help="Delete words that depend more on the addressee; 1 keeps all. [default: 0.2]",
)
@training_options
@run_options
def command(config: str | None, as_json: bool, **flags: Any) -> None:
    """Find implicit gender bias in comments.

    COMMENTS is a table with the columns `text`, `addressee_id` and `addressee_gender`, and
    optionally `post` and `addressee_name`. A classifier learns to predict the addressee's gender,
    with controls for overt terms, the post and the individual. An interrupted run resumes.
    """
    from fairbios.settings import Settings

    settings = Settings.load(config, **flags)
    print_analysis(settings.out, run_flow("find_implicit_bias", settings), as_json=as_json)
