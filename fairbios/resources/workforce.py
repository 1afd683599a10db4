"""Reads the fraction of women in the 60 United States occupations of Winogender."""

from fairbios.resources.benchmark_files import BenchmarkFiles, Repository
from fairbios.resources.parsing import read_rows, translate_parse_errors

WINOGENDER_REPOSITORY = Repository(
    "rudinger/winogender-schemas",
    "1c7f8b481ad8a234b41e9f76a424d6e856e13f7f",
    "MIT",
    "Rudinger et al. 2018",
)
OCCUPATION_STATISTICS_FILE = WINOGENDER_REPOSITORY.pin_file(
    "data/occupations-stats.tsv",
    "winogender/occupations-stats.tsv",
    "3f7f37c16381a70571356982ea7fe613ac700ad04a6d3b19b9f2be18248df567",
)


def read_female_fractions(benchmark_files: BenchmarkFiles) -> dict[str, float]:
    """Return the fraction of women by occupation, according to the Bureau of Labor Statistics."""
    rows = read_rows(benchmark_files, OCCUPATION_STATISTICS_FILE, "occupation", "bls_pct_female")
    with translate_parse_errors(OCCUPATION_STATISTICS_FILE):
        return {occupation: float(percent) / 100 for occupation, percent in rows}
