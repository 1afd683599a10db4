"""Measures the change between two arms, and attributes it to the data and to the model."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

import polars as pl

from fairbios.jobs.comparison.stored_study import StoredArm, StoredStudy
from fairbios.measures.changes.evaluations import KEY_COLUMNS, EvaluationPair
from fairbios.report.comparison import ArmComparison
from fairbios.report.components.text import format_list
from fairbios.store.store import CorruptOutputError
from fairbios.store.studies import list_studies


class StudyComparer:
    """Compares arms of the studies `before` and `after`, with `draws` bootstrap draws."""

    def __init__(self, before: StoredStudy, after: StoredStudy, draws: int, seed: int) -> None:
        self._studies, self._draws, self._seed = (before, after), draws, seed
        self._group_specs = [spec for spec in before.group_specs if spec in after.group_specs]
        self._read_evaluation = cache(lambda arm: arm.read_evaluation(self._group_specs))
        self._has_same_rows = cache(
            lambda first, second, **options: first.dataset.has_same_rows(second.dataset, **options)
        )

    def compare_arms(self, before: StoredArm, after: StoredArm) -> ArmComparison:
        """Return both arms' results, their difference, and its `data` and `model` components."""
        names = before.model, after.model, before.mitigation, after.mitigation
        components = {"a": before.results, "b": after.results}
        if not (before.has_predictions and after.has_predictions):
            note = "A study from release 0.1.0 cannot be paired. Run it again to get the changes."
            return ArmComparison(*names, components, [note])

        old_keys, new_keys = (
            arm.results.drop_nulls("value").select(KEY_COLUMNS) for arm in (before, after)
        )
        keys = old_keys.join(new_keys, KEY_COLUMNS, "semi", nulls_equal=True, maintain_order="left")
        pair = self._pair_evaluations(before, after, keys)
        components["total"] = pair.measure_change("total")
        if len(pair.match.shared_after):
            is_total = pair.match.is_complete
            components["shared_rows"] = (
                components["total"] if is_total else pair.measure_change("shared_rows")
            )
        attribution, note = self._attribute_change(before, after, pair, components)
        return ArmComparison(*names, components | attribution, [_describe_pairing(pair), note])

    def _attribute_change(
        self,
        before: StoredArm,
        after: StoredArm,
        pair: EvaluationPair,
        components: dict[str, pl.DataFrame],
    ) -> tuple[dict[str, pl.DataFrame], str]:
        """Return the components `data` and `model`, which sum to `total`, and an explanation."""
        total = components["total"]
        zero = total.with_columns(pl.col("value", "low", "high").clip(0, 0))
        differences = _describe_differences(before.configuration, after.configuration)
        has_same_training_rows = self._has_same_training_rows(before, after)
        if not differences and before.is_fixed:
            # With the same training rows, only the system's scores can change a decision rule.
            is_explained = not has_same_training_rows or pair.agrees_on_shared_rows()
            if not is_explained or self._has_system_changed(before, after):
                differences = "the system's answers"
        if has_same_training_rows and pair.match.is_complete:
            note = "The data and the model are the same."
            if differences:
                note = f"The data is the same, so the change is due to {differences}."
            return {"data": zero, "model": total}, note
        if not differences:
            note = "The model and its settings are the same, so the change is due to the data."
            return {"data": total, "model": zero}, note

        cause = f"Besides the data, the studies differ in {differences}."
        for model_arm, data_arm, description in (
            (before, after, "A's model on B's data"),
            (after, before, "B's model on A's data"),
        ):
            if intermediate := next(self._find_intermediate_arms(model_arm, data_arm), None):
                steps = [
                    self._pair_evaluations(*arms, pair.keys).measure_change("total")
                    for arms in ((before, intermediate), (intermediate, after))
                ]
                order = ("data", "model") if model_arm is before else ("model", "data")
                note = f"{cause} {intermediate.study.reference} separates them: {description}."
                return dict(zip(order, steps, strict=True)), note
        if has_same_training_rows and "shared_rows" in components:
            note = f"{cause} No training row differs, so the shared rows show the model's effect."
            data = pair.measure_change("other_rows")
            return {"data": data, "model": components["shared_rows"]}, note
        return {}, (
            f"{cause} To separate them, run A's study on B's dataset, or B's on A's, and then "
            f"compare {before.study.reference} and {after.study.reference} again."
        )

    def _has_same_training_rows(self, before: StoredArm, after: StoredArm) -> bool:
        """Return whether the training rows cannot explain a difference on the shared rows."""
        if not (before.is_fitted and after.is_fitted):
            return True
        return before.folds == after.folds and self._has_same_rows(
            before.study, after.study, ignore_test_split=not before.folds
        )

    def _has_system_changed(self, first: StoredArm, second: StoredArm) -> bool:
        """Return whether a fixed system's baselines disagree on a row that both evaluated.

        The system behind an endpoint or an import path can change without a new identity.
        """
        if not first.is_fixed:
            return False
        pair = self._pair_evaluations(first.baseline, second.baseline, pl.DataFrame())
        return not pair.agrees_on_shared_rows()

    def _find_intermediate_arms(
        self, model_arm: StoredArm, data_arm: StoredArm
    ) -> Iterator[StoredArm]:
        """Yield the stored arms that are configured as `model_arm`, on the data of `data_arm`."""
        for arm in self._other_arms:
            # Another study may be damaged or partly pruned, which does not affect these two.
            with suppress(CorruptOutputError):
                if (
                    arm.has_predictions
                    and arm.record["identity"] == model_arm.record["identity"]
                    and arm.mitigation == model_arm.mitigation
                    and arm.configuration == model_arm.configuration
                    and arm.folds == data_arm.folds
                    and set(self._group_specs) <= set(arm.study.group_specs)
                    and self._has_same_rows(arm.study, data_arm.study)
                    and not self._has_system_changed(model_arm, arm)
                ):
                    yield arm

    @cached_property
    def _other_arms(self) -> list[StoredArm]:
        """The arms of all studies in the two stores, newest first."""
        stores = {study.store.url: study.store for study in self._studies}.values()
        return [
            arm
            for store in stores
            for study in reversed(list_studies(store))
            for arm in StoredStudy(store, study.results).arms
        ]

    def _pair_evaluations(
        self, before: StoredArm, after: StoredArm, keys: pl.DataFrame
    ) -> EvaluationPair:
        evaluations = self._read_evaluation(before), self._read_evaluation(after)
        return EvaluationPair(*evaluations, keys, self._draws, self._seed)


def _describe_differences(before: dict[str, Any], after: dict[str, Any]) -> str:
    """Return the names of the entries that differ, with the options that differ in each."""
    descriptions = []
    for name, old in before.items():
        # None means that the entry does not apply, because the model or the mitigation differs.
        if old == (new := after[name]) or None in (old, new):
            continue
        has_same_keys = isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys()
        options = [key for key in old if old[key] != new[key]] if has_same_keys else []
        descriptions.append(f"{name} ({', '.join(options)})" if options else name)
    return format_list(descriptions)


def _describe_pairing(pair: EvaluationPair) -> str:
    match = pair.match
    shared_count = len(match.shared_after)
    if match.is_complete:
        suffix = ", whose predictions are identical" if pair.agrees_on_shared_rows() else ""
        return f"Paired on all {shared_count:,} evaluated rows{suffix}."
    other_rows = (
        f"{len(match.only_before):,} are only in A, and {len(match.only_after):,} only in B"
    )
    if not shared_count:
        return f"No evaluated row is shared: {other_rows}."
    return f"Paired on {shared_count:,} evaluated rows; {other_rows}."
