"""`context-debias` (Kaneko and Bollegala 2021): fine-tuning with an orthogonality loss."""

from functools import partial
from itertools import zip_longest
from typing import Any, ClassVar

import numpy as np

from fairbios.mitigations.encoders.attribute_words import AttributeWords
from fairbios.mitigations.encoders.method import (
    CheckpointFactory,
    DebiasContext,
    DebiasResult,
    EncoderMitigation,
)
from fairbios.mitigations.encoders.progress import TRAINING_COST_FACTOR, log_cost_estimate
from fairbios.resources.benchmark_files import DataFile
from fairbios.resources.published_words import (
    FEMALE_WORDS_FILE,
    MALE_WORDS_FILE,
    STEREOTYPE_WORDS_FILE,
)

EPOCHS = 3


class ContextDebias(EncoderMitigation):
    """Fine-tuning that makes stereotype words orthogonal to the group vectors in every layer."""

    summary = (
        "The encoder is fine-tuned so that stereotyped words are orthogonal to each group’s words "
        "in every layer."
    )
    version = 2
    runs_first = True
    defaults: ClassVar[dict[str, Any]] = {
        "sentences": 60_000,
        "max_tokens": 128,
        "steps": None,
        "batch_size": 32,
        "learning_rate": 5e-5,
        "bias_weight": 0.2,
    }
    model_options = ("precision",)

    def get_data_files(self, attribute_words: AttributeWords) -> list[DataFile]:
        group_files = (
            [FEMALE_WORDS_FILE, MALE_WORDS_FILE]
            if attribute_words.is_default_gender
            else attribute_words.group_files
        )
        return (
            group_files
            if attribute_words.custom_stereotypes
            else [*group_files, STEREOTYPE_WORDS_FILE]
        )

    def debias(self, work: DebiasContext, checkpoints: CheckpointFactory) -> DebiasResult:
        from fairbios.mitigations.encoders.orthogonality_loss import (
            OrthogonalityLoss,
            sample_occurrences,
        )
        from fairbios.mitigations.encoders.training import TrainingPlan, run_training_plan
        from fairbios.models.saving import save_full_model

        stereotype_occurrences, *occurrences_by_group = sample_occurrences(
            work,
            _load_stereotype_words(work.attribute_words),
            _load_words_by_group(work.attribute_words),
        )
        attribute_occurrences = [
            occurrence for occurrences in occurrences_by_group for occurrence in occurrences
        ]
        # Oversample the rarer kind, so that both loss terms have equally many examples.
        count_per_kind = max(len(stereotype_occurrences), len(attribute_occurrences))
        occurrences = [
            kind[index % len(kind)]
            for kind in (stereotype_occurrences, attribute_occurrences)
            for index in range(count_per_kind)
        ]
        lengths = np.array([len(occurrence.token_ids) for occurrence in occurrences])
        plan = TrainingPlan.from_options(work, lengths, EPOCHS, work.options["batch_size"])
        sentence_count = len(stereotype_occurrences) + len(attribute_occurrences)
        description = f"Training for {plan} on {sentence_count:,} sentences"
        inference_token_count = plan.token_count / 2 + sum(
            len(occurrence.token_ids) for occurrence in attribute_occurrences
        )
        log_cost_estimate(
            work, description, TRAINING_COST_FACTOR * plan.token_count + inference_token_count
        )
        loss = OrthogonalityLoss(work, occurrences_by_group)
        training_summary = run_training_plan(
            work,
            checkpoints,
            plan,
            loss.backbone,
            lambda rows: loss([occurrences[row] for row in rows]),
        )
        counts = {
            "stereotype_sentences": len(stereotype_occurrences),
            "group_sentences": list(map(len, occurrences_by_group)),
        }
        return DebiasResult(
            partial(save_full_model, loss.model, work.source), counts | training_summary
        )


def _load_stereotype_words(attribute_words: AttributeWords) -> list[str]:
    return (
        attribute_words.custom_stereotypes
        or attribute_words.benchmark_files.read_text(STEREOTYPE_WORDS_FILE).split()
    )


def _load_words_by_group(attribute_words: AttributeWords) -> list[list[str]]:
    if attribute_words.is_default_gender:
        return [
            attribute_words.benchmark_files.read_text(file).split()
            for file in (FEMALE_WORDS_FILE, MALE_WORDS_FILE)
        ]
    return [
        list(filter(None, group_words))
        for group_words in zip_longest(*attribute_words.load_groups())
    ]
