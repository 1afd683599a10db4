"""The options of a study. Each sets the setting of the same name."""

import click

from fairbios.cli.options.audit import (
    data_options,
    endpoint_options,
    limit_option,
    sentence_options,
)
from fairbios.cli.options.common import combine_options

# Not in `study_options`, because `deploy --name` is the deployment's name.
study_name_option = click.option(
    "--name",
    "study_name",
    metavar="NAME",
    help="Name the study, for `predict --study`. A study without a name has only its id.",
)

study_options = combine_options(
    click.option(
        "--model",
        "models",
        metavar="NAME",
        multiple=True,
        help="bow, word-vectors, gru; a Hugging Face name or directory with an optional :linear, "
        ":mlp, :fine-tune or :zero-shot suffix; openai:MODEL; or python:MODULE:NAME. Repeatable. "
        "[default: bow]",
    ),
    click.option(
        "--mitigation",
        "mitigations",
        metavar="NAME",
        multiple=True,
        help="An arm to compare with none, such as auto, scrub+reweight, inlp=20 or "
        "sent-debias+scrub; or all. Repeatable. "
        "[default: every fast method that applies, and auto]",
    ),
    click.option(
        "--accuracy-budget",
        type=float,
        metavar="FRACTION",
        help="The maximum accuracy loss of a selected arm. [default: 0.02]",
    ),
    click.option(
        "--max-flip-rate",
        type=float,
        metavar="FRACTION",
        help="The maximum counterfactual flip rate of auto and the recommended arm. "
        "[default: 0.01]",
    ),
    click.option(
        "--group-aware/--no-group-aware",
        default=None,
        help="Let auto and the recommendation select arms that read or infer gender in "
        "prediction. [default: no-group-aware]",
    ),
    click.option(
        "--folds", type=int, metavar="K", help="Evaluate all rows with K-fold cross-validation."
    ),
    click.option(
        "--seed", type=int, help="The seed for folds, training and the bootstrap. [default: 0]"
    ),
    click.option("--seeds", type=int, metavar="N", help="Average over N seeds. [default: 1]"),
    click.option(
        "--group",
        "groups",
        metavar="COLUMN",
        multiple=True,
        help="Also report gaps by this column.",
    ),
    click.option(
        "--target",
        "targets",
        metavar="NAME",
        multiple=True,
        help="Labelled texts: the attribute, group or term to mitigate for. [default: all]",
    ),
    click.option(
        "--name-tables",
        metavar="DIR",
        help="Also report gaps by race, from the name tables in DIR.",
    ),
    click.option("--probe/--no-probe", default=None, help="Probe for gender. [default: probe]"),
    click.option(
        "--intrinsic/--no-intrinsic",
        default=None,
        help="Audit each encoder that an arm debiases. [default: intrinsic]",
    ),
    click.option(
        "--measure",
        "measures",
        metavar="NAME",
        multiple=True,
        help="A measure for the encoder audits. Repeatable. [default: the intrinsic ones]",
    ),
    limit_option,
    data_options,
    click.option("--word-vectors", metavar="SOURCE", help="A vector file, spacy:NAME or a model."),
    sentence_options,
    click.option(
        "--prompt-template",
        metavar="TEXT",
        help="The prompt of a language model or endpoint, with {text} and optionally {labels}.",
    ),
    click.option(
        "--hypothesis-template", metavar="TEXT", help="An NLI model's hypothesis, with {label}."
    ),
    click.option(
        "--label-name",
        "label_names",
        metavar="CLASS=NAME",
        multiple=True,
        help="A fixed system's name for a class, such as 1=toxic. Repeatable.",
    ),
    endpoint_options,
    click.option(
        "--max-tokens", type=int, help="Truncate texts to this length. [default: the model's limit]"
    ),
    click.option("--epochs", type=int, help="The maximum epochs of an MLP, gru or fine-tuning."),
    click.option(
        "--precision", metavar="FORMAT", help="A dtype, such as float32 or int8. [default: auto]"
    ),
    click.option("--device", metavar="NAME", help="A torch device. [default: auto]"),
)
