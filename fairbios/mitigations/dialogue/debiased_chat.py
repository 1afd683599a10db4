"""`debiased-chat` (Liu et al. 2020): adversarial training on disentangled features of replies."""

from typing import Any, ClassVar

from fairbios.mitigations.dialogue.method import ReplyMethod
from fairbios.mitigations.encoders.method import CheckpointFactory, DebiasContext, DebiasResult
from fairbios.mitigations.encoders.progress import log_progress
from fairbios.models.arrays import Json
from fairbios.models.model_files import read_json
from fairbios.models.replies.config_keys import TOKEN_LIMITS_KEY
from fairbios.resources.corpus import compute_file_sha256


class DebiasedChat(ReplyMethod):
    """Fine-tuning, then a disentangling autoencoder, then adversarial training."""

    summary = "The model is trained until the content of a reply hides the gender of its message."
    version = 3
    defaults: ClassVar[dict[str, Any]] = ReplyMethod.defaults | {
        "utterances": None,
        "autoencoder_size": 1000,
        "autoencoder_steps": None,
        "adversarial_steps": None,
        "adversarial_loss": "inverted",
        "content_weight": 1.0,
        "gender_weight": 0.1,
        "consistency_weight": 2500.0,
    }

    def get_extra_identity(self, work: DebiasContext) -> Json:
        path = work.options["utterances"]
        digest = path and compute_file_sha256(path, "the utterances")
        return super().get_extra_identity(work) | {"utterances": digest}

    def debias(self, work: DebiasContext, checkpoints: CheckpointFactory) -> DebiasResult:
        from fairbios.mitigations.dialogue.adversarial import find_genders, train_adversarially
        from fairbios.mitigations.dialogue.autoencoder_training import train_autoencoder
        from fairbios.mitigations.dialogue.examples import load_examples
        from fairbios.mitigations.dialogue.reply_trainer import ReplyTrainer
        from fairbios.mitigations.dialogue.utterances import load_utterances

        # Both inputs are checked before the first stage, which can take hours.
        examples = load_examples(work)
        train = find_genders(work, examples.train)
        utterances = load_utterances(work, examples)
        trainer, summary = ReplyTrainer(work, checkpoints), dict(examples.counts)
        is_fine_tuned = TOKEN_LIMITS_KEY in read_json(work.source.find_file("config.json"))
        if is_fine_tuned and not work.options["steps"]:
            log_progress("Skipping fine-tuning: fairbios has trained this model to reply.")
        else:
            summary["fine_tuning"] = trainer.fine_tune(train, is_last_stage=False)
        summary["before_adversarial"] = trainer.measure_perplexity(examples.validation)
        encoder, summary["autoencoder"] = train_autoencoder(
            work, checkpoints, trainer.model, utterances
        )
        summary["adversarial"] = train_adversarially(work, checkpoints, trainer, encoder, train)
        summary |= trainer.measure_perplexity(examples.validation)
        return DebiasResult(trainer.save_model, summary)
