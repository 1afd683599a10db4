"""Estimate the total size of crawl files from a few metadata requests."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from rich.filesize import decimal

from fairbios.crawl.download.crawl_file import CrawlFile
from fairbios.crawl.sources import get_file_size
from fairbios.settings.crawl import CrawlSettings

MAX_SAMPLED_FILES = 8


class SizeEstimate(NamedTuple):
    """A total size, which `str` formats for messages.

    Attributes:
        total_bytes: None if the server reported the size of no sampled file.
        is_exact: False if `total_bytes` is extrapolated.
    """

    total_bytes: int | None
    is_exact: bool

    def __str__(self) -> str:
        if self.total_bytes is None:
            return "size not reported by the server"
        return decimal(self.total_bytes) if self.is_exact else f"about {decimal(self.total_bytes)}"


def estimate_bytes(files: Sequence[CrawlFile], settings: CrawlSettings) -> SizeEstimate:
    """Return the total size, extrapolating unknown sizes from up to `MAX_SAMPLED_FILES` files."""
    known_bytes = sum(file.size or 0 for file in files)
    unsized_files = [file for file in files if file.size is None]
    if not unsized_files:
        return SizeEstimate(known_bytes, is_exact=True)
    stride = -(-len(unsized_files) // MAX_SAMPLED_FILES)
    sampled_sizes = [
        size
        for file in unsized_files[::stride]
        if (size := get_file_size(file, settings)) is not None
    ]
    if not sampled_sizes:
        return SizeEstimate(None, is_exact=False)
    return SizeEstimate(
        known_bytes + round(fmean(sampled_sizes) * len(unsized_files)),
        is_exact=len(sampled_sizes) == len(unsized_files),
    )
