"""Detects a build whose download is large enough to require confirmation."""

from collections.abc import Sequence

from fairbios.crawl.size_estimate import estimate_bytes
from fairbios.jobs.job import Job
from fairbios.jobs.scan import ScanJob
from fairbios.settings import Settings

MIN_BYTES_TO_CONFIRM = 100e9
# Fewer files cannot reach `MIN_BYTES_TO_CONFIRM`, so their sizes are not requested.
MIN_FILES_TO_CONFIRM = 80


def describe_large_download(settings: Settings, jobs: Sequence[Job]) -> str | None:
    """Return the file count and size of the download of `jobs`, or None if it is small."""
    files = [job.source for job in jobs if isinstance(job, ScanJob) and job.source.is_remote]
    if len(files) < MIN_FILES_TO_CONFIRM:
        return None
    size = estimate_bytes(files, settings)
    if size.total_bytes is not None and size.total_bytes < MIN_BYTES_TO_CONFIRM:
        return None
    return f"This downloads {len(files):,} files, {size}."
