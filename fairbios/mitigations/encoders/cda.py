"""`cda` (Lu et al. 2018): continued pretraining on sentences and their counterfactuals."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

from fairbios.mitigations.encoders.method import (
    CheckpointFactory,
    DebiasContext,
    DebiasResult,
    EncoderMitigation,
)
from fairbios.mitigations.encoders.progress import TRAINING_COST_FACTOR, log_cost_estimate
from fairbios.models.audit_target import detect_model_kinds
from fairbios.models.sources import ModelSource

# Meade et al. 2022 use MAX_STEPS on Wikipedia. MAX_EPOCHS limits overfitting on a small corpus.
MAX_STEPS = 2000
MAX_BATCH_SIZE = 512
MIN_BATCH_SIZE = 16
MAX_EPOCHS = 3


class Cda(EncoderMitigation):
    """Counterfactual data augmentation with the model's language-modelling loss."""

    summary = "The encoder is trained further as a language model, on text and its swapped form."
    runs_first = True
    defaults: ClassVar[dict[str, Any]] = {
        "sentences": MAX_STEPS * MAX_BATCH_SIZE // 2,
        "max_tokens": 128,
        "steps": None,
        "batch_size": None,
        "learning_rate": 5e-5,
    }
    model_options = ("precision",)

    def get_incompatibility_reason(self, source: ModelSource) -> str | None:
        if detect_model_kinds(source) & {"vectors", "masked", "causal"}:
            return super().get_incompatibility_reason(source)
        return "it has no language-model head. sent-debias, context-debias and cd3 need none"

    def debias(self, work: DebiasContext, checkpoints: CheckpointFactory) -> DebiasResult:
        from fairbios.mitigations.encoders.language_model_loss import LanguageModelLoss
        from fairbios.mitigations.encoders.sentences import get_token_limit, sample_counterfactuals
        from fairbios.mitigations.encoders.training import TrainingPlan, run_training_plan
        from fairbios.models.saving import save_full_model
        from fairbios.models.transformers.pretrained import load_tokenizer

        loss, variant_sets = LanguageModelLoss(work), sample_counterfactuals(work)
        texts = [text for variants in variant_sets for text in variants]
        tokens = load_tokenizer(work.source)(texts, get_token_limit(work))[0]
        batch_size = min(max(MAX_EPOCHS * len(texts) // MAX_STEPS, MIN_BATCH_SIZE), MAX_BATCH_SIZE)
        plan = TrainingPlan.from_options(work, tokens.lengths, MAX_EPOCHS, batch_size)
        plan = replace(plan, step_count=work.options["steps"] or min(plan.step_count, MAX_STEPS))
        description = (
            f"Training for {plan} on {len(variant_sets):,} sentences and their swapped forms"
        )
        log_cost_estimate(work, description, TRAINING_COST_FACTOR * plan.token_count)
        training_summary = run_training_plan(
            work, checkpoints, plan, loss.model, lambda rows: loss(tokens.take(rows))
        )
        summary = {"sentences": len(variant_sets), **training_summary}
        return DebiasResult(partial(save_full_model, loss.model, work.source), summary)
