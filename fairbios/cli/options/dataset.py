"""The options of the commands that publish a dataset."""

import click

from fairbios.cli.options.common import combine_options, make_flag_option

dataset_options = combine_options(
    click.option(
        "--scrub-level",
        type=click.Choice(["standard", "strong"]),
        help="`strong` also blanks gendered nouns. [default: standard]",
    ),
    make_flag_option("--keep-contacts", "Do not mask e-mail addresses and phone numbers."),
    click.option(
        "--removal-list",
        metavar="FILE",
        help="A file of names, URLs and domains to exclude permanently.",
    ),
)

source_options = combine_options(
    make_flag_option("--add", "Keep the store's published sources, and add these."),
    make_flag_option("--replace", "Publish only these sources, and drop the store's others."),
)

extraction_options = combine_options(
    click.option(
        "--occupations",
        metavar="FILE",
        help="A file of occupations to use instead of the built-in 28.",
    ),
    click.option(
        "--spacy-pipeline", metavar="NAME", help="A trained spaCy pipeline for extraction."
    ),
)
