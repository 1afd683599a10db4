"""A stored study's arms: their configurations, result rows and predictions.

The manifests are traced from the results, so this needs neither the models nor the settings file.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from fairbios.bios.dataset import read_output_table
from fairbios.bios.groups.identity_groups import IdentityGroups, split_groups
from fairbios.errors import FairbiosError
from fairbios.jobs.comparison.stored_dataset import StoredDataset
from fairbios.jobs.datasets.biographies import BiographyDataset
from fairbios.jobs.datasets.labelled_texts import LabelledTextDataset
from fairbios.measures.baseline import BASELINE_ARM_NAME
from fairbios.measures.changes.evaluations import COMPARED_METRICS, Evaluation
from fairbios.measures.classification.grouping import Grouping
from fairbios.measures.results import read_results
from fairbios.store.concurrency import map_requests
from fairbios.store.manifest import Manifest, Output
from fairbios.store.store import Store
from fairbios.store.studies import get_short_id


@dataclass(frozen=True, eq=False)
class StoredStudy:
    """The study whose evaluate stage wrote `manifest`."""

    store: Store
    manifest: Manifest

    @property
    def reference(self) -> str:
        """The argument of `fairbios compare` that selects this study."""
        return f"{self.store.url}@{get_short_id(self.manifest.output)}"

    @cached_property
    def dataset(self) -> StoredDataset:
        """The dataset version of the study."""
        return StoredDataset(self.store, self.store.read_manifest(self.manifest.inputs[0]))

    @cached_property
    def results(self) -> pl.DataFrame:
        """The result rows."""
        return read_results(self.store, self.manifest.output)

    @cached_property
    def arms(self) -> list[StoredArm]:
        """The arms of all models."""
        return [StoredArm(self, record) for record in self.manifest.details["arms"]]

    @property
    def group_specs(self) -> list[str]:
        """The further attributes of biographies. Estimated race is not in the dataset."""
        settings = self.manifest.settings
        specs = settings.get("groups", [])
        return [s for s in specs if not (settings.get("name_tables") and "race" in s.split("+"))]

    @cached_property
    def input_manifests(self) -> dict[Output, Manifest]:
        """The manifests of the fits, selections and debiased models, in the order of the arms."""
        outputs = [o for o in self.manifest.inputs if o.directory in ("predictions", "debiased")]
        manifests = map_requests(self.store, self.store.read_manifest, outputs)
        return dict(zip(outputs, manifests, strict=True))

    def read_groupings(self, group_specs: list[str]) -> tuple[list[Grouping], np.ndarray]:
        """Return the groupings of all rows, and a mask of the rows that the flip rate counts."""
        dataset = self.dataset.manifest
        if self.dataset.adapter_class is BiographyDataset:
            adapter = BiographyDataset(dataset.output, tuple(group_specs))
            groupings = adapter.read_evaluation_rows(self.store)[1]
            return groupings, groupings[0].contrast.codes >= 0
        groups = IdentityGroups(dataset.details["terms"], self.manifest.settings["targeted"])
        groupings = LabelledTextDataset(dataset.output, groups).read_evaluation_rows(self.store)[1]
        swapped_groups = {group for cycles in groups.swap_cycles for group in cycles[0]}
        swapped_groups.intersection_update(groups.targeted_term_groups)
        mask = [not swapped_groups.isdisjoint(split_groups(name)) for name in groupings[0].names]
        return groupings, np.array(mask)[groupings[0].codes]


@dataclass(frozen=True, eq=False)
class StoredArm:
    """One arm of one model. `record` is its entry in the study's `details["arms"]`."""

    study: StoredStudy
    record: dict[str, Any]

    @property
    def model(self) -> str:
        """The model's name."""
        return str(self.record["model"])

    @property
    def mitigation(self) -> str:
        """The arm's name."""
        return str(self.record["mitigation"])

    @property
    def has_predictions(self) -> bool:
        """False for a study of release 0.1.0, which does not record its fits."""
        return "saved" in self.record

    @property
    def folds(self) -> int | None:
        """The number of folds, or None if the test split was evaluated."""
        return self._first_fit.settings["folds"]

    @property
    def is_fixed(self) -> bool:
        """Whether the model is a fixed system."""
        return bool(self.record["identity"].get("model") == "system")

    @property
    def baseline(self) -> StoredArm:
        """The same model's arm without a mitigation."""
        key = self.model, BASELINE_ARM_NAME
        return next(arm for arm in self.study.arms if (arm.model, arm.mitigation) == key)

    @property
    def is_fitted(self) -> bool:
        """Whether the predictions depend on the training rows. A fixed system's may not."""
        record = self.record
        return bool(not self.is_fixed or record["needs_attribute"]["train"] or record["chosen"])

    @cached_property
    def results(self) -> pl.DataFrame:
        """The result rows of `COMPARED_METRICS`."""
        rows = self.study.results.filter(
            pl.col("metric").is_in(COMPARED_METRICS), model=self.model, mitigation=self.mitigation
        )
        # An audit's metric can have the same name as a study's.
        return rows.filter(pl.col("measure").is_null()) if "measure" in rows else rows

    @cached_property
    def configuration(self) -> dict[str, Any]:
        """Everything besides the data that determines the predictions, by its name in messages."""
        fit, study = self._first_fit, self.study
        fits, candidates, selection_settings = [fit], [self.record["saved"]], None
        if self._selection:
            selection, trials = self._selection
            fits += trials
            candidates = dict(selection.settings["among"])[self.mitigation]
            if len(candidates) > 1:
                selection_settings = selection.settings | {"among": None}
        identities = {
            name: identity
            for manifest in fits
            for name, identity in manifest.settings["arms"].items()
            if name in candidates
        }
        is_baseline = self.mitigation == BASELINE_ARM_NAME
        return {
            "the model": self.record["identity"],
            "the mitigation": [identities, self._list_debias_settings()],
            "the targets": None if is_baseline else study.manifest.settings.get("targeted"),
            "the selection settings": selection_settings,
            "the seeds": study.manifest.details["seeds"] if self.is_fitted else None,
            "the fairbios version": [fit.stage_version, self.record["versions"]["fairbios"]],
        }

    def read_evaluation(self, group_specs: list[str]) -> Evaluation:
        """Return the evaluated rows with their predictions, and the groupings of `group_specs`.

        Raises:
            FairbiosError: A stored file is corrupt, or does not reproduce the study's accuracy.
        """
        study = self.study
        rows = study.dataset.rows.select("id", "text", "label").with_row_index()
        tables = [
            table.join(rows, "id", validate="1:1").sort("index")
            for table in self._read_predictions()
        ]
        accuracy = np.mean([t["prediction"].eq_missing(t["label"]).mean() for t in tables])
        if not np.isclose(accuracy, self.results.filter(metric="accuracy")["value"].item()):
            raise FairbiosError(
                f"The stored predictions of {self.model} with {self.mitigation} in "
                f"{study.reference} do not match its results. Rerun that study with --force fit."
            )
        indices = tables[0]["index"].to_numpy()
        groupings, is_swappable = study.read_groupings(group_specs)
        return Evaluation(
            self._first_fit.details["classes"],
            tables[0]["text"],
            tables[0]["label"],
            [grouping.select_rows(indices) for grouping in groupings],
            [table["prediction"] for table in tables],
            [table["is_flipped"].to_numpy() for table in tables],
            is_swappable[indices],
            study.manifest.settings.get("targeted"),
        )

    @property
    def _first_fit(self) -> Manifest:
        return self.study.input_manifests[Output.parse(self.record["fit"])]

    @cached_property
    def _selection(self) -> tuple[Manifest, list[Manifest]] | None:
        """The manifests of the model's selection job and of its trials, if it has one."""
        store = self.study.store
        for selection in self.study.input_manifests.values():
            if self.mitigation in dict(selection.settings.get("among", [])):
                trials = list(map_requests(store, store.read_manifest, selection.inputs))
                if any(trial.settings["model"] == self.record["identity"] for trial in trials):
                    return selection, trials
        return None

    def _list_model_fits(self) -> list[Manifest]:
        """Return the model's fits. A debiased encoder's do not have the model's identity.

        The inputs list each model's jobs together, starting with the first fit of its first arm.
        """
        manifests = list(self.study.input_manifests.values())
        index_by_path = {str(manifest.output): index for index, manifest in enumerate(manifests)}
        starts = {arm.model: index_by_path[arm.record["fit"]] for arm in reversed(self.study.arms)}
        start = starts[self.model]
        end = min((index for index in starts.values() if index > start), default=None)
        return [manifest for manifest in manifests[start:end] if "arms" in manifest.details]

    def _list_debias_settings(self) -> list[dict[str, Any]]:
        """Return the distinct settings of the arm's debiasing methods, without their inputs."""
        distinct_settings = []
        for manifest in self.study.input_manifests.values():
            if manifest.settings.get("method") in self.mitigation.split("+"):
                reads_dataset = self.study.dataset.manifest.output in manifest.inputs
                ignored_keys = {"model", "corpus"} if reads_dataset else {"model"}
                settings = {k: v for k, v in manifest.settings.items() if k not in ignored_keys}
                if settings not in distinct_settings:
                    distinct_settings.append(settings)
        return distinct_settings

    def _read_predictions(self) -> list[pl.DataFrame]:
        """Return each seed's `id`, `prediction` and `is_flipped`, from all folds."""
        seeds, fold_indices = self.study.manifest.details["seeds"], range(self.folds or 1)
        candidates = [self.record["saved"]] * len(seeds) * len(fold_indices)
        if self._selection:
            candidates = self._selection[0].details["chosen"][self.mitigation]
        fits = {
            (fit.settings["seed"], fit.settings["fold"], name): fit
            for fit in self._list_model_fits()
            for name in fit.details["arms"]
        }
        tables: dict[int, list[pl.DataFrame]] = {seed: [] for seed in seeds}
        for (seed, fold), name in zip(product(seeds, fold_indices), candidates, strict=True):
            fit = fits[seed, fold, name]
            filename = f"predictions-{list(fit.details['arms']).index(name)}.parquet"
            columns = ["id", "decision", "swapped_decision"]
            table = read_output_table(self.study.store, fit, filename, columns)
            class_names = dict(enumerate(fit.details["classes"]))
            decision = pl.col("decision")
            tables[seed].append(
                table.select(
                    "id",
                    prediction=decision.replace_strict(class_names, default=None),
                    is_flipped=decision != pl.col("swapped_decision"),
                )
            )
        return [pl.concat(fold_tables) for fold_tables in tables.values()]
