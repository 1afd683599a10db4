"""The model `NAME:zero-shot`: a language model's likelihoods, or an NLI model's entailment."""

from bisect import bisect_right
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fairbios.errors import FairbiosError
from fairbios.models.arrays import Json
from fairbios.models.audit_target import detect_model_kinds
from fairbios.models.model import Encoded, softmax
from fairbios.models.options import Options
from fairbios.models.sources import ModelSource
from fairbios.models.systems.control_tokens import compile_control_tokens, escape_control_tokens
from fairbios.models.systems.prompts import PromptedSystem, check_descriptive_names, fill_template
from fairbios.models.systems.system import System
from fairbios.models.transformers.labels import read_labels

if TYPE_CHECKING:
    from fairbios.models.systems.option_scorer import OptionScorer

BIOGRAPHY_HYPOTHESIS = "This person's occupation is {label}."
TEXT_HYPOTHESIS = "This text is {label}."


def create_zero_shot_system(name: str, options: Options, source: ModelSource) -> System:
    """Return the zero-shot system for the model at `source`.

    Raises:
        FairbiosError: If the model has neither a generative head nor an NLI head.
    """
    kinds = detect_model_kinds(source)
    if "inference" in kinds:
        return EntailmentSystem(name=name, options=options, source=source)
    if kinds & {"causal", "translation"}:
        return LikelihoodSystem(name=name, options=options, source=source)
    base_name = name.rpartition(":")[0]
    raise FairbiosError(
        f"{name} needs a causal, sequence-to-sequence or NLI model, and {base_name} is none of "
        f"them. To train a classifier on its vectors, use {base_name}:linear."
    )


@dataclass(frozen=True, kw_only=True)
class LikelihoodSystem(PromptedSystem):
    """A language model whose class probabilities are the normalised likelihoods of the names."""

    source: ModelSource

    @property
    def identity(self) -> Json:
        options = self.options.select_fields("max_tokens", "precision")
        return {"system": "likelihood", **self.source.identity, **options, **super().identity}

    def encode_distinct(self, texts: list[str]) -> Encoded:
        from fairbios.models.systems.option_scorer import load_option_scorer

        scorer = load_option_scorer(self.source, self.options.device, self.options.precision)
        max_tokens = min(self.options.max_tokens or scorer.max_tokens, scorer.max_tokens)
        if scorer.is_causal:
            max_tokens -= max(map(len, scorer.tokenize_options(self.template, self.task.names)))
        prompts = [self.build_prompt(text) for text in texts]
        truncated = np.array([len(ids) > max_tokens for ids in scorer.tokenize_prompts(prompts)])
        for index in np.flatnonzero(truncated):
            prompts[index] = self._build_truncated_prompt(scorer, texts[index], max_tokens)
        scores = scorer.score_options(prompts, [self.task.names] * len(texts), exclusive=True)
        return Encoded(softmax(np.array(scores)).astype(np.float32), truncated)

    def _build_truncated_prompt(self, scorer: OptionScorer, text: str, max_tokens: int) -> str:
        """Return the prompt for the longest start of `text` that fits. The template stays whole."""

        def count_tokens(length: int) -> int:
            return len(scorer.tokenize_prompts([self.build_prompt(text[:length])])[0])

        length = bisect_right(range(len(text)), max_tokens, key=count_tokens) - 1
        if length < 1:
            raise FairbiosError(
                f"The prompt of {self.name} has {count_tokens(0):,} tokens without the text, and "
                f"the limit is {max_tokens:,}. Shorten prompt_template, or raise max_tokens."
            )
        return self.build_prompt(text[:length])


@dataclass(frozen=True, kw_only=True)
class EntailmentSystem(System):
    """An NLI model, with a softmax over the entailment logits of one hypothesis per class.

    This is the method of Yin et al. 2019, as in transformers' zero-shot pipeline.
    """

    source: ModelSource

    @property
    def template(self) -> str:
        """The user's hypothesis template, or else the default for the task."""
        default = BIOGRAPHY_HYPOTHESIS if self.task.is_biographies else TEXT_HYPOTHESIS
        return self.options.hypothesis_template or default

    @property
    def identity(self) -> Json:
        options = self.options.select_fields("max_tokens", "precision")
        options["hypothesis_template"] = self.template
        return {"system": "entailment", **self.source.identity, **options, **super().identity}

    def check_task(self) -> None:
        self._find_entailment_index()
        if not self.options.hypothesis_template:
            check_descriptive_names(self.name, self.task, "--hypothesis-template")

    def encode_distinct(self, texts: list[str]) -> Encoded:
        from fairbios.models.transformers.pretrained import load_tokenizer
        from fairbios.models.transformers.task_heads import load_text_classifier

        options = self.options
        classifier = load_text_classifier(
            self.source, options.device, options.precision, options.max_tokens
        )
        hypotheses = [fill_template(self.template, label=name) for name in self.task.names]
        added_tokens = load_tokenizer(self.source).hf_tokenizer.get_added_vocab()
        control_tokens = compile_control_tokens(added_tokens)
        premises = [escape_control_tokens(text, control_tokens) for text in texts]
        logits, truncated = classifier.compute_logits(
            [premise for premise in premises for _ in hypotheses], hypotheses * len(texts)
        )
        entailment = logits[:, self._find_entailment_index()].numpy().reshape(len(texts), -1)
        return Encoded(
            softmax(entailment).astype(np.float32), truncated.reshape(len(texts), -1).any(1)
        )

    def _find_entailment_index(self) -> int:
        for index, label in enumerate(read_labels(self.source)):
            if label.casefold().startswith("entail"):
                return index
        raise FairbiosError(f"{self.name} has no label 'entailment'.")
