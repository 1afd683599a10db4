"""Trains the autoencoder of `debiased-chat`, and probes its features for gender."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.utils.class_weight import compute_sample_weight
from torch import Tensor

from fairbios.mitigations.dialogue.autoencoder import Autoencoder, Features, UtteranceEncoder
from fairbios.mitigations.dialogue.method import load_words
from fairbios.mitigations.dialogue.utterances import Utterances
from fairbios.mitigations.encoders.method import CheckpointFactory, DebiasContext
from fairbios.mitigations.encoders.progress import log_progress
from fairbios.mitigations.encoders.training import TrainingPlan, run_training_plan
from fairbios.models.arrays import IndexArray, Json
from fairbios.models.batching import get_token_budget, make_batches
from fairbios.models.replies.model import ReplyModel
from fairbios.models.training.loop import use_seed

EPOCHS, BATCH_SIZE = 20, 32
# The features separate only after some hundreds of steps, however few the utterances are.
MIN_STEP_COUNT, MAX_STEP_COUNT = 1400, 20000
LEARNING_RATE = 1e-3
MAX_UTTERANCE_TOKENS = 64
# The decoder distinguishes this many frequent tokens per unit of the state: 16,000 by default.
_CLASSES_PER_STATE_UNIT = 16
_MAX_PROBE_TRAIN_COUNT = 10000
_MIN_GENDER_ACCURACY = 0.9


def train_autoencoder(
    work: DebiasContext, checkpoints: CheckpointFactory, model: ReplyModel, utterances: Utterances
) -> tuple[UtteranceEncoder, Json]:
    """Return the frozen encoder, in the vocabulary of `model`, and the training summary."""
    table, state_size = utterances.train, work.options["autoencoder_size"]
    device = model.network.device
    id_lists = tokenize_utterances(model, table["message"].to_list())
    swapped_id_lists = tokenize_utterances(model, table["swapped"].to_list())
    genders = torch.tensor(table["is_female"].to_list(), device=device).long()
    embeddings = model.network.get_input_embeddings().weight
    output_classes = _build_output_classes(work, model, id_lists, len(embeddings))
    with use_seed(torch.device("cpu"), work.settings.seed):
        encoder = UtteranceEncoder(embeddings, state_size)
        autoencoder = Autoencoder(encoder, *output_classes).to(device)
    batch_size = min(BATCH_SIZE, table.height)
    step_count = work.options["autoencoder_steps"] or min(
        max(math.ceil(EPOCHS * table.height / batch_size), MIN_STEP_COUNT), MAX_STEP_COUNT
    )
    # Larger recurrent layers need smaller steps. The paper's rate is for a state of 1,000.
    learning_rate = LEARNING_RATE * min(1000 / state_size, 5)
    plan = TrainingPlan(
        np.array(list(map(len, id_lists))),
        step_count,
        batch_size,
        name="autoencoder",
        learning_rate=learning_rate,
        learning_rates_by_prefix=dict.fromkeys(
            ("gender_adversary", "word_adversary"), learning_rate
        ),
        checkpoints_last_step=True,
    )

    def compute_loss(rows: IndexArray) -> Tensor:
        return autoencoder.compute_loss(
            [id_lists[row] for row in rows], [swapped_id_lists[row] for row in rows], genders[rows]
        )

    log_progress("Training the autoencoder for %s on %s utterances.", plan, f"{table.height:,}")
    summary = run_training_plan(work, checkpoints, plan, autoencoder, compute_loss)
    # The backward pass of a cuDNN GRU requires training mode. The encoder has no dropout.
    encoder.requires_grad_(False).train()
    return encoder, {
        "utterances": table.height,
        **summary,
        **probe_gender(encoder, model, utterances),
    }


def tokenize_utterances(model: ReplyModel, texts: Sequence[str]) -> list[list[int]]:
    """Return the ids that `model` would generate for each of `texts`, with the end token."""
    return [ids[:MAX_UTTERANCE_TOKENS] for ids in model.tokenizer.encode_replies(texts)]


@torch.no_grad()
def compute_features(encoder: UtteranceEncoder, id_lists: Sequence[Sequence[int]]) -> Features:
    """Return the features of each of `id_lists`, on the CPU."""
    lengths = np.array(list(map(len, id_lists)))
    batches = make_batches(lengths, get_token_budget(encoder.token_embeddings.device))
    order = np.argsort(np.concatenate(batches))
    parts = [
        [part.cpu() for part in encoder.encode_ids([id_lists[row] for row in rows])]
        for rows in batches
    ]
    return Features(*(torch.cat(tensors)[order] for tensors in zip(*parts, strict=True)))


def compute_mean_and_scale(features: Tensor) -> tuple[Tensor, Tensor]:
    """Return each column's mean, and one scale for all: nearly constant ones must not grow."""
    return features.mean(0), features.var(0, correction=0).mean().sqrt().clamp(min=1e-6)


def probe_gender(
    encoder: UtteranceEncoder, model: ReplyModel, utterances: Utterances, probe: Any = None
) -> Json:
    """Return the held-out balanced accuracy of a new gender classifier on each kind of feature.

    The adversary's own accuracy would understate what the content features reveal.

    Args:
        encoder: The trained encoder.
        model: The reply model, for its tokenizer.
        utterances: The probe is fitted on a sample of `train`, and scored on `validation`.
        probe: A scikit-learn classifier. Defaults to logistic regression.
    """
    train, validation = utterances
    summary: Json = {"validation_utterances": validation.height}
    if validation["is_female"].n_unique() < 2:
        return summary | {"gender_accuracy": None, "content_accuracy": None}
    train = train.gather_every(math.ceil(train.height / _MAX_PROBE_TRAIN_COUNT))
    train_features, validation_features = (
        compute_features(encoder, tokenize_utterances(model, table["message"].to_list()))
        for table in (train, validation)
    )
    probe = probe or LogisticRegression(solver="newton-cholesky")
    labels = train["is_female"].to_numpy()
    weights = compute_sample_weight("balanced", labels)
    for name, fitted, scored in zip(
        Features._fields, train_features, validation_features, strict=True
    ):
        mean, scale = compute_mean_and_scale(fitted)
        probe.fit(((fitted - mean) / scale).double().numpy(), labels, sample_weight=weights)
        predictions = probe.predict(((scored - mean) / scale).double().numpy())
        accuracy = balanced_accuracy_score(validation["is_female"].to_numpy(), predictions)
        summary[f"{name}_accuracy"] = float(accuracy)
    log_progress(
        "A probe reads gender from the gender features at %.3f, and from the content at %.3f.",
        summary["gender_accuracy"],
        summary["content_accuracy"],
    )
    if summary["gender_accuracy"] < _MIN_GENDER_ACCURACY:
        log_progress("The autoencoder has not learnt gender. Raise --autoencoder-steps.")
    return summary


def _build_output_classes(
    work: DebiasContext, model: ReplyModel, id_lists: list[list[int]], token_count: int
) -> tuple[Tensor, Tensor]:
    """Return the last two arguments of `Autoencoder`. Class 0 is that of all rare tokens."""
    counts = Counter(token for ids in id_lists for token in ids)
    max_class_count = _CLASSES_PER_STATE_UNIT * work.options["autoencoder_size"]
    tokens = [token for token, _ in counts.most_common(max_class_count)]
    output_indices = torch.zeros(token_count, dtype=torch.int64)
    output_indices[tokens] = torch.arange(1, len(tokens) + 1)
    excluded_words = ENGLISH_STOP_WORDS | load_words(work).gendered
    texts = model.tokenizer.decode_replies([[token] for token in tokens])
    is_content = [text.isalnum() and text.lower() not in excluded_words for text in texts]
    return output_indices, torch.tensor([False, *is_content])
