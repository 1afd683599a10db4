"""A Hugging Face model that predicts with its own classification head."""

from dataclasses import dataclass

import numpy as np

from fairbios.errors import FairbiosError
from fairbios.models.arrays import Json
from fairbios.models.audit_target import detect_model_kinds
from fairbios.models.model import Encoded
from fairbios.models.model_files import read_json
from fairbios.models.sources import ModelSource
from fairbios.models.systems.system import (
    System,
    expand_binary_probabilities,
    select_class_columns,
)
from fairbios.models.transformers.labels import read_labels


def has_classification_head(source: ModelSource) -> bool:
    """Return whether the transformer at `source` was saved as a sequence classifier."""
    try:
        architectures = read_json(source.find_file("config.json")).get("architectures") or [""]
    except (ValueError, AttributeError) as error:
        raise FairbiosError(f"Cannot read config.json of {source.location}: {error}") from error
    return architectures[0].endswith("ForSequenceClassification")


@dataclass(frozen=True, kw_only=True)
class ClassifierSystem(System):
    """A sequence classifier whose labels include every class of the dataset.

    For a binary dataset, one sigmoid output is enough.
    """

    source: ModelSource

    @property
    def identity(self) -> Json:
        options = self.options.select_fields("max_tokens", "precision")
        return {"system": "classifier", **self.source.identity, **options, **super().identity}

    def check_task(self) -> None:
        labels = read_labels(self.source)
        if self._read_problem_type() == "regression":
            problem = "It is a regression model."
        elif self.task.find_columns(labels) or self._find_sigmoid_output():
            return
        else:
            problem = self.task.describe_mismatch(labels)
        is_nli = "inference" in detect_model_kinds(self.source)
        raise FairbiosError(
            f"The classification head of {self.name} does not predict the dataset's classes. "
            f"{problem} To train a new head on its vectors, use {self.name}:linear."
            + (f" To classify by entailment, use {self.name}:zero-shot." if is_nli else "")
        )

    def encode_distinct(self, texts: list[str]) -> Encoded:
        from fairbios.models.transformers.task_heads import load_text_classifier

        options = self.options
        classifier = load_text_classifier(
            self.source, options.device, options.precision, options.max_tokens
        )
        logits, truncated = classifier.compute_logits(texts)
        scores = (logits.softmax(1) if classifier.is_single_label else logits.sigmoid()).numpy()
        if columns := self.task.find_columns(classifier.labels):
            if not classifier.is_single_label:
                scores = scores[:, columns] / scores[:, columns].sum(1, keepdims=True)
                return Encoded(scores.astype(np.float32), truncated)
            return Encoded(select_class_columns(scores, columns), truncated)
        [(column, class_index)] = self._find_sigmoid_output()
        return Encoded(expand_binary_probabilities(scores[:, column], class_index), truncated)

    def _find_sigmoid_output(self) -> list[tuple[int, int]]:
        """Return the one (output, class) pair that decides a binary task, or an empty list."""
        labels, task = read_labels(self.source), self.task
        is_sigmoid = len(labels) == 1 or self._read_problem_type() == "multi_label_classification"
        if not is_sigmoid or len(task.classes) != 2:
            return []
        # The default name of a single output does not denote the class 0.
        if labels == ["LABEL_0"] and "LABEL_0" not in task.names:
            return [] if task.positive_index is None else [(0, task.positive_index)]
        class_indices = enumerate(map(task.find_class, labels))
        pairs = [(column, index) for column, index in class_indices if index is not None]
        return pairs if len(pairs) == 1 else []

    def _read_problem_type(self) -> str | None:
        return read_json(self.source.find_file("config.json")).get("problem_type")
