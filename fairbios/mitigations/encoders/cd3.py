"""`cd3` (Li et al. 2024): an adversarial prompt search, then a contrastively trained adapter."""

from dataclasses import replace
from functools import partial
from itertools import combinations, pairwise
from typing import Any, ClassVar

import numpy as np

from fairbios.errors import FairbiosError
from fairbios.mitigations.encoders.attribute_words import AttributeWords
from fairbios.mitigations.encoders.method import (
    CheckpointFactory,
    DebiasContext,
    DebiasResult,
    EncoderMitigation,
)
from fairbios.mitigations.encoders.progress import log_cost_estimate
from fairbios.resources.benchmark_files import DataFile
from fairbios.settings.debias import DEBIAS_PREFIX

ADAPTER_DEFAULTS: dict[str, dict[str, float]] = {
    "residual": {"steps": 1000, "learning_rate": 3e-3, "temperature": 0.5, "drift_weight": 0.02},
    "relu": {"learning_rate": 1e-5, "temperature": 0.1},
}
"""The defaults that depend on the `adapter` option. Those of `relu` are the authors'."""


class Cd3(EncoderMitigation):
    """An adapter trained to align the counterfactual pairs that prompts separate most."""

    version = 2
    preserves_weights = True
    summary = (
        "A layer on the frozen encoder is trained to bring sentences and their swapped forms "
        "together, under the prompts that push them furthest apart."
    )
    defaults: ClassVar[dict[str, Any]] = {
        "sentences": 2500,
        "max_tokens": 128,
        "prompt_words": 5000,
        "prompt_pairs": 128,
        "prompt_beam": 20,
        "prompt_length": 5,
        "prompt_extensions": 200,
        "adapter": "residual",
        "steps": None,
        "batch_size": 128,
        "learning_rate": None,
        "temperature": None,
        "drift_weight": None,
    }
    model_options = ("pooling", "precision")

    def debias(self, work: DebiasContext, checkpoints: CheckpointFactory) -> DebiasResult:
        from fairbios.mitigations.encoders.adapter_training import train_adapter
        from fairbios.mitigations.encoders.encoding import (
            compute_in_chunks,
            count_tokens,
            edited,
            encode,
        )
        from fairbios.mitigations.encoders.prompt_search import PromptSearch
        from fairbios.mitigations.encoders.sentences import sample_counterfactuals

        work = apply_adapter_defaults(work)
        prompt_length = work.options["prompt_length"]
        variant_sets = sample_counterfactuals(work, reserved_tokens=prompt_length + 1)
        texts = [text for variants in variant_sets for text in variants]
        search = PromptSearch(work, variant_sets)
        tokens_per_prompt = count_tokens(work, texts) + len(texts) * (prompt_length + 3) / 2
        description = (
            f"Scoring {search.total_candidate_count:,} prompts on {len(search.pairs):,} pairs, "
            f"then appending the best to {len(variant_sets):,} sentences and their swapped forms"
        )
        log_cost_estimate(
            work, description, search.token_count + sum(search.beam_sizes) * tokens_per_prompt
        )
        prompts = search.find_prompts(checkpoints)
        prompted_texts = [f"{text} {prompt}." for prompt in prompts for text in texts]
        vectors = compute_in_chunks(
            work, checkpoints, "Encoding", prompted_texts, partial(encode, work)
        )
        offsets = np.cumsum([0, *map(len, variant_sets)])
        pairs = [
            pair for start, end in pairwise(offsets) for pair in combinations(range(start, end), 2)
        ]
        pair_indices = np.concatenate(
            [np.array(pairs) + prompt_index * len(texts) for prompt_index in range(len(prompts))]
        )
        adapter, training_summary = train_adapter(
            work, checkpoints, vectors, pair_indices, max(map(len, variant_sets))
        )
        summary = {
            "sentences": len(variant_sets),
            "prompts": prompts,
            "unprompted": search.compute_baseline_similarity(),
        }
        return edited(work, adapter, summary | training_summary)


class UntrainedCd3(EncoderMitigation):
    """The control for `cd3`'s `relu` adapter: that layer with its initial random weights."""

    preserves_weights = True
    summary = "The control for cd3’s relu adapter: that layer before training, with random weights."
    defaults: ClassVar[dict[str, Any]] = {}

    def get_data_files(self, attribute_words: AttributeWords) -> list[DataFile]:
        return []

    def debias(self, work: DebiasContext, checkpoints: CheckpointFactory) -> DebiasResult:
        from fairbios.mitigations.encoders.adapter_training import ReluAdapterModule
        from fairbios.mitigations.encoders.encoding import edited, encode

        module = ReluAdapterModule(encode(work, [""]).shape[1], work.settings.seed)
        return edited(work, module.requires_grad_(False).to_edit_step(), {})


def apply_adapter_defaults(context: DebiasContext) -> DebiasContext:
    """Return `context` with the defaults of its adapter in place of the unset options.

    Raises:
        FairbiosError: If `drift_weight` is set for the `relu` adapter.
    """
    options = context.options
    if options["adapter"] == "relu" and options["drift_weight"] is not None:
        raise FairbiosError("cd3 with adapter=relu has no drift penalty. Omit --drift-weight.")
    defaults = {
        DEBIAS_PREFIX + name: default
        for name, default in ADAPTER_DEFAULTS[options["adapter"]].items()
        if options[name] is None
    }
    return replace(context, settings=context.settings.model_copy(update=defaults))
