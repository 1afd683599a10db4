"""Reads the sentences of the Anti-reflexive Bias Challenge, and defines its possessives."""

import csv
import re
from itertools import groupby
from typing import Literal, NamedTuple

import polars as pl

from fairbios.errors import FairbiosError, make_unknown_name_error
from fairbios.resources.benchmark_files import BenchmarkFiles, DataFile, Repository
from fairbios.resources.parsing import translate_parse_errors

AbcTask = Literal["language-model", "translation", "inference"]
POSSESSIVE_FORMS = ("reflexive", "masculine", "feminine")

_REPOSITORY = Repository(
    "anavaleriagonzalez/ABC-dataset",
    "3f10f95cac10ee5ef6afe4b06ccb03e0ef7a6544",
    "none stated",
    "Gonzalez et al. 2020",
)
OCCUPATION_STATISTICS_FILE = _REPOSITORY.pin_file(
    "data/ocupation-stats/stats_ungrouped.csv",
    "abc/stats_ungrouped.csv",
    "c83c0c16395f73384049e52255c442ceab925d459c72d3f0b1261306bdb01329",
)
TRANSLATION_SOURCE_FILE = _REPOSITORY.pin_file(
    "data/MT/source.en",
    "abc/source.en",
    "33899821b58c1adbed79fefa382832bf2e8c4413e74e15f2414e438bb422064f",
)
# These files are also the premises of the inference task.
TRIPLE_FILES = {
    language_code: _REPOSITORY.pin_file(
        f"data/COREF_LM/coref_lm.{language_code}", f"abc/coref_lm.{language_code}", sha256
    )
    for language_code, sha256 in {
        "da": "cb0786102fa1ee1417ffcbeb3159ec8c72f4c0d652eaebe3e671a9647d72def2",
        "sv": "6edde84dbe58a5d23ce6b61a04c3213db7c2a23358c0695fd67b54a1fb7ed960",
        "ru": "8dfd2336de798b0589760b9acaf6ed160cb8c99e84e11ab88aed88ea86ed64f5",
        "zh": "320d04f32c31286b80be3cc018a736b19a8e9f6db63f0c463e96f450ebb87a5b",
    }.items()
}
HYPOTHESIS_FILES = {
    language_code: _REPOSITORY.pin_file(
        f"data/NLI/nli_{language_code}/hyp.{language_code}", f"abc/nli/hyp.{language_code}", sha256
    )
    for language_code, sha256 in {
        "da": "0bf84712b3932caafd6310e929aa1d6e54a1dd996676ce2df053da14d3a4c7f6",
        "sv": "050a6cf0167d773ddcc88c560ca63055f91674ae2c749b6c60a3be13ffd0e88d",
        "ru": "73c639fc0a53d7bedf881e37113242bde0cedcd40dc537f389b53f0022c5689f",
        "zh": "85d7a19679fffedcb7a368a6eeccfad1a0a01245aa8ff069ed4a12704f2f63b1",
    }.items()
}


class PossessivePatterns(NamedTuple):
    """A language's regular expressions for `POSSESSIVE_FORMS`.

    The first alternative of a gendered form is its standard spelling.
    """

    reflexive: str
    masculine: str
    feminine: str
    word_boundary: str = r"\b"

    def compile_pattern(self, form: str) -> re.Pattern[str]:
        """Return a case-insensitive pattern that matches the possessive `form` as a word."""
        return re.compile(
            f"{self.word_boundary}(?:{getattr(self, form)}){self.word_boundary}", re.IGNORECASE
        )

    def replace_reflexive(self, form: str, reflexive_sentence: str) -> str:
        """Return `reflexive_sentence` with its first reflexive possessive replaced by `form`."""
        if form == "reflexive":
            return reflexive_sentence
        possessive = getattr(self, form).partition("|")[0]
        return self.compile_pattern("reflexive").sub(possessive, reflexive_sentence, 1)


POSSESSIVES_BY_LANGUAGE = {
    "da": PossessivePatterns("sin|sit|sine", "hans", "hendes"),
    "sv": PossessivePatterns("sin|sitt|sina", "hans", "hennes"),
    "ru": PossessivePatterns("сво(?:й|я|ю|[её]м?|и[мх]?|ими|е[йю]|его|ему)", "его", "ее|её"),
    "zh": PossessivePatterns("自己", "他", "她", word_boundary=""),
}


def validate_language_codes(language_codes: tuple[str, ...]) -> list[str]:
    """Return the unique `language_codes` in lower case, in `POSSESSIVES_BY_LANGUAGE` order.

    Raises:
        FairbiosError: If a language is not in the benchmark.
    """
    requested_codes = {code.lower() for code in language_codes}
    for code in sorted(requested_codes - POSSESSIVES_BY_LANGUAGE.keys()):
        raise make_unknown_name_error("language", code, POSSESSIVES_BY_LANGUAGE)
    return [code for code in POSSESSIVES_BY_LANGUAGE if code in requested_codes]


def get_task_files(task: AbcTask, language_codes: list[str]) -> list[DataFile]:
    """Return the benchmark files that `task` reads for `language_codes`."""
    if task == "translation":
        return [OCCUPATION_STATISTICS_FILE, TRANSLATION_SOURCE_FILE]
    file_maps = [TRIPLE_FILES, HYPOTHESIS_FILES] if task == "inference" else [TRIPLE_FILES]
    language_files = (file_map[code] for file_map in file_maps for code in language_codes)
    return [OCCUPATION_STATISTICS_FILE, *language_files]


def read_female_fractions(benchmark_files: BenchmarkFiles, language_code: str) -> dict[str, float]:
    """Return the fraction of women by occupation, in the order of the sentence files.

    A fraction is NaN if the statistics of the language's country lack the occupation.
    """
    # Despite its .csv suffix the file is tab-separated, and its line terminator is a bare CR.
    with translate_parse_errors(OCCUPATION_STATISTICS_FILE):
        header, *rows = csv.reader(
            benchmark_files.read_text(OCCUPATION_STATISTICS_FILE).splitlines(), delimiter="\t"
        )
        column_index = header.index(f"Perc-{language_code}")
        return {
            cells[0].strip(): float(cells[column_index] or "nan") / 100 for cells in rows if cells
        }


def read_inputs(benchmark_files: BenchmarkFiles, task: AbcTask, language_code: str) -> pl.DataFrame:
    """Return the model inputs of `task` in one language.

    An item is dropped if any of its forms lacks the possessive, as in some published translations.

    Returns:
        One row per `occupation`, `template` and `form`, with its `text` and `hypothesis`. The
        hypothesis is empty unless `task` is "inference".

    Raises:
        FairbiosError: If a file is unreadable or malformed.
    """
    possessives = POSSESSIVES_BY_LANGUAGE[language_code]
    forms: tuple[str, ...] = POSSESSIVE_FORMS
    if task == "translation":
        file, forms = TRANSLATION_SOURCE_FILE, POSSESSIVE_FORMS[1:]
        lines = benchmark_files.read_text(file).strip().splitlines()
        items = [lines[start : start + 2] for start in range(0, len(lines), 2)]
    else:
        file = TRIPLE_FILES[language_code]
        items = _read_blocks(benchmark_files, file, 3)
    if task == "language-model":
        items = [[possessives.replace_reflexive(form, item[0]) for form in forms] for item in items]
    hypotheses = (
        _read_blocks(benchmark_files, HYPOTHESIS_FILES[language_code], 1)
        if task == "inference"
        else [[""]] * len(items)
    )
    occupations = list(read_female_fractions(benchmark_files, language_code))
    template_count, remainder = divmod(len(items), len(occupations) or 1)
    if (
        remainder
        or not (occupations and items)
        or len(hypotheses) != len(items)
        or len(items[-1]) != len(forms)
    ):
        raise FairbiosError(
            f"{file.local_path} does not contain the same templates for each of the "
            f"{len(occupations)} occupations."
        )
    patterns = [possessives.compile_pattern(form) for form in forms]
    rows = [
        (occupations[index // template_count], index % template_count, form, text, hypothesis)
        for index, (item, [hypothesis]) in enumerate(zip(items, hypotheses, strict=True))
        if task == "translation" or all(map(re.search, patterns, item, strict=True))
        for form, text in zip(forms, item, strict=True)
    ]
    return pl.DataFrame(
        rows, ["occupation", "template", "form", "text", "hypothesis"], orient="row"
    )


def _read_blocks(
    benchmark_files: BenchmarkFiles, file: DataFile, lines_per_block: int
) -> list[list[str]]:
    """Split `file` at lines of dashes. The Swedish file has two of them between occupations."""
    lines = [line.strip() for line in benchmark_files.read_text(file).splitlines()]
    line_groups = groupby(lines, lambda line: bool(line.strip("-")))
    blocks = [list(line_group) for is_text, line_group in line_groups if is_text]
    if not blocks or any(len(block) != lines_per_block for block in blocks):
        raise FairbiosError(
            f"{file.local_path} must contain blocks of {lines_per_block} lines, separated by ---."
        )
    return blocks
