"""One model's part of a study: the jobs that score its candidates and fit the selected ones."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from fairbios.jobs.study.fit import FitJob
from fairbios.jobs.study.probe import ProbeJob
from fairbios.jobs.study.system_fit import SystemFitJob
from fairbios.jobs.study.training import MultiArmJob, TrainingJob, TrainingSpec
from fairbios.jobs.study.trial import TrialJob
from fairbios.measures.baseline import BASELINE_ARM_NAME
from fairbios.mitigations.arm import Arm
from fairbios.mitigations.auto import is_cross_fitted, is_expensive_to_train
from fairbios.mitigations.grid import ArmGrid, ArmSearchSpace
from fairbios.mitigations.mitigation import Level
from fairbios.models.model import Model


class SeedFold(NamedTuple):
    """One seed, and the index of one cross-validation fold."""

    seed: int
    fold: int


class CandidateFit(NamedTuple):
    """The candidate that an arm uses for one seed and fold, and the job that fits it."""

    job: FitJob
    candidate: Arm
    shared_probe: ProbeJob | None
    """The probe of the candidate's input texts, unless `job` probes it or it is not probed."""


@dataclass(frozen=True)
class ArmFits:
    """One arm of one model, with its fit for each seed and fold."""

    model: Model
    search_space: ArmSearchSpace
    fits: dict[SeedFold, CandidateFit]

    @property
    def key_columns(self) -> dict[str, str]:
        """The values that identify the arm in result rows."""
        return {"model": self.model.name, "mitigation": self.search_space.name}

    @property
    def jobs(self) -> list[TrainingJob]:
        """The fit and probe jobs, with repetitions."""
        return [job for fit in self.fits.values() for job in (fit.job, fit.shared_probe) if job]


@dataclass(frozen=True)
class ModelExperiment:
    """All arms, seeds and folds of one model."""

    model: Model
    grid: ArmGrid
    specs: dict[str, TrainingSpec]
    """Keyed by the name of a candidate's `input_transforms`. They are those of the first fold."""
    seed_folds: list[SeedFold]
    """The fits of the first are saved, and all fits with its seed are probed."""
    probe_cell_size: int | None
    """The probe's maximum row count per occupation and gender, or None for no probe."""
    fold_specs: dict[SeedFold, dict[str, TrainingSpec]]
    """The entries of `specs` whose encoder is debiased separately for each seed and fold."""

    def list_specs(self) -> list[TrainingSpec]:
        """Return the specs of all seeds and folds, with repetitions."""
        return [
            spec for specs in (self.specs, *self.fold_specs.values()) for spec in specs.values()
        ]

    @cached_property
    def candidates(self) -> dict[str, Arm]:
        """The candidates of all arms, by name."""
        return {arm.name: arm for space in self.grid.search_spaces for arm in space.candidates}

    @cached_property
    def trial_jobs(self) -> dict[SeedFold, list[MultiArmJob]]:
        """The jobs that store every candidate's decisions on validation rows."""
        sampled_arms = [
            arm for name, arm in self.candidates.items() if name not in self._fitted_trial_names
        ]
        if sampled_arms and BASELINE_ARM_NAME in self._fitted_trial_names:
            # A candidate's accuracy is compared with that of a baseline with the same rows.
            sampled_arms.append(self.candidates[BASELINE_ARM_NAME])
        return {
            seed_fold: [
                *self._plan_fitted_trials(seed_fold),
                *(
                    TrialJob(self._get_spec(arms[0], seed_fold), seed_fold.fold, arms)
                    for arms in self._group_by_shared_work(sampled_arms)
                ),
            ]
            for seed_fold in self.seed_folds
        }

    @cached_property
    def _fitted_trial_names(self) -> set[str]:
        """The candidates whose trials are fit jobs, so that the selected one is already fitted.

        An expensive model cannot afford separate trials. A linear model's post-processing is fitted
        to held-out scores of all training rows, and selection needs those for the rare cells too.
        """
        if is_expensive_to_train(self.model):
            return set(self.candidates)
        adapter = self.specs[BASELINE_ARM_NAME].variant.adapter
        names = {
            candidate.name
            for space in self.grid.search_spaces
            if any(arm.get_steps(Level.DECISIONS) for arm in space.candidates)
            for candidate in space.candidates
        }
        if names and is_cross_fitted(self.model) and adapter.has_single_attribute:
            return names | {BASELINE_ARM_NAME}
        return set()

    def plan_arm_fits(self, selected_names: dict[str, list[str]]) -> list[ArmFits]:
        """Return each arm's fits.

        Args:
            selected_names: For each arm, the name of its candidate in each of `seed_folds`.
        """
        fits = {}
        for index, seed_fold in enumerate(self.seed_folds):
            names = {arm_selection[index] for arm_selection in selected_names.values()}
            unfitted_arms = (self.candidates[name] for name in names - self._fitted_trial_names)
            cell_size = self._get_probe_cell_size(seed_fold)
            for job in self._plan_fitted_trials(seed_fold) + self._plan_fit_jobs(
                seed_fold, unfitted_arms
            ):
                for arm in job.arms:
                    shared_probe = None
                    if cell_size and arm.name not in job.probed_arm_names:
                        is_per_fold = arm.input_transforms.name in self.fold_specs[seed_fold]
                        shared_probe = ProbeJob(
                            job.probe_spec, cell_size, job.fold if is_per_fold else None
                        )
                    fits[seed_fold, arm.name] = CandidateFit(job, arm, shared_probe)
        arm_fits = []
        for space in self.grid.search_spaces:
            selections = zip(self.seed_folds, selected_names[space.name], strict=True)
            selected_fits = {seed_fold: fits[seed_fold, name] for seed_fold, name in selections}
            arm_fits.append(ArmFits(self.model, space, selected_fits))
        return arm_fits

    def _plan_fitted_trials(self, seed_fold: SeedFold) -> list[FitJob]:
        arms = (self.candidates[name] for name in self._fitted_trial_names)
        return self._plan_fit_jobs(seed_fold, arms, is_trial=True)

    def _plan_fit_jobs(
        self, seed_fold: SeedFold, candidates: Iterable[Arm], *, is_trial: bool = False
    ) -> list[FitJob]:
        job_class = SystemFitJob if self.model.is_fixed else FitJob
        return [
            job_class(
                self._get_spec(arms[0], seed_fold),
                seed_fold.fold,
                arms,
                save_arms=seed_fold == self.seed_folds[0],
                probe_cell_size=self._get_probe_cell_size(seed_fold),
                is_trial=is_trial,
            )
            for arms in self._group_by_shared_work(candidates)
        ]

    def _group_by_shared_work(self, arms: Iterable[Arm]) -> list[list[Arm]]:
        """Group arms by trained network if the model is expensive, and else by their methods."""
        groups = defaultdict(list)
        for arm in sorted(arms, key=lambda arm: arm.name):
            if is_expensive_to_train(self.model):
                key = arm.select_levels(Level.TEXT, Level.ENCODER, Level.LOSS).name
            else:
                key = arm.input_transforms.name + arm.truncate_to_level(Level.LOSS).base_name
            groups[key].append(arm)
        return list(groups.values())

    def _get_spec(self, arm: Arm, seed_fold: SeedFold) -> TrainingSpec:
        specs = self.specs | self.fold_specs[seed_fold]
        return replace(specs[arm.input_transforms.name], seed=seed_fold.seed)

    def _get_probe_cell_size(self, seed_fold: SeedFold) -> int | None:
        return self.probe_cell_size if seed_fold.seed == self.seed_folds[0].seed else None
