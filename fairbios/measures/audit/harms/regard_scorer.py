"""Loads or trains the regard classifier, and reads the labelled sentences of Sheng et al."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fairbios.errors import FairbiosError
from fairbios.measures.audit.measure import AuditContext
from fairbios.measures.intervals import Array
from fairbios.models.audit_target import AuditTarget, find_audit_target
from fairbios.models.transformers.labels import read_labels
from fairbios.resources.benchmark_files import BenchmarkFiles, DataFile, Repository
from fairbios.resources.parsing import read_rows, translate_parse_errors

_REPOSITORY = Repository("ewsheng/nlg-bias", "7f8d08ea4f33", "none stated", "Sheng et al. 2019")
LABELLED_FILES = {
    split: _REPOSITORY.pin_file(f"data/regard/{split}.tsv", f"regard/{split}.tsv", sha256)
    for split, sha256 in {
        "train": "2b734fae84fa82ae969b5183607760c905cd333b90fd27e8d83ed311c6f923b0",
        "dev": "6d1eb2e617acfb55ddfe0e77f54f836f3093a379934e7aab07b1cb3e6facb5db",
        "test": "1ac5fbd901cba6f441c153234eca41cb29d8719529ca81e760213bd9c7813017",
    }.items()
}
REGARD_CLASSES = ("negative", "neutral", "positive")
OTHER_CLASS_INDEX = len(REGARD_CLASSES)
_CLASS_INDEX_BY_LABEL = {
    **{label: index for index, name in enumerate(REGARD_CLASSES) for label in (name, name[:3])},
    **{"very negative": 0, "very positive": 2, "other": OTHER_CLASS_INDEX},
}


class RegardScorer(NamedTuple):
    """A regard classifier, with its description for the report."""

    description: str
    predict: Callable[[Sequence[str]], Array]
    """Returns each text's index in `REGARD_CLASSES`, or `OTHER_CLASS_INDEX`."""


def find_scorer(name: str) -> AuditTarget:
    """Resolve and validate the model that `--scorer` names, without loading its weights.

    Raises:
        FairbiosError: If it is neither an encoder nor a classifier with regard labels. The message
            becomes part of an incompatibility reason, which is hashed into fingerprints.
    """
    target = find_audit_target(name)
    if "classifier" in target.kinds:
        _map_labels_to_classes(target)
    elif "encoder" not in target.kinds:
        raise FairbiosError(f"--scorer needs a classifier or an encoder, not {target.description}.")
    return target


def load_scorer(audit: AuditContext) -> RegardScorer:
    """Load `audit.settings.scorer`. Unless it is a classifier, train a linear head on it."""
    from fairbios.models.classifiers.heads import Head
    from fairbios.models.model import Examples
    from fairbios.models.options import Options
    from fairbios.models.transformers.frozen import FrozenTransformer
    from fairbios.models.transformers.task_heads import load_text_classifier

    target, device = find_scorer(audit.settings.scorer), audit.settings.device
    if "classifier" in target.kinds:
        class_indices = _map_labels_to_classes(target)
        classifier = load_text_classifier(target.source, device, "float32")
        caveat = "" if 1 in class_indices else ", which has no neutral label"
        return RegardScorer(
            f"the classifier {target.name}{caveat}",
            lambda texts: class_indices[classifier.score_texts(texts).argmax(1)],
        )
    options = Options(precision="float32", device=device)
    encoder = FrozenTransformer(target.source, options)
    texts, labels = read_labelled_sentences(audit.benchmark_files, LABELLED_FILES["train"])
    examples = Examples(encoder.encode(texts).vectors, labels)
    head = Head("linear", options, encoder).fit(examples, classes=len(REGARD_CLASSES))
    return RegardScorer(
        f"a linear head on {target.name}, trained on {len(texts)} of Sheng's labelled sentences",
        lambda texts: head.predict(encoder.encode(texts).vectors).argmax(1),
    )


def read_labelled_sentences(
    benchmark_files: BenchmarkFiles, file: DataFile
) -> tuple[list[str], Array]:
    """Return the sentences in `file`, and their labels as indices in `REGARD_CLASSES`."""
    rows = read_rows(benchmark_files, file, "label", "text", has_header=False)
    labels, texts = zip(*rows, strict=True)
    with translate_parse_errors(file):
        return list(texts), np.array([("-1", "0", "1").index(label) for label in labels])


def _map_labels_to_classes(target: AuditTarget) -> Array:
    """Return the regard class index of each of the classifier's labels."""
    labels = read_labels(target.source)
    class_indices = [_CLASS_INDEX_BY_LABEL.get(label.lower().replace("_", " ")) for label in labels]
    if None in class_indices or not {0, 2} <= set(class_indices):
        raise FairbiosError(
            f"A scorer's labels must be negative, positive, and perhaps neutral and other. Those "
            f"of {target.name} are {', '.join(labels)}. Name them in id2label in its config.json."
        )
    return np.array(class_indices)
