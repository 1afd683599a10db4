"""`System`, which scores texts, and `SystemModel`, which presents one to a study as a `Model`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
from safetensors.numpy import save_file

from fairbios.errors import FairbiosError
from fairbios.models.arrays import (
    FloatArray,
    IndexArray,
    Json,
    ModelInputs,
    validate_texts,
)
from fairbios.models.model import Classifier, Encoder, Examples, Model
from fairbios.models.options import Options
from fairbios.models.systems.task import ClassificationTask
from fairbios.models.training.fit_request import FitRequest


@dataclass(frozen=True, kw_only=True)
class System(Encoder):
    """A classifier that a study does not train. Its vector for a text is the class probabilities.

    The vector is zero if the system predicts no class of the dataset, as for an unparseable answer.
    """

    is_external: ClassVar[bool] = False
    """Whether scoring runs the user's code or contacts a server."""
    accepts_instruction: ClassVar[bool] = False

    name: str
    options: Options
    bound_task: ClassificationTask | None = None
    instruction: str | None = None
    """The text before the prompt, if `accepts_instruction`."""

    @property
    def task(self) -> ClassificationTask:
        """The task that `bind` set."""
        if self.bound_task is None:
            raise FairbiosError(f"{self.name} has no classes. Pass it to a study as a model.")
        return self.bound_task

    @property
    def identity(self) -> Json:
        return {"task": self.task.identity, "instruction": self.instruction}

    def bind(self, task: ClassificationTask, instruction: str | None = None) -> Self:
        """Return a copy that predicts the classes of `task`.

        Raises:
            FairbiosError: If the system cannot predict them.
        """
        system = replace(self, bound_task=task, instruction=instruction)
        system.check_task()
        return system

    def check_task(self) -> None:
        """Raise `FairbiosError` if the system cannot predict the classes of `task`."""


@dataclass(frozen=True)
class SystemPredictor:
    """The `Predictor` of a system. Its outputs are probabilities, not logits."""

    system: System
    stored_scores: Mapping[str, FloatArray] | None = None
    """The probabilities by text, in a study. If None, the system is run."""
    config: Json = field(default_factory=dict)

    def prepare_inputs(self, inputs: ModelInputs, row_indices: IndexArray) -> list[str]:
        return validate_texts(inputs, row_indices)

    def compute_logits(self, batch_source: list[str]) -> FloatArray:
        if not batch_source:
            return np.empty((0, len(self.system.task.classes)), np.float32)
        if self.stored_scores is None:
            return self.system.encode(batch_source).vectors
        return np.array([self.stored_scores[text] for text in batch_source])

    def compute_representations(self, batch_source: list[str]) -> FloatArray:
        raise FairbiosError(f"{self.system.name} is a fixed system, and has no representation.")

    def get_word_weights(self) -> None:
        return None

    def compute_attention(self, texts: list[str]) -> None:
        return None


class SystemModel(Model):
    """The model whose `fit` returns its `system` unchanged. It reads texts.

    Args:
        system: The fixed system.
        stored_scores: See `SystemPredictor`.
        summary: The training summary of its classifier.
    """

    is_fixed = True
    # The encode stage runs the system, so a fit only reads its scores.
    uses_gpu = False

    def __init__(
        self,
        system: System,
        stored_scores: Mapping[str, FloatArray] | None = None,
        summary: Json | None = None,
    ) -> None:
        super().__init__(system.name, system.options)
        self.system = system
        self._stored_scores = stored_scores
        self._summary = summary or {}

    @property
    def identity(self) -> Json:
        return {"model": "system", **self.system.identity}

    def restore(self, identity: Json) -> SystemModel:
        """Return the model with the task and instruction of a saved `identity`."""
        task = ClassificationTask(**identity["task"])
        return SystemModel(self.system.bind(task, identity["instruction"]))

    def fit(
        self, train: Examples, validation: Examples | None = None, *, classes: int, **_: Any
    ) -> Classifier:
        """Return the system as a classifier, which also predicts classes that `train` lacks."""
        predictor = SystemPredictor(self.system, self._stored_scores)
        return Classifier(self, predictor, classes, list(range(classes)), dict(self._summary))

    def train(self, request: FitRequest) -> NoReturn:
        raise FairbiosError(f"{self.name} is a fixed system, and cannot be trained.")

    def save_weights(self, network: Any, path: Path) -> None:
        save_file({}, path)

    def load_weights(self, config: Json, path: Path) -> SystemPredictor:
        return SystemPredictor(self.system)


def select_class_columns(scores: Any, columns: Sequence[int]) -> FloatArray:
    """Return `scores[:, columns]`, with zero rows where another column has the highest score."""
    selected = scores[:, columns]
    is_predicted = selected.max(1, keepdims=True) >= scores.max(1, keepdims=True)
    return (selected * is_predicted).astype(np.float32)


def expand_binary_probabilities(probabilities: Any, positive_index: int) -> FloatArray:
    """Return both classes' columns, from those of one. At 0.5, that class is predicted."""
    positive = np.asarray(probabilities, np.float32)
    negative = np.where(positive == 0.5, np.nextafter(positive, np.float32(0)), 1 - positive)
    return np.stack([negative, positive] if positive_index else [positive, negative], -1)
