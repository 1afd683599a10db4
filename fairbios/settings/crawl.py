"""Settings of the scan stage."""

from typing import Literal

from pydantic import PositiveFloat, PositiveInt

from fairbios.settings.section import SettingsSection
from fairbios.store.retry import RetryPolicy

COMMON_CRAWL = "https://data.commoncrawl.org/"


class CrawlSettings(SettingsSection):
    """The crawl files to read, and the download options."""

    sources: tuple[str, ...] = ()
    """Files, directories, globs, URLs, *.paths(.gz) listings, crawl ids, or `latest`."""
    crawl_format: Literal["wet", "warc"] = "wet"
    """The file format that a crawl id resolves to. WARC is 13 times the size of WET."""
    base_url: str = COMMON_CRAWL
    """The base URL of crawl ids and of paths in listings: a mirror, or s3://commoncrawl/."""
    index_url: str | None = None
    """The URL of the crawl index. Defaults to Common Crawl's, or to a mirror's collinfo.json."""
    max_files: PositiveInt | None = None
    """The size of a seeded sample of each crawl. A larger sample contains every smaller one."""
    sample_seed: int = 0
    """The random seed of the `max_files` sample."""
    max_connections: PositiveInt = 10
    """The maximum number of concurrent downloads, across all workers."""
    retry_for: PositiveFloat = RetryPolicy().retry_for
    """Seconds for which a download that makes no progress is retried."""
    retry_wait: PositiveFloat = RetryPolicy().retry_wait
    """The minimum delay before a retry, in seconds. Backoff raises it to 60 times this value."""
    stall_timeout: PositiveFloat = RetryPolicy().stall_timeout
    """The read timeout in seconds, after which a transfer resumes on a new connection."""
    allow_partial: bool = False
    """Publish a dataset even if some files failed. The dataset card reports this."""
