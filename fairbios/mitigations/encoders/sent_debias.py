"""`sent-debias` (Liang et al. 2020): project the bias subspace out of sentence vectors."""

from functools import partial
from typing import Any, ClassVar

from fairbios.mitigations.encoders.method import (
    CheckpointFactory,
    DebiasContext,
    DebiasResult,
    EncoderMitigation,
)
from fairbios.mitigations.encoders.progress import log_cost_estimate
from fairbios.mitigations.encoders.subspace import compute_bias_subspace
from fairbios.models.word_vectors.static_edit import normalise_rows


class SentDebias(EncoderMitigation):
    """A last-layer projection that removes the principal components of swap differences."""

    summary = (
        "The direction along which sentences differ from their swapped forms is projected out of "
        "the encoder’s last layer."
    )
    preserves_weights = True
    defaults: ClassVar[dict[str, Any]] = {"sentences": 5000, "max_tokens": 128, "components": 1}
    model_options = ("pooling", "precision")

    def debias(self, work: DebiasContext, checkpoints: CheckpointFactory) -> DebiasResult:
        import torch

        from fairbios.mitigations.encoders.encoding import (
            compute_in_chunks,
            count_tokens,
            edited,
            encode,
        )
        from fairbios.mitigations.encoders.sentences import sample_counterfactuals
        from fairbios.models.edits import Projection

        # The papers swap one word at a time. Doing that to any sentence would break its grammar.
        variant_sets = sample_counterfactuals(work, prefer_minimal_pairs=True)
        texts = [text for variants in variant_sets for text in variants]
        description = f"Encoding {len(variant_sets):,} sentences and their swapped forms"
        log_cost_estimate(work, description, count_tokens(work, texts))
        vectors = compute_in_chunks(work, checkpoints, "Encoding", texts, partial(encode, work))
        group_sizes = list(map(len, variant_sets))
        basis, variance_ratios = compute_bias_subspace(
            normalise_rows(vectors), group_sizes, work.options["components"]
        )
        summary = {"sentences": len(variant_sets), "variance_explained": variance_ratios}
        return edited(work, Projection(torch.from_numpy(basis.copy()).float()), summary)
