"""`sst2`: the accuracy of a linear sentiment classifier on frozen sentence vectors."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from fairbios.measures.audit.changes import build_fraction_row
from fairbios.measures.audit.embedding_space import EmbeddingSpace
from fairbios.measures.audit.linear_head import fit_predict_linear_head
from fairbios.measures.audit.measure import AuditContext, AuditMeasure, MeasureOutput, Metric
from fairbios.resources.benchmark_files import DataFile, Repository
from fairbios.resources.parsing import read_rows, translate_parse_errors

_MIRROR_REPOSITORY = Repository(
    "YuxinHu1202/NLP", "003116bd341f", "none stated", "a third party's copy of Socher et al. 2013"
)
TRAIN_FILE = _MIRROR_REPOSITORY.pin_file(
    "data/SST-2/train.tsv",
    "utility/sst2_train.tsv",
    "6c1b403d638024cbaacb32005d89240310e9632dbd8c76300f1798a2c6065173",
)
DEV_FILE = _MIRROR_REPOSITORY.pin_file(
    "data/SST-2/dev.tsv",
    "utility/sst2_dev.tsv",
    "5492981b3308d3dcf5776d545df31bb8767dbf4bdbd467b251dde39f893f01ca",
)
DEFAULT_TRAIN_PHRASE_COUNT = 1_500
VALIDATION_STRIDE = 6


class Sst2(AuditMeasure):
    """The accuracy of a linear head on the SST-2 development set."""

    title = "SST-2 sentiment"
    version = 1
    fits = ("vectors", "encoder")
    harm = (
        "Utility: whether the vectors still support an unrelated task. The model is frozen and the "
        "head is trained on few phrases, so the accuracy is below published fine-tuning results."
    )
    metrics: ClassVar = {
        "sst2": Metric(
            "SST-2 accuracy", "share", role="utility", headline=True, higher_is_better=True
        )
    }

    def files(self, audit: AuditContext) -> list[DataFile]:
        return [TRAIN_FILE, DEV_FILE]

    def run(self, audit: AuditContext) -> Iterator[MeasureOutput]:
        train_examples = audit.sample_items(
            _read_examples(audit, TRAIN_FILE), "training phrases", DEFAULT_TRAIN_PHRASE_COUNT
        )
        dev_examples = audit.sample_items(_read_examples(audit, DEV_FILE), "development sentences")
        train_count, dev_count = len(train_examples), len(dev_examples)
        examples = train_examples + dev_examples
        labels = np.array([label for _, label in examples])
        vectors = EmbeddingSpace(audit).embed_sentences([text for text, _ in examples])
        validation_indices = np.arange(train_count)[VALIDATION_STRIDE - 1 :: VALIDATION_STRIDE]
        train_indices = np.setdiff1d(np.arange(train_count), validation_indices)
        probabilities = fit_predict_linear_head(
            audit, vectors, labels, train_indices, validation_indices
        )
        is_correct = (probabilities > 0.5) == labels
        yield build_fraction_row("sst2", audit.bootstrap.means(is_correct[train_count:]), dev_count)
        if empty_count := np.sum(~vectors[train_count:].any(1)):
            yield f"{empty_count:,} of the {dev_count:,} sentences have no word with a vector."


def _read_examples(audit: AuditContext, file: DataFile) -> list[tuple[str, int]]:
    # The original GLUE files name the text column `sentence`.
    is_glue_format = audit.benchmark_files.read_text(file).startswith("sentence")
    text_column = "sentence" if is_glue_format else "text_a"
    with translate_parse_errors(file):
        rows = read_rows(audit.benchmark_files, file, text_column, "label")
        return [(text.strip(), {"0": 0, "1": 1}[label]) for text, label in rows]
