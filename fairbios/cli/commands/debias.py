"""`fairbios debias`: writes a debiased model."""

from typing import Any

import click

from fairbios.cli.launch import run_flow
from fairbios.cli.options.audit import data_options, sentence_options
from fairbios.cli.options.common import Decorator, combine_options, execution_options


def _make_option(name: str, value_type: type, help: str) -> Decorator:
    return click.option(f"--{name}", f"debias_{name.replace('-', '_')}", type=value_type, help=help)


def _make_flag(name: str, help: str) -> Decorator:
    return click.option(f"--{name}", f"debias_{name}", is_flag=True, default=None, help=help)


method_options = combine_options(
    _make_option("sentences", int, "The maximum number of corpus sentences."),
    _make_option("max-tokens", int, "Skip longer sentences, or cut messages. [default: 128; 256]"),
    _make_option("components", int, "The number of directions to remove."),
    _make_option("kernel", str, "kernel-debias: rbf, polynomial or linear. [default: rbf]"),
    _make_option("gamma", float, "kernel-debias: the kernel's scale."),
    _make_option("steps", int, "The number of training steps."),
    _make_option("batch-size", int, "Examples per training step."),
    _make_option("learning-rate", float, "The peak learning rate."),
    _make_option("bias-weight", float, "context-debias: the bias term's weight. [default: 0.2]"),
    _make_option("adapter", str, "cd3: residual, or the authors' relu. [default: residual]"),
    _make_option("drift-weight", float, "cd3: the drift penalty's weight. [default: 0.2]"),
    _make_option("temperature", float, "cd3: the InfoNCE temperature. [default: 0.5; relu: 0.1]"),
    _make_option("prompt-words", int, "cd3: words to try as prompts. [default: 5000]"),
    _make_option("prompt-pairs", int, "cd3: sentence pairs that score a prompt. [default: 128]"),
    _make_option("prompt-beam", int, "cd3: the beam width. [default: 20]"),
    _make_option("prompt-length", int, "cd3: the maximum words per prompt. [default: 5]"),
    _make_option("prompt-extensions", int, "cd3: words to try after each prompt. [default: 200]"),
    _make_option("max-reply-tokens", int, "Reply models: cut longer replies. [default: 128]"),
    _make_option("context-turns", int, "Reply models: turns per message. [default: 4]"),
    _make_flag("augment", "Reply models: add gender-swapped examples."),
    _make_flag("oversample", "Reply models: repeat the rarer gender's examples."),
    _make_option("unlikelihood-weight", float, "bias-control: 0 omits the loss. [default: 10]"),
    _make_option("utterances", str, "debiased-chat: unbiased texts. [default: from --corpus]"),
    _make_option("autoencoder-size", int, "debiased-chat: the state size. [default: 1000]"),
    _make_option("autoencoder-steps", int, "debiased-chat: the autoencoder's training steps."),
    _make_option("adversarial-steps", int, "debiased-chat: the adversarial training steps."),
    _make_option("adversarial-loss", str, "debiased-chat: inverted (default), or entropy."),
    _make_option("content-weight", float, "debiased-chat: the content loss weight. [default: 1]"),
    _make_option("gender-weight", float, "debiased-chat: the gender loss weight. [default: 0.1]"),
    _make_option("consistency-weight", float, "debiased-chat: 0 omits the loss. [default: 2500]"),
)


@click.command("debias")
@click.argument("debias_model", metavar="MODEL", required=False)
@click.option(
    "--method",
    "debias_method",
    metavar="NAME",
    help="sent-debias, context-debias, cda, cd3 or cd3-untrained; for word vectors, hard-debias or "
    "kernel-debias; for a reply model, bias-control, debiased-chat or fine-tune, with dialogues "
    "as --corpus.",
)
@click.option(
    "--attribute",
    "debias_attribute",
    metavar="NAME",
    help="gender, race, religion, or one from --word-lists. [default: gender]",
)
@click.option("--out", metavar="DIR", help="The model directory to write.")
@data_options
@method_options
@sentence_options
@click.option("--seed", type=int, help="The seed for sampling and training. [default: 0]")
@click.option(
    "--device", help="A torch device, such as cpu or cuda:1. [default: a GPU if available]"
)
@click.option("--gpu-deployment", metavar="NAME", help="Run the job on this deployment.")
@execution_options
def command(config: str | None, **flags: Any) -> None:
    """Debias a model and save it to a directory.

    MODEL is a Hugging Face name, a model directory, a file of word vectors or spacy:NAME. The
    output directory is accepted wherever a model name is. An interrupted run resumes.
    """
    from fairbios.errors import FairbiosError
    from fairbios.jobs.debias import DebiasJob
    from fairbios.jobs.model_directory import ModelDirectory
    from fairbios.settings import Settings

    settings = Settings.load(config, **flags)
    job, is_forced = DebiasJob.from_settings(settings), DebiasJob.stage in settings.force
    model_directory = ModelDirectory(settings.out, job, replace=is_forced)
    if model_directory.is_current and not is_forced:
        click.echo("Nothing to do: the model is up to date.", err=True)
    else:
        try:
            run_flow("debias", settings.model_copy(update={"out": model_directory.store_url}))
        except FairbiosError:
            model_directory.clean_up()
            raise
        model_directory.install()
    click.echo(model_directory.path)
