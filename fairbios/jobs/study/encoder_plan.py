"""Plans the jobs of the arms that change an encoder: debias it, and audit it before and after."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from fairbios.errors import FairbiosError
from fairbios.jobs.audit import AuditJob
from fairbios.jobs.datasets.adapter import DatasetAdapter
from fairbios.jobs.debias import DatasetCorpus, DebiasJob
from fairbios.jobs.study.experiment import ModelExperiment, SeedFold
from fairbios.jobs.study.fold_corpus import FoldCorpus
from fairbios.jobs.study.intrinsic import IntrinsicAuditPlan
from fairbios.measures.audit.measure import AuditContext
from fairbios.measures.audit.plan import Measurement
from fairbios.measures.audit.registry import AUDIT_MEASURES, INTRINSIC_MEASURES
from fairbios.measures.baseline import BASELINE_ARM_NAME
from fairbios.mitigations.arm import Arm
from fairbios.mitigations.encoders.method import get_model_source, replace_model_source
from fairbios.mitigations.mitigation import Level
from fairbios.models.audit_target import AuditTarget, ModelKind, detect_model_kinds
from fairbios.models.model import Model
from fairbios.models.sentence_modules.config import read_sentence_config
from fairbios.resources.corpus import Corpus
from fairbios.settings import Settings
from fairbios.store.integrity import is_valid_output
from fairbios.store.store import Store


class EncoderPlan:
    """Plans the debias jobs of a study's encoder arms, and the audits of their models."""

    def __init__(self, settings: Settings, store: Store, adapter: DatasetAdapter) -> None:
        self._settings, self._store, self._adapter = settings, store, adapter

    def varies_by_fold(self, arm: Arm) -> bool:
        """Return whether the arm's encoder is fitted to each fold's own training rows."""
        reads_corpus = any(method.reads_corpus for method in arm.get_steps(Level.ENCODER))
        return reads_corpus and bool(self._settings.folds) and not self._settings.corpus

    def get_arm_model(self, model: Model, arm: Arm, seed_fold: SeedFold) -> Model:
        """Return `model` with the encoder that results from the debiasing methods of `arm`."""
        if jobs := self._plan_debias_chain(model, arm, seed_fold):
            return replace_model_source(model, jobs[-1].get_output_source(self._store))
        return model

    def edits_base_vectors(self, model: Model, arm: Arm) -> bool:
        """Return whether the arm's vectors can be computed from those of `model`."""
        methods = arm.get_steps(Level.ENCODER)
        if not methods or not all(method.preserves_weights for method in methods):
            return False
        source = get_model_source(model)
        # An edit precedes the model's own layers, and commutes only with a change of scale.
        return (
            not source.find_edit_file()
            and read_sentence_config(source, model.options).only_normalises
        )

    def plan_debias_rounds(self, experiments: Sequence[ModelExperiment]) -> list[list[DebiasJob]]:
        """Return the first job of every arm's chain of methods, then the second, and so on."""
        rounds = zip_longest(*self._plan_debias_chains(experiments))
        return [list({job.output: job for job in jobs if job}.values()) for jobs in rounds]

    def plan_audits(self, experiments: Sequence[ModelExperiment]) -> IntrinsicAuditPlan:
        """Return the audits of each debiased encoder and of its base model."""
        outputs = (job.output for chain in self._plan_debias_chains(experiments) for job in chain)
        plan = IntrinsicAuditPlan(list(dict.fromkeys(outputs)))
        for experiment in experiments:
            if self._settings.intrinsic and (audits := dict(self._iter_arm_audits(experiment))):
                self._add_measures(plan, experiment.model.name, audits)
        return plan

    def _get_corpus(self, seed_fold: SeedFold) -> Corpus | None:
        """Return the texts that `seed_fold` does not evaluate, or None for the user's corpus."""
        settings, dataset = self._settings, self._adapter.dataset
        if settings.corpus:
            return None
        if not settings.folds:
            return DatasetCorpus(self._store.url, dataset)
        return FoldCorpus(self._store.url, dataset, self._adapter, settings.folds, *seed_fold)

    def _get_model_settings(self, model: Model) -> Settings:
        """Return the settings with the resolved pooling, which a planned model cannot reveal."""
        return self._settings.model_copy(update={"pooling": model.options.pooling})

    def _plan_debias_chain(self, model: Model, arm: Arm, seed_fold: SeedFold) -> list[DebiasJob]:
        """Return one job for each method of `arm`. Each debiases the previous job's output."""
        jobs: list[DebiasJob] = []
        for method in arm.select_levels(Level.ENCODER).steps:
            base = jobs[-1].get_output_source(self._store) if jobs else get_model_source(model)
            settings, corpus = self._get_model_settings(model), self._get_corpus(seed_fold)
            jobs.append(DebiasJob(method, base, settings, corpus))
        return jobs

    def _plan_debias_chains(self, experiments: Sequence[ModelExperiment]) -> list[list[DebiasJob]]:
        return [
            self._plan_debias_chain(experiment.model, arm, seed_fold)
            for experiment in experiments
            for arm in experiment.candidates.values()
            for seed_fold in experiment.seed_folds[: None if self.varies_by_fold(arm) else 1]
        ]

    def _iter_arm_audits(self, experiment: ModelExperiment) -> Iterator[tuple[str, AuditContext]]:
        """Yield the name and audit context of `none` and of the encoder arms, if there are any.

        The audited encoders are those of the saved arms: of the first seed and fold.
        """
        model, seed_fold = experiment.model, experiment.seed_folds[0]
        arms = {space.name: space.candidates[0] for space in experiment.grid.search_spaces}
        arms = {name: arm for name, arm in arms.items() if arm.get_steps(Level.ENCODER)}
        if not arms:
            return
        base = get_model_source(model)
        is_static = next(iter(arms.values())).get_steps(Level.ENCODER)[0].is_static
        kinds = frozenset[ModelKind]({"vectors"}) if is_static else detect_model_kinds(base)
        attributes = tuple(dict.fromkeys(["gender", self._settings.debias_attribute]))
        # The study's precision applies to its vectors. Intrinsic scores are compared with papers.
        settings = self._get_model_settings(model).model_copy(
            update={"attributes": attributes, "precision": "auto"}
        )
        audit = AuditContext(
            AuditTarget(model.name, base, kinds), settings, self._get_corpus(seed_fold)
        )
        yield BASELINE_ARM_NAME, audit
        for name, arm in arms.items():
            source = get_model_source(self.get_arm_model(model, arm, seed_fold))
            yield name, audit.with_target(AuditTarget(f"{model.name} with {name}", source, kinds))

    def _add_measures(
        self, plan: IntrinsicAuditPlan, model_name: str, audits: dict[str, AuditContext]
    ) -> None:
        """Add to `plan` each measure's jobs for the arms in `audits`, or why it is skipped."""
        for measure_name in self._settings.measures or INTRINSIC_MEASURES:
            jobs = {
                arm_name: AuditJob(Measurement(measure_name, audit))
                for arm_name, audit in audits.items()
            }
            measure = AUDIT_MEASURES[measure_name]()
            reasons = filter(None, map(measure.get_incompatibility_reason, audits.values()))
            if reason := next(reasons, None) or self._get_missing_files_reason(list(jobs.values())):
                plan.skip_reasons[model_name, measure_name] = f"{reason}."
            else:
                plan.audits[model_name, measure_name] = jobs

    def _get_missing_files_reason(self, jobs: list[AuditJob]) -> str | None:
        """Return why a default measure's files are unavailable, so that it is skipped offline.

        The text is part of the evaluate job's fingerprint.
        """
        settings = self._settings
        if settings.measures or all(is_valid_output(self._store, job.output) for job in jobs):
            return None
        try:
            jobs[0].measurement.fetch_files()
        except FairbiosError:
            if settings.data:
                return f"its files are not in {settings.data}"
            return "its files could not be downloaded. Offline, pass --data DIR"
        return None
