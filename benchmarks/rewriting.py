"""Measures the accuracy and speed of scrubbing, swapping and masking. See docs/methods.md."""

import csv
import re
import time
import zlib
from collections.abc import Iterator, Sequence
from itertools import compress
from statistics import fmean

import polars as pl
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict

from benchmarks.harness import DATA_DIRECTORY, Result
from fairbios import scrub, swap
from fairbios.bios.rewriting.contacts import mask_contacts
from fairbios.bios.rewriting.first_names import load_name_lexicon
from fairbios.bios.rewriting.indicators import TextRecord
from fairbios.bios.rewriting.rewrite import scrub_and_swap

Row = dict[str, str]
PRONOUN_PATTERN = re.compile(r"\b(?:her|hers|him|his)\b", re.IGNORECASE)


def run_benchmark() -> Iterator[Result]:
    """Yield the swap accuracies, gender probe AUCs, first name coverage and CPU time."""
    rows = read_benchmark_tsv("ud-pronouns/ewt_her_his.tsv")
    is_correct = [is_pronoun_swap_correct(row) for row in rows]
    yield from _report_accuracy("her/his", is_correct, [row["text"] for row in rows], at_least=98)

    rows = read_benchmark_tsv("rewriting/mt-geneval/en_pairs.tsv")
    sentences = [row["masculine"] for row in rows]
    for source, target in (("masculine", "feminine"), ("feminine", "masculine")):
        is_correct = [swap(row[source]) == row[target] for row in rows]
        yield from _report_accuracy(f"MT-GenEval to {target}", is_correct, sentences)

    bios = pl.read_parquet(DATA_DIRECTORY / "bios" / "three-occupations.parquet")
    # With several occupations, the probe would infer gender from the occupation.
    texts, genders = bios.filter(occupation="surgeon").select("text", "gender").get_columns()
    yield Result("gender probe on surgeons, raw", _compute_probe_auc(texts, genders), "AUC")
    for level in ("standard", "strong"):
        auc = _compute_probe_auc([scrub(text, level=level) for text in texts], genders)
        yield Result(f"gender probe on surgeons, {level}", auc, "AUC")

    names = pl.read_csv(DATA_DIRECTORY / "benchmarks" / "names" / "ssa_first_name_gender.csv")
    birth_counts = names["female_1940_2000"] + names["male_1940_2000"]
    is_in_lexicon = names["name"].str.to_lowercase().is_in(list(load_name_lexicon().genders))
    coverage = 100 * (birth_counts * is_in_lexicon).sum() / birth_counts.sum()
    yield Result("US births whose first name is in the lexicon", coverage, "%")

    labelled_texts = bios.select("text", "gender").rows()
    start_time = time.process_time()
    records = (TextRecord(mask_contacts(text), gender=gender) for text, gender in labelled_texts)
    list(scrub_and_swap(records))
    seconds = time.process_time() - start_time
    character_count = sum(len(text) for text, _ in labelled_texts)
    yield Result(
        "mask, scrub and swap", 500e6 * seconds / character_count, "µs of CPU per 500 characters"
    )


def read_benchmark_tsv(relative_path: str) -> list[Row]:
    """Return the rows of a TSV file in the test data's benchmarks directory."""
    with (DATA_DIRECTORY / "benchmarks" / relative_path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def is_pronoun_swap_correct(row: Row) -> bool:
    """Return whether `swap` turns the pronoun at offset `row["start"]` into `row["swap"]`.

    A swap maps her, hers, him and his to one another, so a pronoun's index among them is stable.
    """
    pronouns = PRONOUN_PATTERN.findall(row["text"])
    swapped_pronouns = PRONOUN_PATTERN.findall(swap(row["text"]))
    index = len(PRONOUN_PATTERN.findall(row["text"][: int(row["start"])]))
    return len(pronouns) == len(swapped_pronouns) and swapped_pronouns[index].lower() == row["swap"]


def _is_held_out(sentence: str) -> bool:
    """Split by sentence hash. The rules were tuned only on the half that is not held out."""
    return zlib.crc32(f"seed 0: {sentence}".encode()) % 2 == 1


def _report_accuracy(
    name: str, is_correct: Sequence[bool], sentences: Sequence[str], at_least: float | None = None
) -> Iterator[Result]:
    held_out_outcomes = list(compress(is_correct, map(_is_held_out, sentences)))
    for subset, outcomes in (("held-out half", held_out_outcomes), ("all", is_correct)):
        note = f"({sum(outcomes)} of {len(outcomes)})"
        yield Result(f"{name}, {subset}", 100 * fmean(outcomes), "%", at_least=at_least, note=note)


def _compute_probe_auc(texts: Sequence[str], genders: Sequence[str]) -> float:
    features = CountVectorizer(binary=True).fit_transform(texts)
    model = LogisticRegression(max_iter=1000)
    scores = cross_val_predict(model, features, genders, cv=5, method="decision_function")
    return roc_auc_score(genders, scores)
