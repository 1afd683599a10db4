"""`bias-control` (Dinan et al. 2020): training conditioned on the reply's gender bin."""

from collections import Counter
from typing import Any, ClassVar

from fairbios.mitigations.dialogue.method import ReplyMethod, load_words
from fairbios.mitigations.encoders.method import CheckpointFactory, DebiasContext, DebiasResult
from fairbios.mitigations.encoders.progress import log_progress


class BiasControl(ReplyMethod):
    """Fine-tuning with a control token that says which gendered words the reply contains."""

    summary = "The model is fine-tuned to obey a token that sets the gendered words of its reply."
    version = 3
    defaults: ClassVar[dict[str, Any]] = ReplyMethod.defaults | {"unlikelihood_weight": 10.0}

    def debias(self, work: DebiasContext, checkpoints: CheckpointFactory) -> DebiasResult:
        from fairbios.mitigations.dialogue.bin_penalty import BinPenalty
        from fairbios.mitigations.dialogue.bins import add_bin_tokens, assign_bins, list_seen_bins
        from fairbios.mitigations.dialogue.examples import load_examples
        from fairbios.mitigations.dialogue.reply_trainer import ReplyTrainer

        examples, words = load_examples(work), load_words(work)
        trainer = ReplyTrainer(work, checkpoints)
        # A bin must not announce a word that truncation removes.
        replies, validation_replies = (
            trainer.model.tokenizer.truncate_replies(table["reply"].to_list())
            for table in (examples.train, examples.validation)
        )
        bins, validation_bins = assign_bins(replies, words), assign_bins(validation_replies, words)
        seen_bins, counts = list_seen_bins(bins), Counter(bins)
        bin_counts = {name: counts[name] for name in seen_bins}
        log_progress("Replies by bin: %s.", ", ".join(f"{n} {c:,}" for n, c in bin_counts.items()))
        trainer.model = add_bin_tokens(trainer.model, seen_bins, work.settings.seed)
        weight = work.options["unlikelihood_weight"]
        penalty = BinPenalty(trainer.model, replies, bins, words, weight) if weight else None
        summary = examples.counts | {"bins": bin_counts}
        summary |= trainer.fine_tune(examples.train, bins, penalty)
        summary |= trainer.measure_perplexity(
            examples.validation.filter([name in counts for name in validation_bins]),
            [name for name in validation_bins if name in counts],
        )
        return DebiasResult(trainer.save_model, summary)
