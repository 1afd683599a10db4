"""Fuzzes every parser of untrusted text with seeded inputs, under memory and time limits.

An input is a prefix, a short repeated unit and a suffix, all built from fragments that the parser
recognises. Eight times as many repetitions must take about eight times as long.
"""

import gzip
import os
import random
import resource
import signal
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from loky import ProcessPoolExecutor

import fairbios
from benchmarks.harness import Result
from fairbios.bios.exchange.importing import read_import_table
from fairbios.crawl.sources import find_files
from fairbios.errors import FairbiosError
from fairbios.settings import Settings
from tests.support.warc_files import make_conversion_record, make_response_record

SECONDS_PER_TARGET = float(os.environ.get("FAIRBIOS_FUZZ_SECONDS", 10))
SEED = int(os.environ.get("FAIRBIOS_FUZZ_SEED", 0))
MAX_MEMORY_BYTES = 2 << 30
SIZE_RATIO = 8
# Growth is the time ratio divided by `SIZE_RATIO`: 1 if linear, and `SIZE_RATIO` if quadratic.
MAX_GROWTH = 3
MIN_MEASURABLE_SECONDS = 0.02
# With a loopback base URL, each line of a listing becomes a URL and no connection is opened.
BASE_URL = "http://127.0.0.1:1"

# Each fragment is terminated by "|".
PROSE_FRAGMENTS = (
    "Ana Velmora is a nurse. |Ivan Orv is an | is a | is an |Ana |Velmora |A. |Dr. |Ms |Mr. |Sir "
    "|de |van |al-|Jr., |PhD, |nurse |surgeon |software engineer |former |and |or |of |at |in "
    "|who |She |He |she |her |his |him |they |wife |father |her own |named |born |University "
    "|Christian |African American |(born 1970) |(|)|[|]|\"|“|”|'|’s |, |. |: |; |-|–|/|@|.|a|A|1"
    "|0 |+1 |_| |\n|\t|\xa0|\u200b|\u0301|İ|ß|ǅ|名|\x00| dot | (at) |"
)
OPENING_FRAGMENTS = "Ana Velmora is a nurse. |Ivan Orv is an | is a | is an |"
HTML_FRAGMENTS = (
    '<p>|</p>|<br>|<b>|</b>|<div |<a href="|">|<|>|</|<!--|-->|<!|<?|<script>|</script>|<style>'
    "|=|\"|'|&amp;|&nbsp;|&#105;|&#x|&|i<b>s|is|<meta charset=|utf-16|\r|"
)
HEADER_FRAGMENTS = "text,occupation,gender\n|"
TABLE_FRAGMENTS = (
    'She sings.,nurse,F\n|He sings.\tnurse\tM\n|,|;|\t|\n|\r|"|""|\'=|{|}|[|]|1e999|9|null'
    '|{"text": "She sings.", "occupation": "nurse", "gender": "F"}\n|{"a":|"\\ud800"|split|name'
    "|hard_text|profession|id|#|\x00|\ufeff|PAR1|(lp0\n|(dp1\n|Vtext\n|a|s|.|"
)
PATH_FRAGMENTS = (
    "crawl-data/CC-MAIN-2025-13/|crawl-data/CC-MAIN-|a.warc.gz|\n|\r|/|../|-|1|#|?|&|=|@|:|[|]|%"
    "|https://|://|::|*|~| |\x00|\ufeff|é|"
)


class FuzzTarget(NamedTuple):
    """A parser and the fragments of its inputs."""

    parse: Callable[[str], object]
    fragments: str
    max_length: int
    """The number of characters in the larger input."""


class FuzzReport(NamedTuple):
    """The outcome of fuzzing one target."""

    input_count: int
    crashes: list[str]
    """One description for each source line that raised."""
    worst_growth: float
    worst_input: tuple[str, ...]
    """The prefix, unit and suffix that gave `worst_growth`."""
    peak_mb: float


def _write_file(data: bytes, filename: str) -> str:
    Path(filename).write_bytes(data)
    return filename


def _parse_listing(text: str) -> object:
    settings = Settings(out="out", base_url=BASE_URL)
    return find_files([_write_file(gzip.compress(text.encode(), 1), "a.paths.gz")], settings)


# The keys seed the random inputs.
FUZZ_TARGETS = {
    "scan of HTML": FuzzTarget(
        lambda text: fairbios.scan(_write_file(make_response_record(text), "a.warc")),
        PROSE_FRAGMENTS + HTML_FRAGMENTS * 2,
        160_000,
    ),
    "scan of text": FuzzTarget(
        lambda text: fairbios.scan(_write_file(make_conversion_record(text), "a.wet")),
        PROSE_FRAGMENTS,
        160_000,
    ),
    "extract": FuzzTarget(fairbios.extract, PROSE_FRAGMENTS + OPENING_FRAGMENTS * 8, 9_600),
    "scrub": FuzzTarget(lambda text: fairbios.scrub(text, level="strong"), PROSE_FRAGMENTS, 24_000),
    "swap": FuzzTarget(lambda text: fairbios.swap(text, "Ana Velmora"), PROSE_FRAGMENTS, 24_000),
    "swap of race": FuzzTarget(
        lambda text: fairbios.swap(text, attribute="race"), PROSE_FRAGMENTS, 24_000
    ),
    "a name": FuzzTarget(
        lambda name: fairbios.swap("Ana sang. " * 20, name), PROSE_FRAGMENTS, 24_000
    ),
    "listing": FuzzTarget(_parse_listing, PATH_FRAGMENTS, 80_000),
    "import": FuzzTarget(
        lambda text: read_import_table(_write_file(text.encode(), "a.csv")),
        TABLE_FRAGMENTS + HEADER_FRAGMENTS * 8,
        80_000,
    ),
}


def run_benchmark() -> Iterator[Result]:
    """Yield each target's crash count and worst growth, fuzzing it in a new process."""
    for name in FUZZ_TARGETS:
        with ProcessPoolExecutor(1) as executor:
            report = executor.submit(_fuzz_target, name).result()
        summary = f"in {report.input_count:,} inputs, {report.peak_mb:.0f} MB"
        note = "\n".join([summary, *report.crashes])
        yield Result(f"{name}, crashes", len(report.crashes), "", at_most=0, note=note)
        growth = report.worst_growth
        note = repr(report.worst_input) if growth > MAX_GROWTH else ""
        yield Result(f"{name}, growth", growth, "x linear", at_most=MAX_GROWTH, note=note)


def _fuzz_target(name: str) -> FuzzReport:
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    signal.alarm(int(10 * SECONDS_PER_TARGET) + 120)
    target, rng = FUZZ_TARGETS[name], random.Random(f"{SEED} {name}")
    fragments = target.fragments.split("|")[:-1]
    input_count, crashes, worst_case = 0, {}, (1.0, ())
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        _time_parser(target, "Ana Velmora is a nurse. She sings well.")  # Warm-up.
        deadline = time.process_time() + SECONDS_PER_TARGET
        while time.process_time() < deadline:
            parts = tuple(
                "".join(rng.choices(fragments, k=rng.randint(min_count, max_count)))
                for min_count, max_count in ((0, 6), (1, 3), (0, 6))
            )
            input_count += 1
            try:
                worst_case = max(worst_case, (_measure_growth(target, *parts), parts))
            except Exception as error:
                frame = traceback.extract_tb(error.__traceback__)[-1]
                description = f"  {parts!r}: {error!r:.200} in {frame.name}"
                crashes[frame.filename, frame.lineno] = description
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    return FuzzReport(input_count, list(crashes.values()), *worst_case, peak_mb)


def _measure_growth(target: FuzzTarget, prefix: str, unit: str, suffix: str) -> float:
    repeats = target.max_length // SIZE_RATIO // len(unit)
    small_input, large_input = (
        prefix + unit * count + suffix for count in (repeats, repeats * SIZE_RATIO)
    )
    growth = float("inf")
    for _ in range(3):  # A high value may be timing noise, so it is measured again.
        large_seconds = _time_parser(target, large_input)
        if large_seconds < MIN_MEASURABLE_SECONDS:
            return 1.0
        small_seconds = max(_time_parser(target, small_input), 1e-4)
        growth = min(growth, large_seconds / SIZE_RATIO / small_seconds)
        if growth < MAX_GROWTH / 1.5:
            break
    return growth


def _time_parser(target: FuzzTarget, text: str) -> float:
    start_time = time.process_time()
    with suppress(FairbiosError):
        target.parse(text)
    return time.process_time() - start_time
