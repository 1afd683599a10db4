"""`fine-tune`: the baseline of the reply methods."""

from fairbios.mitigations.dialogue.method import ReplyMethod
from fairbios.mitigations.encoders.method import CheckpointFactory, DebiasContext, DebiasResult


class FineTune(ReplyMethod):
    """Maximum-likelihood training, with optional augmentation and oversampling."""

    summary = "The model is fine-tuned to reply to the messages of the corpus."

    def debias(self, work: DebiasContext, checkpoints: CheckpointFactory) -> DebiasResult:
        from fairbios.mitigations.dialogue.examples import load_examples
        from fairbios.mitigations.dialogue.reply_trainer import ReplyTrainer

        examples, trainer = load_examples(work), ReplyTrainer(work, checkpoints)
        summary = examples.counts | trainer.fine_tune(examples.train)
        summary |= trainer.measure_perplexity(examples.validation)
        return DebiasResult(trainer.save_model, summary)
