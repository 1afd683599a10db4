"""The extract stage: turns one file's candidates into masked, scrubbed and swapped biographies."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Protocol, Self

from fairbios.bios.assembly.removal_file import read_removal_file
from fairbios.bios.assembly.removal_list import RemovalEntry
from fairbios.bios.extraction.occupations import get_pipeline_version, parse_occupations
from fairbios.bios.rules_version import compute_rules_version
from fairbios.heartbeat import record_heartbeat
from fairbios.jobs.job import Job
from fairbios.settings import Settings
from fairbios.store.fingerprint import compute_fingerprint
from fairbios.store.manifest import Output
from fairbios.store.store import StagedOutput, Store
from fairbios.tables.text_files import read_text_file

if TYPE_CHECKING:
    from fairbios.bios.extract import Extractor

DropCounts = Counter[tuple[str, str | None, str | None]]
"""The number of dropped candidates by reason, gender and name form."""

CANDIDATES_PER_SECOND = 3000
CANDIDATES_PER_SECOND_WITH_PIPELINE = 200
_BIO_FIELDS = ("name", "occupation", "gender", "title", "name_form", "raw", "text", "aliases")


def get_rewrite_settings(settings: Settings) -> dict[str, Any]:
    """Return the values that determine the masked, scrubbed and swapped texts, for fingerprints."""
    return {
        "scrub_level": settings.scrub_level,
        "keep_contacts": settings.keep_contacts,
        "rules": compute_rules_version(),
    }


@dataclass(frozen=True)
class ExtractionConfig:
    """The configuration that all extract jobs of a run share."""

    occupations: str | None
    """The content of the occupations file, because a worker may not have the file."""
    pipeline: str | None
    """The name of the spaCy pipeline."""
    settings: dict[str, Any]
    """The values for the jobs' fingerprints."""

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        """Return the configuration, or raise FairbiosError for invalid occupations or pipeline."""
        occupations = occupations_fingerprint = None
        if settings.occupations is not None:
            occupations = read_text_file(settings.occupations, "the occupations")
            occupations_fingerprint = compute_fingerprint(repr(parse_occupations(occupations)))
        identity = {
            "occupations": occupations_fingerprint,
            "pipeline": get_pipeline_version(settings.spacy_pipeline),
        }
        return cls(occupations, settings.spacy_pipeline, get_rewrite_settings(settings) | identity)


class ExtractJob(Job):
    """Extracts the biographies from one scanned file.

    Args:
        file_name: The crawl file's name, for the label.
        candidates: The output of the file's scan.
        content_hash: The content hash of `candidates`.
        config: The run's configuration.
    """

    stage = "extract"
    output_directory = "bios"
    version = 4

    def __init__(
        self, file_name: str, candidates: Output, content_hash: str, config: ExtractionConfig
    ) -> None:
        self.file_name = file_name
        self.candidates = candidates
        self.content_hash = content_hash
        self.config = config
        self.is_lightweight = not config.pipeline

    @property
    def label(self) -> str:
        return self.file_name

    def get_inputs(self) -> list[Output]:
        return [self.candidates]

    def get_settings(self) -> dict[str, Any]:
        return self.config.settings | {"candidates": self.content_hash}

    def get_blocked_imports(self) -> tuple[str, ...]:
        return () if self.config.pipeline else ("torch",)

    def estimate_seconds(self, store: Store) -> float:
        rate = (
            CANDIDATES_PER_SECOND_WITH_PIPELINE if self.config.pipeline else CANDIDATES_PER_SECOND
        )
        return store.read_manifest(self.candidates).counts["candidates"] / rate

    def write_output(self, store: Store, staged: StagedOutput) -> None:
        from fairbios.bios.assembly.bios_table import write_bios
        from fairbios.bios.dataset import read_output_table
        from fairbios.crawl.schema import CANDIDATES_FILE

        scan_manifest = store.read_manifest(self.candidates)
        candidates = read_output_table(store, scan_manifest, CANDIDATES_FILE)
        drop_counts: DropCounts = Counter()
        rows = self._extract_rows(candidates.iter_rows(named=True), drop_counts)
        masked_count = write_bios(
            # Starting the generator loads spaCy, which a file without candidates does not need.
            rows if candidates.height else (),
            staged.directory,
            level=self.get_settings()["scrub_level"],
            keep_contacts=self.get_settings()["keep_contacts"],
        )
        # The scan's counts are copied, so that assemble reads one manifest per file instead of two.
        staged.counts.update(scan_manifest.counts)
        staged.counts.update(bios=candidates.height - drop_counts.total(), masked=masked_count)
        for (reason, _, _), count in drop_counts.items():
            staged.counts[f"dropped_{reason}"] += count
        staged.details["drops"] = [[*key, count] for key, count in drop_counts.items()]
        if self.config.occupations is not None:
            occupations = parse_occupations(self.config.occupations)
            staged.details["titles"] = {entry.name: entry.titles for entry in occupations}

    def _extract_rows(
        self, candidates: Iterable[dict[str, Any]], drop_counts: DropCounts
    ) -> Iterator[dict[str, Any]]:
        from fairbios.bios.extract import NO_GENDER_LABEL_REASONS, Bio
        from fairbios.bios.schema import PROVENANCE_COLUMNS

        extractor = _load_extractor(self.config.occupations, self.config.pipeline)
        for candidate in candidates:
            record_heartbeat()
            result = extractor.read(candidate["paragraph"], candidate["following"])
            reason = None if isinstance(result, Bio) else result.reason
            if reason is None or reason in NO_GENDER_LABEL_REASONS:
                fields = {name: getattr(result, name) for name in _BIO_FIELDS}
                provenance = {name: candidate[name] for name in PROVENANCE_COLUMNS}
                yield fields | provenance | {"set_apart": reason}
            else:
                drop_counts[reason, result.gender, result.name_form] += 1


class Scan(Protocol):
    """A scan job, or a crawl file whose scan is already stored."""

    @property
    def label(self) -> str: ...

    @property
    def output(self) -> Output: ...


def plan_extract_jobs(
    settings: Settings, scan_jobs: Sequence[Scan], content_hashes: Mapping[Output, str]
) -> list[ExtractJob]:
    """Return one job for each scan whose output is in `content_hashes`.

    The hash is part of the fingerprint, because a file that is downloaded again may differ.
    """
    config = ExtractionConfig.from_settings(settings)
    return [
        ExtractJob(scan.label, scan.output, content_hashes[scan.output], config)
        for scan in scan_jobs
        if scan.output in content_hashes
    ]


def check_dataset_settings(settings: Settings) -> None:
    """Reject an invalid occupations file, spaCy pipeline or removal list before any scan."""
    ExtractionConfig.from_settings(settings)
    read_configured_removals(settings)


def read_configured_removals(settings: Settings) -> list[RemovalEntry]:
    """Return the entries of the file `settings.removal_list`, if it is set."""
    return [] if settings.removal_list is None else read_removal_file(settings.removal_list)


@lru_cache(maxsize=1)
def _load_extractor(occupations: str | None, pipeline: str | None) -> Extractor:
    from fairbios.bios.extract import Extractor

    return Extractor(occupations, pipeline)
