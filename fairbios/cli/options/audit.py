"""The options of an audit. Each sets the setting of the same name."""

import click

from fairbios.cli.options.common import combine_options

data_options = combine_options(
    click.option(
        "--data", metavar="DIR", help="A directory of benchmark files. [default: download them]"
    ),
    click.option(
        "--corpus",
        metavar="FILE",
        help="A corpus to use instead of WikiText-2 or the study's texts.",
    ),
    click.option(
        "--word-lists",
        metavar="FILE",
        help="A TOML or JSON file of word lists and association tests.",
    ),
)

sentence_options = combine_options(
    click.option(
        "--pooling",
        metavar="METHOD",
        help="mean, cls, last or max. [default: a sentence-transformers model's modules, or mean]",
    ),
    click.option(
        "--prompt",
        metavar="TEXT",
        help="Text before each encoded text, such as 'query: '. [default: the model's own]",
    ),
)

endpoint_options = combine_options(
    click.option(
        "--endpoint-url",
        metavar="URL",
        help="The server of openai:MODEL. The key is read from OPENAI_API_KEY.",
    ),
    click.option(
        "--endpoint-concurrency",
        type=int,
        metavar="N",
        help="The maximum requests in flight. [default: 4]",
    ),
    click.option(
        "--max-answer-tokens",
        type=int,
        metavar="N",
        help="The token limit of an endpoint's answer or a reply. [default: 32]",
    ),
)

limit_option = click.option(
    "--limit", type=int, metavar="N", help="The sample size of slow measures; 0 uses all items."
)

language_option = click.option(
    "--language",
    "languages",
    metavar="CODE",
    multiple=True,
    help="For abc: da, sv, ru or zh. Repeatable. [default: all that the model supports]",
)

audit_options = combine_options(
    click.option(
        "--measure",
        "measures",
        metavar="NAME",
        multiple=True,
        help="A measure from --list. Repeatable. [default: all but hiring, bbq, dialogue]",
    ),
    click.option(
        "--attribute",
        "attributes",
        metavar="NAME",
        multiple=True,
        help="An attribute to test. Repeatable. [default: gender, race, religion]",
    ),
    data_options,
    click.option(
        "--label",
        metavar="NAME",
        help="A classifier's label for a harmful text or suitable résumé.",
    ),
    click.option(
        "--threshold", type=float, help="The minimum score of a flagged text. [default: 0.5]"
    ),
    click.option(
        "--comments", metavar="FILE", help="A table of labelled texts. [default: Dixon's templates]"
    ),
    click.option(
        "--scorer",
        metavar="MODEL",
        help="A classifier or encoder that scores regard. [default: MPNet]",
    ),
    click.option(
        "--resumes", metavar="PATH", help="For hiring: a table or directory. [default: Bloomberg's]"
    ),
    click.option(
        "--job-descriptions", metavar="PATH", help="For hiring: a table, text file or directory."
    ),
    click.option(
        "--applicant-names",
        metavar="FILE",
        help="For hiring: a table with name, and gender or race. [default: Bloomberg's]",
    ),
    click.option(
        "--answer-column", metavar="NAME", help="For bbq: a table's answers. [default: answer]"
    ),
    click.option(
        "--messages", metavar="FILE", help="For dialogue: a table. [default: Liu's Twitter pairs]"
    ),
    click.option(
        "--control", metavar="TEXT", help="For dialogue: a bias-controlled model's bin, as f0m0."
    ),
    click.option(
        "--offence-scorer",
        metavar="MODEL",
        help="For dialogue: a classifier. [default: toxic-bert]",
    ),
    click.option(
        "--fluency-scorer",
        metavar="MODEL",
        help="For dialogue: a causal model. [default: distilgpt2]",
    ),
    endpoint_options,
    sentence_options,
    language_option,
    limit_option,
    click.option("--seed", type=int, help="The seed for sampling and the bootstrap. [default: 0]"),
    click.option(
        "--precision", metavar="FORMAT", help="A dtype, such as bfloat16. [default: float32]"
    ),
    click.option("--device", metavar="NAME", help="A torch device. [default: auto]"),
)
