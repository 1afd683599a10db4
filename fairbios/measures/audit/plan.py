"""Plan which measures run on which models, compute each pair's identity, and run it."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from fairbios.errors import FairbiosError, make_unknown_name_error
from fairbios.measures.audit.measure import AuditContext, AuditMeasure, Table
from fairbios.measures.audit.registry import AUDIT_MEASURES, list_measure_names
from fairbios.models.audit_target import AuditTarget, find_audit_target
from fairbios.models.sentence_modules.config import get_sentence_identity
from fairbios.resources.benchmark_files import DataFile
from fairbios.resources.corpus import Corpus
from fairbios.resources.word_lists import read_word_lists
from fairbios.settings.audit import AuditSettings

if TYPE_CHECKING:
    from fairbios.measures.audit.results import MeasureResult

INFERENCE_VERSION = 1
"""The version of the code that all measures share. Increment it when inference, intervals or the
corpus change."""
_COMMON_SETTING_NAMES = ("seed", "draws", "limit")

logger = logging.getLogger("fairbios")


class IncompleteAuditError(FairbiosError):
    """An audit in which some measures failed."""

    kept: Any
    """The results of the other measures: a flow's report, or the rows of `fairbios.audit`."""


@dataclass(frozen=True)
class Measurement:
    """One measure applied to one model."""

    name: str
    """The measure's key in `AUDIT_MEASURES`."""
    audit: AuditContext

    @property
    def label(self) -> str:
        """The job label, which is hashed into the report's fingerprint."""
        return f"{self.name} of {self.audit.target.name}"

    @property
    def measure(self) -> AuditMeasure:
        """A new instance of the measure."""
        return AUDIT_MEASURES[self.name]()

    @cached_property
    def identity(self) -> dict[str, Any]:
        """All inputs that determine the result, for the job's fingerprint."""
        measure, audit = self.measure, self.audit
        precision = audit.settings.precision
        input_names = (*_COMMON_SETTING_NAMES, *measure.reads)
        return {
            "measure": self.name,
            "versions": [INFERENCE_VERSION, measure.version],
            "model": audit.target.source.identity,
            "static": "vectors" in audit.target.kinds,
            "precision": "float32" if precision == "auto" else precision,
            "files": {
                file.local_path: audit.benchmark_files.get_sha256(file)
                for file in measure.files(audit)
            },
            **{name: self._get_input_identity(name) for name in input_names},
            "further": measure.identity(audit),
            **self._get_sentence_identity(),
        }

    def fetch_files(self) -> list[DataFile]:
        """Fetch and return the required benchmark files, so that a missing one fails early."""
        files = list(self._iter_required_files())
        for file in files:
            self.audit.benchmark_files.read(file)
        return files

    def run(self) -> MeasureResult:
        """Run the measure and return its result.

        Raises:
            LookupError: If the measure yields a metric that is not in its `metrics`.
        """
        from fairbios.measures.audit.changes import compute_item_digests, extract_bootstrap_samples
        from fairbios.measures.audit.results import DataCredit, MeasureResult, add_label_columns
        from fairbios.measures.rows import build_result_table

        # The copy has no notes and a newly seeded bootstrap, so earlier runs cannot affect it.
        measure, audit = self.measure, replace(self.audit, notes=[])
        files = self.fetch_files()
        outputs = list(measure.run(audit))
        rows = [output for output in outputs if isinstance(output, dict)]
        notes = [output for output in outputs if isinstance(output, str)]
        result_table = build_result_table(rows)
        if undeclared_metrics := set(result_table["metric"]) - measure.metrics.keys():
            raise LookupError(
                f"{self.name} yields undeclared metrics: {sorted(undeclared_metrics)}"
            )
        repositories = dict.fromkeys(file.repository for file in files)
        return MeasureResult(
            model=audit.target.name,
            measure=self.name,
            title=measure.title,
            harm=measure.harm,
            metrics=measure.metrics,
            charts=list(measure.charts),
            credits=[
                DataCredit(repository.name, repository.citation, repository.licence, repository.url)
                for repository in repositories
            ],
            notes=list(dict.fromkeys([*audit.notes, *notes])),
            tables=[output for output in outputs if isinstance(output, Table)],
            rows=add_label_columns(result_table, audit.target.name, self.name),
            samples=extract_bootstrap_samples(rows),
            item_digests=compute_item_digests(rows),
        )

    def _iter_required_files(self) -> Iterator[DataFile]:
        yield from self.measure.files(self.audit)
        if "corpus" in self.measure.reads:
            yield from self.audit.corpus.files

    def _get_sentence_identity(self) -> dict[str, Any]:
        audit = self.audit
        if "encoder" in self.measure.fits and audit.embeds_sentences:
            return get_sentence_identity(audit.target.source, audit.sentence_options)
        return {}

    def _get_input_identity(self, name: str) -> Any:
        if name == "corpus":
            return self.audit.corpus.identity
        if name.startswith("word_lists."):
            # A JSON string preserves key order, which sets a score's sign. Fingerprints ignore it.
            return self.audit.word_lists.model_dump_json(include={name.partition(".")[2]})
        return self.audit.settings.model_dump(mode="json", include={name})[name]


@dataclass
class AuditPlan:
    """The measurements to run, and those that are skipped."""

    measurements: list[Measurement] = field(default_factory=list)
    skipped: dict[str, dict[str, str]] = field(default_factory=dict)
    """Incompatibility reasons, by model name and measure name."""


def find_targets(names: Iterable[str]) -> list[AuditTarget]:
    """Resolve each distinct model name or path in `names` to an audit target.

    Raises:
        FairbiosError: If `names` is empty.
    """
    if targets := [find_audit_target(name) for name in dict.fromkeys(names)]:
        return targets
    raise FairbiosError("Specify a model to audit, for example: fairbios audit bert-base-uncased")


def plan_audit(
    targets: list[AuditTarget], settings: AuditSettings, corpus: Corpus | None = None
) -> AuditPlan:
    """Pair each target with every compatible measure.

    Args:
        targets: The models to audit.
        settings: The audit settings. If `settings.measures` is empty, all measures are considered.
        corpus: A corpus to use instead of `settings.corpus`.

    Raises:
        FairbiosError: If an attribute is unknown, a target has no compatible measure, or a measure
            in `settings.measures` has no compatible target.
    """
    measures = {name: AUDIT_MEASURES[name]() for name in settings.measures or list_measure_names()}
    _validate_attributes(settings)
    plan = AuditPlan()
    for target in targets:
        audit = AuditContext(target, settings, corpus)
        for name, measure in measures.items():
            if reason := measure.get_incompatibility_reason(audit):
                plan.skipped.setdefault(target.name, {})[name] = reason
            else:
                plan.measurements.append(Measurement(name, audit))
    planned_names = {measurement.name for measurement in plan.measurements}
    planned_targets = {measurement.audit.target for measurement in plan.measurements}
    error_messages = [
        f"{name} does not fit {target.name}, which is {target.description}: {reason}."
        for target in targets
        for name, reason in plan.skipped.get(target.name, {}).items()
        if target not in planned_targets or (settings.measures and name not in planned_names)
    ]
    if error_messages:
        raise FairbiosError("\n".join(error_messages))
    return plan


def _validate_attributes(settings: AuditSettings) -> None:
    """Reject unknown attributes, and warn about word lists for attributes that are not selected."""
    word_lists = read_word_lists(settings.word_lists)
    custom_attributes = {*word_lists.pairs, *word_lists.stereotypes}
    for attribute in sorted(custom_attributes - {*settings.attributes}):
        logger.warning("The word lists for %r are ignored: --attribute excludes it.", attribute)
    valid_attributes = {
        *custom_attributes,
        *(test.attribute for test in word_lists.tests.values()),
        *AuditMeasure.attributes,
    }
    for attribute in sorted(set(settings.attributes) - valid_attributes):
        # This imports every measure, so it runs only for an attribute that is not yet valid.
        valid_attributes.update(*(AUDIT_MEASURES[name].attributes for name in list_measure_names()))
        if attribute not in valid_attributes:
            raise make_unknown_name_error("attribute", attribute, valid_attributes)
