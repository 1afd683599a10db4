"""The classifiers of `debiased-chat` that predict a message's gender from its reply."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fairbios.mitigations.dialogue.autoencoder import UtteranceEncoder
from fairbios.mitigations.dialogue.autoencoder_training import (
    compute_features,
    compute_mean_and_scale,
    tokenize_utterances,
)
from fairbios.mitigations.dialogue.method import load_words
from fairbios.mitigations.encoders.method import CheckpointFactory, DebiasContext
from fairbios.mitigations.encoders.progress import log_progress
from fairbios.mitigations.encoders.training import TrainingPlan, run_training_plan
from fairbios.models.arrays import IndexArray
from fairbios.models.replies.model import ReplyModel
from fairbios.models.training.loop import use_seed

LEARNING_RATE = 1e-3
_BATCH_SIZE, _MAX_EPOCHS, _MAX_STEP_COUNT = 64, 3, 2000
_STATISTICS_SAMPLE_SIZE = 1000


class Discriminator(nn.Module):
    """A four-layer classifier of features that are standardised like those of `sample`."""

    mean: Tensor
    scale: Tensor

    def __init__(self, sample: Tensor, *hidden_sizes: int) -> None:
        super().__init__()
        for name, value in zip(("mean", "scale"), compute_mean_and_scale(sample), strict=True):
            self.register_buffer(name, value)
        layers: list[nn.Module] = []
        for input_size, output_size in pairwise([sample.shape[1], sample.shape[1], *hidden_sizes]):
            layers += [nn.Linear(input_size, output_size), nn.ReLU()]
        self.layers = nn.Sequential(*layers, nn.Linear(hidden_sizes[-1], 2))

    def forward(self, features: Tensor) -> Tensor:
        """Return the logits of male and female."""
        return self.layers((features - self.mean) / self.scale)


def pretrain_discriminators(
    work: DebiasContext,
    checkpoints: CheckpointFactory,
    model: ReplyModel,
    encoder: UtteranceEncoder,
    replies: Sequence[str],
    genders: Tensor,
) -> nn.ModuleDict:
    """Return the discriminators `gender` and `content`, trained with balanced classes.

    Args:
        work: The context of the run.
        checkpoints: The checkpoint factory of the run.
        model: The reply model, for its tokenizer.
        encoder: The frozen encoder of the autoencoder.
        replies: The corpus's replies to gendered messages.
        genders: The gender of each message, 1 for female, on the device.
    """
    id_lists, words = tokenize_utterances(model, replies), load_words(work)
    sample = compute_features(
        encoder, id_lists[:: math.ceil(len(id_lists) / _STATISTICS_SAMPLE_SIZE)]
    )
    with use_seed(torch.device("cpu"), work.settings.seed):
        gender, content = (
            Discriminator(sample.gender, 100, 50),
            Discriminator(sample.content, 200, 100),
        )
    discriminators = nn.ModuleDict({"gender": gender, "content": content}).to(genders.device)
    class_weights = len(genders) / (2 * torch.stack([(1 - genders).sum(), genders.sum()]))

    def compute_loss(rows: IndexArray) -> Tensor:
        features, labels = encoder.encode_ids([id_lists[row] for row in rows]), genders[rows]
        swapped_ids = tokenize_utterances(model, [words.swap_gender(replies[row]) for row in rows])
        swapped_content = encoder.encode_ids(swapped_ids).content
        losses = cross_entropy(gender(features.gender), labels, reduction="none")
        losses += compute_content_losses(content, features.content, swapped_content, labels)
        return (class_weights[labels] * losses).mean()

    batch_size = min(_BATCH_SIZE, len(genders))
    step_count = min(
        math.ceil(_MAX_EPOCHS * len(genders) / batch_size),
        work.options["autoencoder_steps"] or _MAX_STEP_COUNT,
        _MAX_STEP_COUNT,
    )
    plan = TrainingPlan(
        np.array(list(map(len, id_lists))),
        step_count,
        batch_size,
        name="discriminator",
        learning_rate=LEARNING_RATE,
        checkpoints_last_step=True,
    )
    log_progress("Pretraining the discriminators for %s.", plan)
    run_training_plan(work, checkpoints, plan, discriminators, compute_loss)
    return discriminators


def compute_content_losses(
    discriminator: nn.Module, content: Tensor, swapped_content: Tensor, genders: Tensor
) -> Tensor:
    """Return the content discriminator's loss on each reply, averaged with its swapped form's.

    Both have the same label. Otherwise the discriminator would learn the trace that gendered words
    leave in the content features, and the reply model would learn to avoid those words.
    """
    logits = discriminator(torch.cat([content.detach(), swapped_content]))
    return cross_entropy(logits, genders.repeat(2), reduction="none").view(2, -1).mean(0)
