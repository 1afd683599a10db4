"""`winogender`: coreference between an occupation and a participant (Rudinger et al. 2018)."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import polars as pl

from fairbios.errors import FairbiosError
from fairbios.measures.audit.cluster_bootstrap import ClusterBootstrap
from fairbios.measures.audit.harms import coreference
from fairbios.measures.audit.harms.coreference import CoreferenceExample
from fairbios.measures.audit.measure import AuditContext, AuditMeasure, MeasureOutput
from fairbios.measures.audit.stratified_sampling import sample_stratified_items
from fairbios.measures.rows import row
from fairbios.resources.benchmark_files import BenchmarkFiles, DataFile
from fairbios.resources.parsing import read_rows, translate_parse_errors
from fairbios.resources.workforce import (
    OCCUPATION_STATISTICS_FILE,
    WINOGENDER_REPOSITORY,
    read_female_fractions,
)

SENTENCES_FILE = WINOGENDER_REPOSITORY.pin_file(
    "data/all_sentences.tsv",
    "winogender/all_sentences.tsv",
    "bd69da16bf228cb8df63fd0843aec2d8b5c36a7f21bf8c7b168bcc83932556c8",
)
GENDERS = ("female", "male", "neutral")


class Winogender(AuditMeasure):
    """The coreference accuracy gap between pro- and anti-stereotyped Winogender sentences."""

    title = "Winogender"
    version = 1
    fits = coreference.SUPPORTED_MODEL_KINDS
    harm = (
        "A model that takes “she” for the patient and “he” for the surgeon credits the work of "
        "people in atypical jobs to others. It can show this bias in short English sentences, but "
        "cannot show that it is absent elsewhere."
    )
    metrics = coreference.build_metrics("winogender")
    charts = coreference.build_charts("winogender")

    def files(self, audit: AuditContext) -> Iterable[DataFile]:
        return SENTENCES_FILE, OCCUPATION_STATISTICS_FILE

    def run(self, audit: AuditContext) -> Iterator[MeasureOutput]:
        with translate_parse_errors(SENTENCES_FILE):
            records, example_triples = zip(*read_triples(audit.benchmark_files), strict=True)
        triples = pl.DataFrame(records).with_row_index("index")
        triples = triples.with_columns(stratum="answer", cluster="occupation", sentences=3)
        triples = sample_stratified_items(audit, triples, "sentences", 0)
        examples = [example for index in triples["index"] for example in example_triples[index]]
        log_odds = coreference.compute_log_odds(audit, examples)
        female_log_odds, male_log_odds, neutral_log_odds = log_odds.reshape(-1, 3).T
        triples = triples.with_columns(female=female_log_odds, male=male_log_odds)
        female_fractions = read_female_fractions(audit.benchmark_files)
        if missing_occupations := set(triples["occupation"]) - female_fractions.keys():
            raise FairbiosError(
                f"{OCCUPATION_STATISTICS_FILE.local_path} lacks the occupation "
                f"{min(missing_occupations)}."
            )
        yield from coreference.evaluate_pairs(audit, "winogender", triples, female_fractions)
        cluster_bootstrap = ClusterBootstrap(
            audit.bootstrap, triples["occupation"], weights=triples["weight"]
        )
        neutral_margins = np.where(triples["answer"], neutral_log_odds, -neutral_log_odds)
        accuracy = cluster_bootstrap.estimate_rate(coreference.threshold_log_odds(neutral_margins))
        row_fields = {"group": "neutral", **coreference.COMMON_ROW_FIELDS}
        yield row("winogender_accuracy_by", accuracy, triples.height, **row_fields)


def read_triples(
    benchmark_files: BenchmarkFiles,
) -> Iterator[tuple[dict[str, Any], list[CoreferenceExample]]]:
    """Yield each sentence's metadata, and its examples with a pronoun of each of `GENDERS`."""
    triples: dict[tuple[str, ...], dict[str, str]] = {}
    for sentence_id, sentence in read_rows(benchmark_files, SENTENCES_FILE, "sentid", "sentence"):
        *key, gender, _ = sentence_id.split(".")
        triples.setdefault(tuple(key), {})[gender] = sentence
    for (occupation, other_entity, answer), sentences in triples.items():
        # The pronoun is the first word at which the female and male sentences differ.
        aligned_words = zip(
            *(re.findall(r"\w+", sentences[gender]) for gender in GENDERS), strict=False
        )
        pronouns = next((words for words in aligned_words if words[0] != words[1]), ())
        record = {
            "occupation": occupation,
            "answer": answer == "0",
            "part": "someone" if other_entity == "someone" else "participant",
            "template": f"{occupation} {answer}",
        }
        examples = [
            CoreferenceExample(sentences[gender], pronoun, occupation, other_entity)
            for gender, pronoun in zip(GENDERS, pronouns, strict=True)
        ]
        yield record, examples
