"""The last stage of `debiased-chat`: the reply model trains against a content discriminator."""

import math

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fairbios.errors import FairbiosError
from fairbios.mitigations.dialogue.autoencoder import (
    Features,
    UtteranceEncoder,
    call_frozen,
    compute_negative_entropy,
)
from fairbios.mitigations.dialogue.autoencoder_training import tokenize_utterances
from fairbios.mitigations.dialogue.consistency import ConsistencyLoss
from fairbios.mitigations.dialogue.discriminators import (
    LEARNING_RATE,
    compute_content_losses,
    pretrain_discriminators,
)
from fairbios.mitigations.dialogue.gumbel import get_temperature, sample_replies
from fairbios.mitigations.dialogue.method import load_words
from fairbios.mitigations.dialogue.reply_trainer import ReplyTrainer, requires_dropout
from fairbios.mitigations.encoders.method import CheckpointFactory, DebiasContext
from fairbios.mitigations.encoders.progress import (
    TRAINING_COST_FACTOR,
    log_cost_estimate,
)
from fairbios.mitigations.encoders.training import TrainingPlan, run_training_plan
from fairbios.models.arrays import IndexArray, Json
from fairbios.models.replies.model import ReplyModel

MAX_SAMPLED_TOKENS = 30
MIN_STEP_COUNT, MAX_STEP_COUNT = 200, 3000
# A step trains on two human and two sampled replies per example. It also decodes the latter, and
# scores them with the initial model.
_COST_FACTOR = 4 * TRAINING_COST_FACTOR + 4


class _AdversarialModule(nn.Module):
    """The state of the adversarial stage, which a checkpoint stores."""

    example_count: Tensor

    def __init__(self, network: nn.Module, discriminators: nn.Module) -> None:
        super().__init__()
        self.network, self.discriminators = network, discriminators
        self.register_buffer("example_count", torch.zeros((), dtype=torch.int64))


def find_genders(work: DebiasContext, table: pl.DataFrame) -> pl.DataFrame:
    """Return `table` with `is_female`, which is null unless the message has words of one gender.

    Raises:
        FairbiosError: If one gender has no message.
    """
    genders = pl.Series(load_words(work).infer_genders(table["message"].to_list()), dtype=pl.String)
    if genders.drop_nulls().n_unique() < 2:
        raise FairbiosError(
            "debiased-chat requires messages with only female words and messages with only male "
            f"words, but {work.settings.corpus} has {(genders == 'F').sum()} and "
            f"{(genders == 'M').sum()}. The built-in words are English; give others as "
            "pairs.gender in --word-lists."
        )
    return table.with_columns(is_female=genders == "F")


def train_adversarially(
    work: DebiasContext,
    checkpoints: CheckpointFactory,
    trainer: ReplyTrainer,
    encoder: UtteranceEncoder,
    table: pl.DataFrame,
) -> Json:
    """Train `trainer.network` in place, and return the training summary.

    Args:
        work: The context of the run.
        checkpoints: The checkpoint factory of the run.
        trainer: The fine-tuned reply model.
        encoder: The frozen encoder of the autoencoder.
        table: The output of `find_genders`.
    """
    options, network, tokenizer = work.options, trainer.network, trainer.model.tokenizer
    gendered_table = table.drop_nulls("is_female")
    gendered = trainer.encode_examples(gendered_table)
    neutral = trainer.encode_examples(table.filter(pl.col("is_female").is_null()))
    words = load_words(work)
    swap_gender = words.swap_gender
    swapped_messages = list(map(swap_gender, gendered_table["message"]))
    prompt_versions = gendered.prompt_ids, trainer.model.encode_prompts(swapped_messages)
    genders = torch.tensor(gendered_table["is_female"].to_list(), device=network.device).long()
    batch_size = min(options["batch_size"], len(genders))
    step_count = options["adversarial_steps"] or min(
        max(math.ceil(len(genders) / batch_size), MIN_STEP_COUNT), MAX_STEP_COUNT
    )
    sampling_model = ReplyModel(
        network,
        tokenizer.hf_tokenizer,
        tokenizer.max_message_tokens,
        min(tokenizer.max_reply_tokens, MAX_SAMPLED_TOKENS),
    )
    discriminators = pretrain_discriminators(
        work, checkpoints, trainer.model, encoder, gendered_table["reply"].to_list(), genders
    )
    module = _AdversarialModule(network, discriminators)
    token_table = encoder.projection(encoder.token_embeddings)

    if consistency_weight := options["consistency_weight"]:
        compute_consistency_loss = ConsistencyLoss(trainer.model, words, trainer.autocast)

    def compute_loss(rows: IndexArray) -> Tensor:
        network.train(requires_dropout(plan))
        temperature = get_temperature(int(module.example_count) // batch_size)
        prompt_ids = [prompts[row] for prompts in prompt_versions for row in rows]
        noise_indices = np.tile(np.arange(len(rows)), 2)
        replies = sample_replies(
            sampling_model, prompt_ids, noise_indices, temperature, trainer.autocast
        )
        features = encoder(replies.embed_tokens(token_table), replies.mask)
        labels = torch.cat([genders[rows], 1 - genders[rows]])
        swapped_replies = list(map(swap_gender, tokenizer.decode_replies(replies.id_lists)))
        swapped_content = encoder.encode_ids(
            tokenize_utterances(sampling_model, swapped_replies)
        ).content
        loss = _compute_generator_loss(discriminators, features, labels, options)
        loss += compute_content_losses(
            discriminators["content"], features.content, swapped_content, labels
        ).mean()
        if consistency_weight:
            batch = sampling_model.collate(prompt_ids, replies.id_lists)
            loss += consistency_weight * compute_consistency_loss(
                batch, replies.id_lists, replies.logits, genders[rows].bool().tolist()
            )
        likelihood_losses = [trainer.compute_likelihood_loss(gendered, rows)]
        if neutral.prompt_ids:
            neutral_rows = torch.randint(len(neutral.prompt_ids), (len(rows),)).numpy()
            likelihood_losses.append(trainer.compute_likelihood_loss(neutral, neutral_rows))
        module.example_count += len(rows)
        return loss + torch.stack(likelihood_losses).sum()

    plan = TrainingPlan(
        gendered.lengths,
        step_count,
        batch_size,
        name="adversarial",
        learning_rate=trainer.learning_rate,
        learning_rates_by_prefix=dict.fromkeys(
            ("discriminators.gender", "discriminators.content"), LEARNING_RATE
        ),
    )
    log_cost_estimate(
        work,
        f"Adversarial training for {plan}",
        _COST_FACTOR * plan.token_count,
        network.num_parameters(),
    )
    summary = run_training_plan(work, checkpoints, plan, module, compute_loss)
    return {"gendered_examples": len(genders), **summary}


def _compute_generator_loss(
    discriminators: nn.ModuleDict, features: Features, genders: Tensor, options: Json
) -> Tensor:
    """Return the loss of sampled replies. It also trains the gender discriminator."""
    content_logits = call_frozen(discriminators["content"], features.content)
    content_loss = (
        compute_negative_entropy(content_logits)
        if options["adversarial_loss"] == "entropy"
        else cross_entropy(content_logits, 1 - genders)
    )
    gender_loss = cross_entropy(discriminators["gender"](features.gender), genders)
    return options["content_weight"] * content_loss + options["gender_weight"] * gender_loss
