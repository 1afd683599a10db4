"""The interface of debiasing methods: their base class, context and result.

Importing a method does not import torch, which keeps planning fast.
"""

from abc import abstractmethod
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fairbios.mitigations.encoders.attribute_words import AttributeWords
from fairbios.mitigations.mitigation import Level, Mitigation
from fairbios.models.arrays import Json
from fairbios.models.classifiers.fine_tuned import FineTunedTransformer
from fairbios.models.classifiers.gru import Gru
from fairbios.models.model import Model
from fairbios.models.options import Options
from fairbios.models.sentence_modules.config import (
    get_modules_identity,
    is_static_encoder,
    resolve_pooling,
)
from fairbios.models.sources import ModelSource
from fairbios.models.training.checkpoint import Checkpoint
from fairbios.models.transformers.frozen import FrozenTransformer
from fairbios.models.word_vectors.encoder import MeanWordVectors
from fairbios.resources.benchmark_files import BenchmarkFiles, DataFile
from fairbios.resources.corpus import Corpus
from fairbios.resources.word_lists import read_word_lists
from fairbios.settings.debias import DebiasSettings

CheckpointFactory = Callable[[str], Checkpoint]
"""Returns the checkpoint with the given name. Checkpoints are private to one run."""


@dataclass(frozen=True)
class DebiasContext:
    """The inputs of one run of a debiasing method.

    Attributes:
        method: The method that runs.
        source: The base model or word vectors.
        settings: The debiasing settings.
        corpus: The sentences to sample from.
    """

    method: EncoderMitigation
    source: ModelSource
    settings: DebiasSettings
    corpus: Corpus

    @cached_property
    def options(self) -> dict[str, Any]:
        """The options in `method.defaults`, with the values from `settings` where it sets them."""
        overrides = self.settings.get_method_options()
        return {
            name: overrides.get(name, default) for name, default in self.method.defaults.items()
        }

    @cached_property
    def attribute_words(self) -> AttributeWords:
        """The word lists of the attribute to remove."""
        word_lists = read_word_lists(self.settings.word_lists)
        return AttributeWords(
            self.settings.debias_attribute, word_lists, BenchmarkFiles(self.settings.data)
        )

    @cached_property
    def model_options(self) -> Options:
        """The options for running the base model, with the method's `max_tokens`."""
        options = self.settings.get_model_options()
        if "pooling" in self.method.model_options:
            options = resolve_pooling(self.source, options)
        return replace(options, max_tokens=self.options.get("max_tokens"))

    @property
    def rng(self) -> np.random.Generator:
        """A newly seeded generator on each access, so that a resumed run repeats its draws."""
        return np.random.default_rng(self.settings.seed)

    @cached_property
    def identity(self) -> Json:
        """The inputs that determine the result, except the method name and the base model."""
        identity = self.options | self.model_options.select_fields(*self.method.model_options)
        identity["words"] = self.attribute_words.get_identity(
            self.method.get_data_files(self.attribute_words)
        )
        if not self.method.is_static:
            identity["seed"] = self.settings.seed
            if modules := get_modules_identity(self.source):
                identity["modules"] = modules
        if "pooling" in self.method.model_options and self.model_options.prompt is not None:
            identity["prompt"] = self.model_options.prompt
        if self.method.reads_corpus:
            identity["corpus"] = self.corpus.identity
        return {"version": self.method.version, **identity, **self.method.get_extra_identity(self)}


class DebiasResult(NamedTuple):
    """The output of a method: a function that saves the model, and summary statistics."""

    save: Callable[[Path], None]
    """Writes the model's files into the given directory."""
    summary: Json


class EncoderMitigation(Mitigation):
    """The base class of methods that debias a transformer or static word vectors.

    A subclass sets `summary` and `defaults`, and implements `debias`.
    """

    level = Level.ENCODER
    is_static: ClassVar[bool] = False
    """Whether the method debiases static word vectors. Such methods use no random seed."""
    preserves_weights: ClassVar[bool] = False
    """Whether the method only adds a last-layer edit, so the base model's vectors are reusable."""
    defaults: ClassVar[dict[str, Any]]
    """The `MethodOptions` that the method reads, with defaults. None is derived from the data."""
    model_options: ClassVar[tuple[str, ...]] = ()
    """The names of the model options that the method reads."""

    @property
    def reads_corpus(self) -> bool:
        """Whether the method samples sentences from the corpus."""
        return "sentences" in self.defaults

    def get_incompatibility_reason(self, source: ModelSource) -> str | None:
        """Return why the method cannot debias `source`, or None if it can.

        The text is part of job fingerprints, as is that of `refusal`.
        """
        if source.is_word_vectors and not self.is_static:
            return "it holds word vectors, which take hard-debias or kernel-debias"
        if not self.is_static and is_static_encoder(source):
            return "it holds static embeddings, which take hard-debias or kernel-debias"
        return None

    def validate_settings(self, settings: DebiasSettings) -> None:
        """Raise a FairbiosError if `fairbios debias` cannot run the method with `settings`."""

    def get_extra_identity(self, work: DebiasContext) -> Json:
        """Return entries that extend or replace those of `work.identity`, such as file digests."""
        return {}

    def get_data_files(self, attribute_words: AttributeWords) -> list[DataFile]:
        """Return the published word lists that the method reads."""
        return attribute_words.swap_files

    @abstractmethod
    def debias(self, work: DebiasContext, checkpoints: CheckpointFactory) -> DebiasResult:
        """Debias the model `work.source`.

        Args:
            work: The base model, options, word lists and corpus of this run.
            checkpoints: Returns a named checkpoint, for resuming an interrupted run.

        Returns:
            The function that saves the debiased model, and the summary for debiased.json.
        """

    def refusal(self, model: Model) -> str | None:
        source_owner = model.encoder or model
        if self.is_static and not isinstance(source_owner, MeanWordVectors | Gru):
            return f"{model.name} reads no static word vectors"
        if not self.is_static and not isinstance(
            source_owner, FrozenTransformer | FineTunedTransformer
        ):
            return f"{model.name} has no transformer to debias"
        reason = self.get_incompatibility_reason(get_model_source(model))
        return reason and f"{model.name} does not suit it: {reason}"


def get_model_source(model: Model) -> ModelSource:
    """Return the weights or vectors of a model that an `EncoderMitigation` accepts."""
    source_owner: Any = model.encoder or model
    return source_owner.source


def replace_model_source(model: Model, source: ModelSource) -> Model:
    """Return a copy of `model`, with the same name, that loads from `source`."""
    model_copy = copy(model)
    model_copy.encoder = copy(model.encoder)
    vars(model_copy.encoder or model_copy)["source"] = source
    return model_copy
