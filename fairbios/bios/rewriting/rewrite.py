"""Compute the scrubbed and swapped variants of a text from one indicator search."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fairbios.bios.rewriting.indicators import TextRecord, find_indicators
from fairbios.bios.rewriting.scrub import ScrubLevel, scrub_indicators
from fairbios.bios.rewriting.swap import swap_indicators


class TextVariants(NamedTuple):
    """The scrubbed and swapped variants of a text. The field names are dataset column names."""

    scrubbed: str
    swapped: str


def scrub_and_swap(
    records: Iterable[TextRecord], level: ScrubLevel = "standard"
) -> Iterator[TextVariants]:
    """Yield both gender variants of each of `records`. Call `mask_contacts` on the texts first."""
    for indicators in find_indicators(records):
        yield TextVariants(scrub_indicators(indicators, level), swap_indicators(indicators))
