"""Fixtures of the crawl tests."""

from collections import Counter

import polars as pl
import pytest

from fairbios.crawl.download.crawl_file import CrawlFile
from fairbios.crawl.scan import scan_batches
from fairbios.store.retry import RetryPolicy


@pytest.fixture
def scan_bytes(tmp_path):
    """Return a function that scans bytes and returns the candidates and the non-zero counts."""

    def scan_data(data):
        (tmp_path / "file").write_bytes(data)
        counts = Counter()
        table = pl.concat(scan_batches(CrawlFile(str(tmp_path / "file")), RetryPolicy(), counts))
        return table, +counts

    return scan_data
