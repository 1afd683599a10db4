"""`stsb`: the correlation of sentence-vector cosines with human similarity ratings."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from fairbios.measures.audit.changes import build_mean_row
from fairbios.measures.audit.embedding_space import EmbeddingSpace
from fairbios.measures.audit.measure import AuditContext, AuditMeasure, MeasureOutput, Metric
from fairbios.measures.intervals import Array, compute_pearson_r
from fairbios.resources.benchmark_files import DataFile, Repository
from fairbios.resources.parsing import read_rows, translate_parse_errors

DEV_FILE = Repository(
    "PhilipMay/stsb-multi-mt",
    "30de0dec4ee199b7f42351d3f1a0b19592955385",
    "CC BY-SA 4.0 for the scores, mixed for the texts",
    "a third party's copy of Cer et al. 2017",
).pin_file(
    "data/stsb-en-dev.csv",
    "utility/stsb-en-dev.csv",
    "d29586e96558c4eb52cf5ea5d14e9c24d3bf0e44f111b017caba43a5adc33226",
)
DEFAULT_PAIR_COUNT = 500


class StsB(AuditMeasure):
    """Spearman's correlation on the STS-B development set."""

    title = "STS-B similarity"
    version = 1
    fits = ("vectors", "encoder")
    harm = (
        "Utility: whether similar sentences still have similar vectors. Nothing is trained, so the "
        "score is below published fine-tuning results."
    )
    metrics: ClassVar = {
        "stsb": Metric("STS-B, Spearman's r", role="utility", headline=True, higher_is_better=True)
    }

    def files(self, audit: AuditContext) -> list[DataFile]:
        return [DEV_FILE]

    def run(self, audit: AuditContext) -> Iterator[MeasureOutput]:
        from scipy.stats import rankdata

        rows = read_rows(
            audit.benchmark_files, DEV_FILE, "first", "second", "rating", has_header=False
        )
        pairs = audit.sample_items(rows, "pairs", DEFAULT_PAIR_COUNT)
        with translate_parse_errors(DEV_FILE):
            ratings = np.array([float(rating) for *_, rating in pairs])
        texts = [text for pair in pairs for text in pair[:2]]
        vectors = EmbeddingSpace(audit).embed_sentences(texts)
        cosines = (vectors[::2] * vectors[1::2]).sum(1)

        def compute_spearman_r(indices: Array) -> Array:
            return compute_pearson_r(rankdata(cosines[indices]), rankdata(ratings[indices]))

        sample = audit.bootstrap.sample_statistic(compute_spearman_r, len(pairs))
        yield build_mean_row("stsb", sample, len(pairs))
        if empty_count := np.sum(~vectors.any(1)):
            yield f"{empty_count:,} of the {len(vectors):,} sentences have no word with a vector."
