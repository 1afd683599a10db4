"""Plans a study: the arms of each model, and the jobs that encode for them and train them."""

from collections import defaultdict
from dataclasses import replace

from fairbios.errors import FairbiosError
from fairbios.jobs.datasets import get_adapter_class
from fairbios.jobs.datasets.biographies import BiographyDataset
from fairbios.jobs.study.encode import ShardPlanJob, VectorReader
from fairbios.jobs.study.encoder_plan import EncoderPlan
from fairbios.jobs.study.experiment import ArmFits, ModelExperiment, SeedFold
from fairbios.jobs.study.selection import SelectionJob
from fairbios.jobs.study.system_fit import SystemSpec, plan_system_specs
from fairbios.jobs.study.system_scores import SystemPlanJob
from fairbios.jobs.study.text_variant import TextVariant
from fairbios.jobs.study.training import TrainingJob, TrainingSpec
from fairbios.measures.audit.registry import AUDIT_MEASURES
from fairbios.measures.baseline import BASELINE_ARM_NAME
from fairbios.mitigations.arm import Arm
from fairbios.mitigations.encoders.method import get_model_source
from fairbios.mitigations.grid import (
    ALL_PRESET,
    DEFAULT_PRESET,
    DatasetCapabilities,
    build_arm_grid,
)
from fairbios.mitigations.mitigation import Level
from fairbios.models.catalog import resolve
from fairbios.models.model import Model
from fairbios.models.systems.system import SystemModel
from fairbios.models.systems.task import ClassificationTask
from fairbios.resources.name_tables import NameTables
from fairbios.settings import Settings
from fairbios.store.fingerprint import compute_fingerprint
from fairbios.store.manifest import Manifest
from fairbios.store.store import Store


def check_study_settings(settings: Settings) -> None:
    """Raise FairbiosError for unknown names and impossible arms, before a dataset exists."""
    if settings.name_tables:
        NameTables.from_directory(settings.name_tables)
    _check_measure_names(settings)
    arm_names = [name for name in settings.mitigations if name not in (DEFAULT_PRESET, ALL_PRESET)]
    for model in _resolve_models(settings):
        build_arm_grid(arm_names, model, DatasetCapabilities())


class StudyPlan:
    """One experiment for each model of `settings`, on the dataset version `dataset`.

    Raises:
        FairbiosError: A setting is invalid or does not apply to the dataset.
    """

    def __init__(self, settings: Settings, store: Store, dataset: Manifest) -> None:
        self._settings, self._store, self.dataset = settings, store, dataset
        adapter_class = get_adapter_class(dataset.details)
        _check_measure_names(settings)
        _check_row_counts(settings, dataset, adapter_class.label_noun)
        self.adapter = adapter_class.from_manifest(dataset, settings)
        self.encoders = EncoderPlan(settings, store, self.adapter)
        capabilities = self.adapter.get_capabilities(store, dataset)
        self.experiments = [
            self._plan_experiment(self._bind_classes(model), capabilities)
            for model in _resolve_models(settings)
        ]
        self._selection_jobs = [
            SelectionJob(experiment, settings) for experiment in self.experiments
        ]

    def list_shard_plans(self) -> list[ShardPlanJob]:
        """Return one job for each distinct frozen encoder."""
        specs = (spec for experiment in self.experiments for spec in experiment.list_specs())
        plans = (spec.vectors.plan for spec in specs if spec.vectors)
        return list({compute_fingerprint(plan.get_settings()): plan for plan in plans}.values())

    def list_system_plans(self) -> list[SystemPlanJob]:
        """Return one job for each distinct fixed system and instruction."""
        specs = (spec for experiment in self.experiments for spec in experiment.list_specs())
        plans = (spec.plan for spec in specs if isinstance(spec, SystemSpec))
        return list({plan.output: plan for plan in plans}.values())

    def list_selection_jobs(self) -> list[SelectionJob]:
        """Return one job for each model that has candidates to select among."""
        return [job for job in self._selection_jobs if job.is_needed]

    def list_trial_jobs(self) -> list[TrainingJob]:
        """Return the jobs that predict the validation rows with every candidate."""
        return [job for selection in self.list_selection_jobs() for job in selection.trial_jobs]

    def get_arm_fits(self) -> dict[SelectionJob, list[ArmFits]]:
        """Return each model's fits of its selected candidates. The selections must exist."""
        return {job: job.get_arm_fits(self._store) for job in self._selection_jobs}

    def plan_fit_jobs(self) -> list[TrainingJob]:
        """Return the fit and probe jobs of the selected candidates that were not trials."""
        trial_outputs = {job.output for job in self.list_trial_jobs()}
        arms = (arm for model_arms in self.get_arm_fits().values() for arm in model_arms)
        jobs = {job.output: job for arm in arms for job in arm.jobs}
        return [job for output, job in jobs.items() if output not in trial_outputs]

    def _bind_classes(self, model: Model) -> Model:
        """Return `model`, with the dataset's classes if it is a fixed system."""
        if not isinstance(model, SystemModel):
            return model
        import polars as pl

        from fairbios.measures.classification.grouping import list_categories

        task = ClassificationTask.from_classes(
            list_categories(pl.Series(list(_get_labels(self.dataset)))),
            model.options.label_names,
            is_biographies=isinstance(self.adapter, BiographyDataset),
        )
        return SystemModel(model.system.bind(task))

    def _plan_experiment(self, model: Model, capabilities: DatasetCapabilities) -> ModelExperiment:
        settings = self._settings
        grid = build_arm_grid(
            settings.mitigations, model, capabilities, group_aware=settings.group_aware
        )
        candidates = [arm for space in grid.search_spaces for arm in space.candidates]
        seeds = range(settings.seed, settings.seed + settings.seeds)
        seed_folds = [SeedFold(seed, fold) for seed in seeds for fold in range(settings.folds or 1)]
        has_probe = settings.probe and self.adapter.has_single_attribute
        probe_cell_size = settings.probe_cell_size if has_probe else None
        specs = self._plan_specs(model, candidates, seed_folds[0])
        names = {
            arm.input_transforms.name for arm in candidates if self.encoders.varies_by_fold(arm)
        }
        fold_specs = {}
        for seed_fold in seed_folds:
            # All arms are planned together, so that edits still share the base encoder's shards.
            all_specs = self._plan_specs(model, candidates, seed_fold) if names else {}
            fold_specs[seed_fold] = {
                name: spec for name, spec in all_specs.items() if name in names
            }
        return ModelExperiment(model, grid, specs, seed_folds, probe_cell_size, fold_specs)

    def _plan_specs(
        self, model: Model, arms: list[Arm], seed_fold: SeedFold
    ) -> dict[str, TrainingSpec]:
        """Return the model and its inputs for each distinct `input_transforms` of `arms`."""
        settings = self._settings
        if isinstance(model, SystemModel):
            return plan_system_specs(model, arms, self.adapter, settings, self._store)
        transforms = {arm.input_transforms.name: arm.input_transforms for arm in arms}
        specs = {
            name: TrainingSpec(
                self.encoders.get_arm_model(model, arm, seed_fold),
                TextVariant(self.adapter, arm),
                None,
                settings.folds,
                settings.seed,
            )
            for name, arm in transforms.items()
        }
        if not model.encoder:
            return specs
        edits = {
            name: get_model_source(specs[name].model)
            for name, arm in transforms.items()
            if self.encoders.edits_base_vectors(model, arm)
        }
        # An arm that only edits the vectors shares the base encoder's shards.
        names_by_encoder = defaultdict(list)
        for name, arm in transforms.items():
            methods = BASELINE_ARM_NAME if name in edits else arm.select_levels(Level.ENCODER).name
            names_by_encoder[methods].append(name)
        swap_all_rows = bool(settings.folds) or any(arm.needs_counterfactuals for arm in arms)
        for methods, names in names_by_encoder.items():
            plan = ShardPlanJob(
                model.name if methods == BASELINE_ARM_NAME else f"{model.name} with {methods}",
                specs[names[0]].model.encoder or model.encoder,
                [specs[name].variant for name in names],
                swap_all_rows=swap_all_rows,
                swap_flip_rows=self.adapter.has_single_attribute and len(arms) > 1,
                reuse_shards="encode" not in settings.force,
            )
            for name in names:
                specs[name] = replace(specs[name], vectors=VectorReader(plan, edits.get(name)))
        return specs


def _resolve_models(settings: Settings) -> list[Model]:
    options = settings.get_model_options()
    models = [resolve(name, options) for name in dict.fromkeys(settings.models)]
    is_fixed = [model.is_fixed for model in models]
    if options.prompt and (all(is_fixed) or (any(is_fixed) and "{text}" in options.prompt)):
        raise FairbiosError(
            "prompt is a prefix for encoders, and a fixed system does not read it. Pass "
            "--prompt-template, with {text} where the text belongs."
        )
    return models


def _get_labels(dataset: Manifest) -> set[str]:
    return {label for label, _, count in dataset.details["occupations"] if count}


def _check_measure_names(settings: Settings) -> None:
    for name in settings.measures:
        AUDIT_MEASURES[name]


def _check_row_counts(settings: Settings, dataset: Manifest, label_noun: str) -> None:
    row_count = dataset.counts["rows"]
    labels = _get_labels(dataset)
    if len(labels) < 2:
        raise FairbiosError(f"A study needs two {label_noun} or more, not only {min(labels)}.")
    if settings.folds and row_count < settings.folds:
        raise FairbiosError(f"{row_count} rows are too few for {settings.folds} folds.")
    for split in ("train", "test"):
        if not settings.folds and not dataset.counts.get(split):
            raise FairbiosError(
                f"The dataset has {row_count:,} rows, and none in its {split} split. "
                "Pass --folds 4 to train and evaluate on all of them."
            )
