"""`TrainedArm`: prediction with a trained arm, and its serialisation."""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from fairbios.errors import FairbiosError
from fairbios.mitigations.arm import Arm
from fairbios.mitigations.decision_rules import DecisionRule, Scores
from fairbios.mitigations.mitigation import Level
from fairbios.mitigations.scorer import Eraser, Scorer
from fairbios.models.arrays import FloatArray, IndexArray, Json, ModelInputs, resolve_row_indices
from fairbios.models.classifier import ModelTransform, load_classifier, restore_model
from fairbios.models.model import Classifier, Model, describe_model
from fairbios.models.projection import Projection
from fairbios.models.sources import ModelSource, resolve_vectors_source

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
ARM_METADATA_FILE = "arm.json"
ARM_ARRAYS_FILE = "arm.safetensors"
# The keys are stored: as "parts" in `ARM_METADATA_FILE`, and in the classifiers' file names.
_SCORER_FIELD_BY_PART = {
    "classifier": "classifier",
    "body": "backbone",
    "guesser": "group_classifier",
}
_RULE_ARRAY_PREFIX = "rule/"
_PREDICTION_BATCH_SIZE = 20_000

RowSelection = Sequence[int] | NDArray[Any] | None


class Predictions(NamedTuple):
    """The output of `TrainedArm.predict_inputs`.

    Attributes:
        probabilities: The [row, class] probabilities.
        decisions: The predicted class indices. Post-processing can override the argmax.
            It is -1 where a fixed system predicts no class, and the probabilities are then 0.
    """

    probabilities: FloatArray
    decisions: IndexArray


@dataclass(frozen=True)
class TrainedArm:
    """A classifier that was trained with an arm's mitigations, and applies them in prediction.

    Attributes:
        arm: The mitigations.
        model: The model that was trained.
        classes: The name of each class.
        group_names: The name of each group.
        scorer: The components that map inputs to scores.
        rule: The parameters of the decision step, if the arm has one.
        summary: Training statistics for the report.
        rewrite_settings: The `scrub_level`, `keep_contacts` and `rules` of the training dataset.
            Also `label_terms` for biographies, and `identities` for labelled texts.
    """

    arm: Arm
    model: Model
    classes: list[str]
    group_names: list[str]
    scorer: Scorer
    rule: DecisionRule | None
    summary: Json
    rewrite_settings: Json = field(default_factory=dict)

    @property
    def classifier(self) -> Classifier:
        """The classifier of the task, without the other components of `scorer`."""
        return self.scorer.classifier

    def predict(
        self,
        texts: Sequence[str] | pl.DataFrame,
        names: Sequence[str | None] | None = None,
        groups: Sequence[str | None] | None = None,
    ) -> pl.DataFrame:
        """Classify raw texts, with the preprocessing and the mitigations of training.

        Args:
            texts: The texts, or a polars or pandas table with the column `text` and, optionally,
                `name` and `group`.
            names: The name of each text's subject, which helps scrubbing to find it.
            groups: The group of each text. It is read only if the arm needs it to predict.

        Returns:
            One row per text: `prediction`, and the probability of each class as `p_CLASS`.
            All are null for a biography without a word that the model knows.

        Raises:
            FairbiosError: If an argument is invalid, a text is empty, or the arm needs groups and
                none are passed.
        """
        # Deferred, so that training does not import the rewriting rules.
        from fairbios.mitigations.prediction import (
            build_input_table,
            build_prediction_table,
            find_unknown_texts,
            nullify_predictions,
            parse_groups,
            preprocess_texts,
            reject_empty_texts,
        )

        table = build_input_table(texts, names, groups)
        reject_empty_texts(table["text"], self.rewrite_settings)
        group_indices = None
        if self.arm.needs_attribute_to_predict:
            group_indices = parse_groups(table, self.arm, self.group_names)

        unknown_indices: list[int] = []

        def predict_batch(start: int) -> Predictions:
            batch = slice(start, start + _PREDICTION_BATCH_SIZE)
            inputs: ModelInputs = preprocess_texts(table[batch], self.arm, self.rewrite_settings)
            if encoder := self.model.encoder:
                inputs = encoder.encode(list(inputs)).vectors
            # For labels such as toxicity, the absence of every known word is evidence.
            if not self.rewrite_settings.get("identities"):
                unknown_indices.extend(
                    (start + find_unknown_texts(self.classifier, inputs)).tolist()
                )
            batch_groups = None if group_indices is None else group_indices[batch]
            predictions = self.predict_inputs(inputs, groups=batch_groups)
            unknown_indices.extend((start + np.flatnonzero(predictions.decisions < 0)).tolist())
            return predictions

        batch_starts = range(0, table.height, _PREDICTION_BATCH_SIZE)
        predictions = build_prediction_table(self.classes, map(predict_batch, batch_starts))
        return nullify_predictions(predictions, unknown_indices, self.model.is_fixed)

    def predict_inputs(
        self,
        inputs: ModelInputs,
        row_indices: RowSelection = None,
        groups: IndexArray | None = None,
    ) -> Predictions:
        """Classify preprocessed inputs.

        Args:
            inputs: Texts or vectors in the form of `TrainingData.inputs`.
            row_indices: The rows to classify. The default is all rows.
            groups: The group index of each row of `inputs`.

        Raises:
            FairbiosError: If the arm needs `groups`, and they are missing or invalid.
        """
        return self.apply_rule(self.compute_scores(inputs, row_indices, groups))

    def compute_scores(
        self,
        inputs: ModelInputs,
        row_indices: RowSelection = None,
        groups: IndexArray | None = None,
    ) -> Scores:
        """Return the input of `apply_rule`. The arguments are those of `predict_inputs`."""
        row_indices = resolve_row_indices(inputs, row_indices)
        if not self.arm.needs_attribute_to_predict:
            groups = None
        elif groups is None or len(groups) != len(inputs):
            raise FairbiosError(f"The arm {self.arm.name} needs the group of every input.")
        else:
            groups = np.asarray(groups)[row_indices]
        return self.scorer.compute_scores(inputs, row_indices, groups, len(self.group_names))

    def apply_rule(self, scores: Scores) -> Predictions:
        """Return the predictions for `scores`, after any post-processing."""
        decisions = scores.top_classes
        for step in self.arm.get_steps(Level.DECISIONS):
            decisions = step.apply_rule(self.rule, scores)
        return Predictions(
            scores.probabilities, np.where(scores.probabilities.any(1), decisions, -1)
        )

    def compute_representations(
        self, inputs: ModelInputs, row_indices: RowSelection = None
    ) -> FloatArray | None:
        """Return the input of the last linear layer for `inputs[row_indices]`.

        That of `bow` is too large for a dense matrix. If it was fitted with erasure, and not loaded
        from disk, the result is the columns of the 300 most frequent words, and otherwise None.
        """
        return self.scorer.compute_representations(inputs, resolve_row_indices(inputs, row_indices))

    def save(self, folder: str | Path, rewriting: Mapping[str, Any] | None = None) -> None:
        """Write the arm as JSON and safetensors files, which `fairbios.load_arm` reads.

        Args:
            folder: The output directory. An arm that is already in it is overwritten.
            rewriting: The settings to save instead of `rewrite_settings`.
        """
        classifiers = {
            part: classifier
            for part, field_name in _SCORER_FIELD_BY_PART.items()
            if (classifier := getattr(self.scorer, field_name))
        }
        metadata = {
            "format": FORMAT_VERSION,
            "arm": self.arm.name,
            "steps": self.arm.get_identity(),
            **describe_model(self.model),
            "classes": self.classes,
            "groups": self.group_names,
            "parts": list(classifiers),
            "summary": self.summary,
            "rewriting": dict(self.rewrite_settings if rewriting is None else rewriting),
        }
        if self.arm.get_steps(Level.ENCODER):
            metadata["debiased"] = _describe_debiased_model(self.model)
        rule_arrays = self.rule.arrays if self.rule else {}
        arrays = {_RULE_ARRAY_PREFIX + name: array for name, array in rule_arrays.items()}
        if eraser := self.scorer.eraser:
            arrays |= {"reads": eraser.projection.reads, "writes": eraser.projection.writes}
            arrays |= {} if eraser.centre is None else {"centre": eraser.centre}
        # The metadata is deleted first and written last, so an interrupted save cannot be loaded.
        metadata_path, arrays_path = Path(folder, ARM_METADATA_FILE), Path(folder, ARM_ARRAYS_FILE)
        metadata_path.unlink(missing_ok=True)
        for part, classifier in classifiers.items():
            classifier.save(folder, part)
        save_file({name: array.copy() for name, array in arrays.items()}, arrays_path)
        metadata_path.write_text(json.dumps(metadata))


def load_trained_arm(
    directory: str | Path,
    device: str = "auto",
    resolve_source: Callable[[str], ModelSource] | None = None,
) -> TrainedArm:
    """Load an arm that `TrainedArm.save` wrote.

    Args:
        directory: The directory of the saved arm.
        device: The device to run the model on.
        resolve_source: Maps the fingerprint of a debiased model to its source. By default, the
            model is loaded from the path that it had when the arm was saved.

    Raises:
        FairbiosError: If the files are missing, corrupt or of another format version, or if the
            encoder or the word vectors have changed since training.
    """
    try:
        metadata = json.loads(Path(directory, ARM_METADATA_FILE).read_bytes())
        if metadata["format"] != FORMAT_VERSION:
            raise FairbiosError(
                f"{directory} has format {metadata['format']}; this version reads {FORMAT_VERSION}."
            )
        arm = _restore_arm(metadata, directory)
        transform = None
        if "debiased" in metadata:
            transform = _build_debiased_transform(metadata["debiased"], resolve_source)
        model = restore_model(metadata, directory, device, transform)
        classifiers = {
            part: load_classifier(directory, device, part, transform)
            for part in _SCORER_FIELD_BY_PART
            if part in metadata["parts"]
        }
        arrays = load_file(Path(directory, ARM_ARRAYS_FILE))
        eraser = rule = None
        if "reads" in arrays:
            eraser = Eraser(arrays.get("centre"), Projection(arrays["reads"], arrays["writes"]))
        if arm.get_steps(Level.DECISIONS):
            rule_arrays = {
                name.removeprefix(_RULE_ARRAY_PREFIX): array
                for name, array in arrays.items()
                if name.startswith(_RULE_ARRAY_PREFIX)
            }
            rule = DecisionRule(rule_arrays, metadata["summary"]["decisions"])
        scorer = Scorer(
            classifiers["classifier"],
            backbone=classifiers.get("body"),
            eraser=eraser,
            group_classifier=classifiers.get("guesser"),
        )
        return TrainedArm(
            arm=arm,
            model=model,
            classes=metadata["classes"],
            group_names=metadata["groups"],
            scorer=scorer,
            rule=rule,
            summary=metadata["summary"],
            rewrite_settings=metadata["rewriting"],
        )
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        raise FairbiosError(f"{directory} contains no readable arm: {error}") from error


def _restore_arm(metadata: Json, directory: str | Path) -> Arm:
    """Rebuild the arm, allowing for default strengths and versions that changed since saving."""
    arm = Arm.parse(metadata["arm"])
    for name, identity in metadata["steps"]:
        step = arm.steps[name]
        if step.dial and identity.get("strength", step.strength) != step.strength:
            arm = arm.with_strengths({name: identity["strength"]})
        runs_in_prediction = step in arm.rewriters or step.level == Level.DECISIONS
        if runs_in_prediction and identity.get("version", step.version) != step.version:
            log.warning(
                "%s has changed since %s was trained, so predictions may differ.", name, directory
            )
    return arm


def _describe_debiased_model(model: Model) -> Json:
    from fairbios.mitigations.encoders.method import get_model_source

    source = get_model_source(model)
    return {"folder": source.name_or_path, "kind": source.kind, "version": source.version}


def _build_debiased_transform(
    description: Json, resolve_source: Callable[[str], ModelSource] | None
) -> ModelTransform:
    """Return a function that replaces a model's source with the described debiased model."""
    from fairbios.mitigations.encoders.method import replace_model_source

    if resolve_source:
        return partial(replace_model_source, source=resolve_source(description["version"]))
    model_directory = description["folder"]
    if not Path(model_directory).is_dir():
        raise FairbiosError(
            f"The arm needs the debiased model in {model_directory}, which does not exist."
        )
    source = resolve_vectors_source(model_directory)
    if description["kind"] == "stored" and source.debiased_metadata:
        # The local copy of a remote store's model is not named after its fingerprint.
        source = ModelSource("stored", source.location, source.debiased_metadata.fingerprint)
    return partial(replace_model_source, source=source)
