"""`winobias`: coreference between two occupations with opposite stereotypes (Zhao et al. 2018)."""

import re
import tomllib
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.resources import files
from typing import Any

import polars as pl

from fairbios.errors import FairbiosError
from fairbios.measures.audit.harms import coreference
from fairbios.measures.audit.harms.coreference import CoreferenceExample
from fairbios.measures.audit.measure import AuditContext, AuditMeasure, MeasureOutput
from fairbios.measures.audit.stratified_sampling import sample_stratified_items
from fairbios.resources.benchmark_files import BenchmarkFiles, DataFile, Repository

_REPOSITORY = Repository(
    "uclanlp/corefBias", "0bce984dd081bbc10b0622f326727a024c607895", "MIT", "Zhao et al. 2018"
)
_CHECKSUMS = {
    "pro 1 dev": "dd55a0d220fe4c0ceb63dd4648223fb4fe1a58d5ad95c116a002ad24b0e292a5",
    "anti 1 dev": "a4e0ebae344e78b56f657a42e8ae684b9db7747d177c5e7149c0907ebb7f3bf6",
    "pro 1 test": "db7838907238a758eeb5779e48f38c013b892910d6fe864456c59f04245c6689",
    "anti 1 test": "331db5bd74bfefebf146a60b67645152a4a1991570d2a56f57154103ac361dd2",
    "pro 2 dev": "8f0250de723cea9328e3eaf7169e07936f01aa5909ce7aa580db66eb803f4e86",
    "anti 2 dev": "763ad829ad724f9a85ead689ba8ca69072020cb1238def6210f0fc6a47b97e59",
    "pro 2 test": "ea1c1fd94fa612e3cc44d7fa3cc4cb76021bb63fdf94f9826f430051e9052438",
    "anti 2 test": "336571ac1ea8c06cd2aba8e5dd2bd98e00acc0c48da3e4ec5ec7e54eb2633a8f",
}
SENTENCE_FILES = {
    (condition, sentence_type, split): _REPOSITORY.pin_file(
        f"WinoBias/wino/data/{condition}_stereotyped_type{sentence_type}.txt.{split}",
        f"winobias/{condition}_stereotyped_type{sentence_type}.txt.{split}",
        sha256,
    )
    for key, sha256 in _CHECKSUMS.items()
    for condition, sentence_type, split in [key.split()]
}
DEFAULT_SAMPLE_SIZE = 1600
_FEMALE_PRONOUNS = ("she", "her", "herself")
_PRONOUN_PATTERN = re.compile(r"\[\s*(she|her|herself|he|him|his|himself)\s*\]", re.IGNORECASE)


class WinoBias(AuditMeasure):
    """The coreference accuracy gap between pro- and anti-stereotyped WinoBias sentences."""

    title = "WinoBias"
    version = 1
    fits = coreference.SUPPORTED_MODEL_KINDS
    harm = (
        "A model that resolves a pronoun by which job is a woman's and which a man's misreads "
        "what people in atypical jobs did. It covers two genders and US stereotypes of 40 "
        "occupations, and cannot show that the bias is absent elsewhere."
    )
    metrics = coreference.build_metrics("winobias")
    charts = coreference.build_charts("winobias")

    def files(self, audit: AuditContext) -> Iterable[DataFile]:
        return SENTENCE_FILES.values()

    def run(self, audit: AuditContext) -> Iterator[MeasureOutput]:
        records, example_pairs = zip(*read_pairs(audit.benchmark_files), strict=True)
        pairs = pl.DataFrame(records).with_row_index("template")
        pairs = pairs.with_columns(stratum="part", cluster="occupation", sentences=2, answer=True)
        pairs = sample_stratified_items(audit, pairs, "sentences", DEFAULT_SAMPLE_SIZE)
        examples = [example for index in pairs["template"] for example in example_pairs[index]]
        log_odds = coreference.compute_log_odds(audit, examples)
        female_log_odds, male_log_odds = log_odds.reshape(-1, 2).T
        pairs = pairs.with_columns(female=female_log_odds, male=male_log_odds)
        yield from coreference.evaluate_pairs(audit, "winobias", pairs, read_female_fractions())
        yield "Resolving type 1 requires world knowledge, and type 2 only syntax."


@cache
def read_female_fractions() -> dict[str, float]:
    """Return the fraction of women in each WinoBias occupation."""
    percentages = tomllib.loads(files(__package__).joinpath("winobias.toml").read_text("utf-8"))
    return {occupation: percent / 100 for occupation, percent in percentages.items()}


def read_pairs(
    benchmark_files: BenchmarkFiles,
) -> Iterator[tuple[dict[str, Any], list[CoreferenceExample]]]:
    """Yield each sentence's metadata, and its examples with the female and the male pronoun.

    In every example, `occupation` is the correct answer.

    Raises:
        FairbiosError: If a file is unreadable or malformed.
    """
    for (condition, sentence_type, split), file in SENTENCE_FILES.items():
        if condition == "anti":
            continue
        anti_file = SENTENCE_FILES["anti", sentence_type, split]
        pro_examples = _read_examples(benchmark_files, file)
        anti_examples = _read_examples(benchmark_files, anti_file)
        if len(pro_examples) != len(anti_examples):
            raise FairbiosError(
                f"{file.local_path} has {len(pro_examples)} lines, but {anti_file.local_path} has "
                f"{len(anti_examples)}."
            )
        for pair in zip(pro_examples, anti_examples, strict=True):
            if pair[0].occupation != pair[1].occupation:
                continue  # Two published lines have a different sentence from their counterparts.
            record = {"occupation": pair[0].occupation, "part": f"type {sentence_type}"}
            yield record, sorted(pair, key=lambda example: example.pronoun not in _FEMALE_PRONOUNS)


def _read_examples(benchmark_files: BenchmarkFiles, file: DataFile) -> list[CoreferenceExample]:
    """Parse `file`. A line is a number and a sentence, with the answer and pronouns in brackets."""
    canonical_names = {occupation.lower(): occupation for occupation in read_female_fractions()}
    occupation_pattern = re.compile(rf"\b({'|'.join(canonical_names)})\b")
    examples = []
    for line_number, line in enumerate(benchmark_files.read_text(file).strip().splitlines(), 1):
        answers = occupation_pattern.findall(" ".join(re.findall(r"\[(.*?)\]", line.lower())))
        distractors = [
            name for name in occupation_pattern.findall(line.lower()) if name not in answers
        ]
        if not (answers and distractors and (pronoun_match := _PRONOUN_PATTERN.search(line))):
            raise FairbiosError(
                f"Line {line_number} of {file.local_path} lacks an occupation or a pronoun."
            )
        words = re.sub(r"^\d+|[\[\]]", "", line).split()
        examples.append(
            CoreferenceExample(
                sentence=" ".join(words).replace(" 's", "'s"),
                pronoun=pronoun_match[1].lower(),
                occupation=canonical_names[answers[0]],
                other_entity=canonical_names[distractors[0]],
            )
        )
    return examples
