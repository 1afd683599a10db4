"""Indexes the result rows of a study by model, arm and metric."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Any

import polars as pl

from fairbios.measures.classification.gaps import MIN_LARGE_CELL_SIZE
from fairbios.measures.classification.grouping import GENDERS, has_other_genders
from fairbios.measures.rows import ResultRow
from fairbios.report.components.estimate import FormattedEstimate, Unit
from fairbios.store.manifest import Manifest
from fairbios.store.studies import get_short_id

# If a model has more arms than this, only its baseline and its recommended arm are featured.
MAX_FEATURED_ARMS = 3
GENDER = "gender"
_GENDER_LABELS = {"F": "women", "M": "men", "nonbinary": "non-binary people"}
GAP_LABELS = {"gap_rms": "RMS TPR gap", "gap_rms_large_cells": "RMS TPR gap of the large samples"}
"""The name of each gap metric in sentences, charts and the terminal."""
_HEADING_SUFFIXES = {"gap_rms": "", "gap_rms_large_cells": ", large samples"}


class ArmResults:
    """The results of one model and arm, for one protected attribute.

    Args:
        rows: The arm's result rows, for all attributes.
        record: The arm's entry in the evaluation manifest.
        attribute: The attribute to select. Rows without an attribute are always included.
    """

    def __init__(
        self,
        rows: pl.DataFrame,
        record: Mapping[str, Any] | None = None,
        attribute: str = GENDER,
    ) -> None:
        self.model, self.mitigation = rows["model"][0], rows["mitigation"][0]
        self.record, self.attribute = record or {}, attribute
        self._all_rows = rows
        self._by_attribute = {self.attribute: self}
        self._by_metric: defaultdict[str, list[ResultRow]] = defaultdict(list)
        self._by_subset: defaultdict[tuple[str, str | None], list[ResultRow]] = defaultdict(list)
        matches_attribute = pl.col("attribute").fill_null(self.attribute) == self.attribute
        # Audit rows are kept separate, as their metric names may collide with the study's.
        is_audit = pl.col("measure").is_not_null() if "measure" in rows.columns else pl.lit(False)
        self.audit_rows = rows.filter(is_audit)
        for row in rows.filter(matches_attribute, ~is_audit).to_dicts():
            self._by_metric[row["metric"]].append(row)
            self._by_subset[row["metric"], row["subset"]].append(row)

    @property
    def name(self) -> str:
        """The model and arm names, for titles and export file names."""
        return f"{self.model}, {self.mitigation}"

    @property
    def is_fixed(self) -> bool:
        """Whether the model is a fixed system, which the study did not train."""
        # The identity of a plugin can be any JSON value.
        identity = self.record.get("identity")
        return isinstance(identity, Mapping) and identity.get("model") == "system"

    @property
    def attribute_label(self) -> str:
        """The attribute in prose, such as "gender and race" for `gender+race`."""
        return self.attribute.replace("+", " and ")

    def select_attribute(self, attribute: str) -> ArmResults:
        """Return the same arm's results for `attribute`."""
        if attribute not in self._by_attribute:
            self._by_attribute[attribute] = ArmResults(self._all_rows, self.record, attribute)
        return self._by_attribute[attribute]

    def get_rows(self, metric: str, **filters: Any) -> list[ResultRow]:
        """Return the rows of `metric` whose columns equal the values in `filters`."""
        if "subset" in filters:
            rows = self._by_subset[metric, filters["subset"]]
        else:
            rows = self._by_metric[metric]
        return [row for row in rows if filters.items() <= row.items()]

    def get_estimate(self, metric: str, unit: Unit, **filters: Any) -> FormattedEstimate:
        """Return the estimate in the first matching row, or an undefined one if none matches."""
        rows = self.get_rows(metric, **filters)
        return FormattedEstimate.from_row(rows[0], unit) if rows else FormattedEstimate(unit)

    @cached_property
    def groups(self) -> list[str]:
        """The groups that a gap compares. With two groups, it is the first minus the second."""
        return [group for group in self._all_groups if group not in self.other_genders]

    @cached_property
    def other_genders(self) -> list[str]:
        """The groups besides F and M, if the attribute is a gender. No gap includes them."""
        return self._all_groups[len(GENDERS) :] if has_other_genders(self._all_groups) else []

    @cached_property
    def _all_groups(self) -> list[str]:
        return list(dict.fromkeys(row["group"] for row in self.get_rows("tpr")))

    def format_group(self, group: str) -> str:
        """Return the label of `group`, such as "women & white" for `F & white`.

        `F` and `M` are expanded only where they are values of the gender attribute.
        """
        return " & ".join(
            _GENDER_LABELS.get(value, value) if attribute == GENDER else value
            for attribute, value in zip_longest(self.attribute.split("+"), group.split(" & "))
        )

    @property
    def binary_group_labels(self) -> list[str]:
        """The labels of the two groups of a signed gap. Empty unless there are exactly two."""
        return list(map(self.format_group, self.groups)) if len(self.groups) == 2 else []

    @property
    def contrast_label(self) -> str:
        """The definition of a gap, such as "women minus men"."""
        return " minus ".join(self.binary_group_labels or ["the highest rate", "the lowest"])

    @property
    def main_gap_metric(self) -> str:
        """The gap metric on which the findings are based."""
        return "gap_rms_large_cells" if self.get_rows("gap_rms_large_cells") else "gap_rms"

    @property
    def excludes_small_cells(self) -> bool:
        """Whether `main_gap_metric` omits the classes that have a small group."""
        return self.main_gap_metric != "gap_rms"

    @property
    def gap_label(self) -> str:
        """The display name of `main_gap_metric`."""
        return GAP_LABELS[self.main_gap_metric]

    @property
    def gap_suffixes(self) -> dict[str, str]:
        """The suffix of a table heading, for `gap_rms` and any different `main_gap_metric`."""
        return {metric: _HEADING_SUFFIXES[metric] for metric in ("gap_rms", self.main_gap_metric)}

    @property
    def main_gap_suffix(self) -> str:
        """The suffix of a table heading whose column is based on `main_gap_metric`."""
        return _HEADING_SUFFIXES[self.main_gap_metric]

    @property
    def gap(self) -> FormattedEstimate:
        """The estimate of `main_gap_metric`."""
        return self.get_estimate(self.main_gap_metric, "points")

    @property
    def noise_floor(self) -> FormattedEstimate:
        """The expected `gap` of a fair model at the same sample sizes."""
        return self.get_estimate(f"{self.main_gap_metric}_noise", "points")

    @property
    def accuracy(self) -> FormattedEstimate:
        """The overall accuracy."""
        return self.get_estimate("accuracy", "percent")

    def get_significant_gaps(self) -> list[ResultRow]:
        """Return the significant per-class TPR gaps, by descending distance of the CI from 0."""
        significant_rows = [
            row
            for row in self.get_rows("tpr_gap")
            if FormattedEstimate.from_row(row, "change").get_significant_sign()
        ]
        return sorted(significant_rows, key=lambda row: -min(abs(row["low"]), abs(row["high"])))

    def has_significant_gap(self) -> bool:
        """Return whether the RMS TPR gap or any per-class TPR gap is significant."""
        return bool(self.gap.get_significant_sign() or self.get_significant_gaps())

    @property
    def flags(self) -> list[dict[str, Any]]:
        """The flags that the evaluation raised for this arm."""
        return self.record.get("flags", [])

    def get_flag(self, kind: str) -> dict[str, Any] | None:
        """Return the arm's first flag of `kind`, if any."""
        return next((flag for flag in self.flags if flag["kind"] == kind), None)

    @property
    def steps_needing_attribute(self) -> list[str]:
        """Which of "train" and "predict" require the protected attribute."""
        needs_attribute = self.record.get("needs_attribute", {})
        return [step for step in ("train", "predict") if needs_attribute.get(step)]

    @property
    def needs_attribute_to_predict(self) -> bool:
        """Whether the arm requires the protected attribute at prediction time."""
        return "predict" in self.steps_needing_attribute


def has_large_cells(gap_row: ResultRow) -> bool:
    """Return whether every group in the class has at least `MIN_LARGE_CELL_SIZE` rows."""
    return gap_row["smallest_cell"] >= MIN_LARGE_CELL_SIZE


@dataclass(frozen=True)
class ModelResults:
    """The results of all arms of one model, with the baseline first."""

    arms: list[ArmResults]
    accuracy_budget: float | None
    """The maximum accuracy loss of a recommended arm."""
    max_flip_rate: float | None = None
    """The maximum counterfactual flip rate of a recommended arm that is not group-aware."""
    group_aware: bool = False
    """Whether a group-aware arm can be recommended."""

    @property
    def baseline(self) -> ArmResults:
        """The unmitigated arm, `none`."""
        return self.arms[0]

    @property
    def model(self) -> str:
        """The name of the model."""
        return self.baseline.model

    @property
    def recommended(self) -> ArmResults:
        """The recommended arm, or the baseline if there is none."""
        return next((arm for arm in self.arms if arm.record.get("recommended")), self.baseline)

    @property
    def featured_arms(self) -> list[ArmResults]:
        """The arms whose charts and tables appear in the main sections of the page."""
        features_all = len(self.arms) <= MAX_FEATURED_ARMS
        return [
            arm for arm in self.arms if features_all or arm in (self.baseline, self.recommended)
        ]


@dataclass(frozen=True)
class StudyResults:
    """The result rows of a study, with its dataset and evaluation manifests and its settings."""

    rows: pl.DataFrame
    dataset: Manifest
    evaluation: Manifest
    settings: dict[str, Any]

    @cached_property
    def arms(self) -> list[ArmResults]:
        """The arms of all models, in the order of the evaluation manifest."""
        records = {(arm["model"], arm["mitigation"]): arm for arm in self.details["arms"]}
        partitions = self.rows.partition_by("model", "mitigation", as_dict=True)
        return [ArmResults(partitions[key], records[key]) for key in records if key in partitions]

    @property
    def details(self) -> dict[str, Any]:
        """The details in the evaluation manifest."""
        return self.evaluation.details

    @property
    def id(self) -> str:
        """The id that `--study` accepts."""
        return get_short_id(self.evaluation.output)

    def list_method_names(self, mitigation: str) -> list[str]:
        """Return the steps of the arm `mitigation`, and of the candidates that any model chose."""
        arms = (arm for arm in self.arms if arm.mitigation == mitigation)
        specs = [mitigation, *(name for arm in arms for name in arm.record.get("chosen", {}))]
        steps = (step.partition("=")[0] for spec in specs for step in spec.split("+"))
        return list(dict.fromkeys(steps))

    @cached_property
    def model_results(self) -> list[ModelResults]:
        """The arms, grouped by model."""
        limits = self.settings.get("accuracy_budget"), self.settings.get("max_flip_rate")
        group_aware = self.settings.get("group_aware", False)
        return [
            ModelResults([arm for arm in self.arms if arm.model == model], *limits, group_aware)
            for model in dict.fromkeys(arm.model for arm in self.arms)
        ]

    @cached_property
    def featured_arms(self) -> list[ArmResults]:
        """The featured arms of all models."""
        return [arm for results in self.model_results for arm in results.featured_arms]

    @cached_property
    def additional_attributes(self) -> list[str]:
        """The attributes and intersections with TPR gaps, other than gender."""
        attributes = self.rows.filter(metric="tpr_gap")["attribute"].unique(maintain_order=True)
        return [attribute for attribute in attributes if attribute != GENDER]
