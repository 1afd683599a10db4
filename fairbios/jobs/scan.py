"""The scan stage: finds the candidate paragraphs of each crawl file."""

import logging
import math
from collections.abc import Container
from itertools import chain
from typing import Any, NamedTuple

from fairbios.crawl.download.crawl_file import CrawlFile
from fairbios.crawl.sources import (
    deduplicate_files,
    expand_source,
    make_retry_policy,
    pin_sources,
    sample_crawl_files,
)
from fairbios.errors import FairbiosError
from fairbios.jobs.extract import check_dataset_settings
from fairbios.jobs.job import Job
from fairbios.settings import Settings
from fairbios.store.retry import RetryPolicy
from fairbios.store.store import StagedOutput, Store

LOCAL_BYTES_PER_SECOND = 50e6

logger = logging.getLogger("fairbios")


class ScanJob(Job):
    """Streams one crawl file, and writes its candidate paragraphs."""

    stage = "scan"
    output_directory = "candidates"
    version = 1
    is_lightweight = True

    def __init__(self, source: CrawlFile, retry_policy: RetryPolicy) -> None:
        self.source = source
        self.retry_policy = retry_policy

    @property
    def label(self) -> str:
        # The labels of failed scans are part of a partial dataset's fingerprint.
        return self.source.name

    def get_settings(self) -> dict[str, Any]:
        return {"file": self.source.name, "stamp": self.source.version_tag}

    def get_blocked_imports(self) -> tuple[str, ...]:
        # Applying the removal list can import spaCy.
        return ("torch",)

    def estimate_seconds(self, store: Store) -> float:
        size = self.source.size
        return math.inf if self.source.is_remote or size is None else size / LOCAL_BYTES_PER_SECOND

    def write_output(self, store: Store, staged: StagedOutput) -> None:
        from fairbios.crawl.scan import scan_batches, write_batches
        from fairbios.crawl.schema import CANDIDATES_FILE

        batches = scan_batches(self.source, self.retry_policy, staged.counts)
        write_batches(batches, staged.directory / CANDIDATES_FILE)


class ScanPlan(NamedTuple):
    """The scan jobs of a build."""

    file_names_by_source: dict[str, set[str]]
    """Each pinned source that could be listed, with the names of all its files."""
    jobs: list[ScanJob]
    unsampled_count: int
    """How many of the sources' files `max_files` excludes."""
    max_concurrency: int | None
    """A job opens one connection at a time, so this limits the downloads."""

    @property
    def sources(self) -> tuple[str, ...]:
        """The settings' sources, with `latest` resolved to a crawl id."""
        return tuple(self.file_names_by_source)


def plan_scan_jobs(
    settings: Settings, optional_sources: Container[str] = (), allow_empty: bool = False
) -> ScanPlan:
    """List the files of `settings.sources`, and return one job for each sampled file.

    Args:
        settings: The run's settings.
        optional_sources: Pinned sources that are skipped if they cannot be listed.
        allow_empty: Accept `settings` without a source.

    Raises:
        FairbiosError: A source, or a setting of a later stage, is invalid.
    """
    check_dataset_settings(settings)
    files_by_source = {}
    for source in pin_sources(settings) if settings.sources or not allow_empty else ():
        try:
            files_by_source[source] = list(expand_source(source, settings))
        except FairbiosError as error:
            if source not in optional_sources:
                raise
            logger.warning("Keeping the published files of %s. %s", source, error)
    all_files = files = deduplicate_files(chain.from_iterable(files_by_source.values()))
    if settings.max_files:
        files = sample_crawl_files(all_files, settings.max_files, settings.sample_seed)
    retry_policy = make_retry_policy(settings)
    has_remote_file = any(file.is_remote for file in files)
    return ScanPlan(
        {source: {file.name for file in listed} for source, listed in files_by_source.items()},
        [ScanJob(file, retry_policy) for file in files],
        unsampled_count=len(all_files) - len(files),
        max_concurrency=settings.max_connections if has_remote_file else None,
    )
