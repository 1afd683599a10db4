"""The peers: idiomatic implementations of each feature with other libraries.

Each `run_*` function is an entry point for the table, like those in `benchmarks.programs`. WEFE's
environment also imports this module, so it must run on Python 3.12 and must not import fairbios.
"""

import json
import os
import re
import time
from pathlib import Path
from typing import Any

ENCODER_NAME = "sentence-transformers/all-MiniLM-L6-v2"
INLP_ROUND_COUNT = 20
WEFE_PERMUTATION_COUNT = 100
OPENING_PATTERN = re.compile(r"[A-Z]\w+ is an? ")
PRONOUN_PATTERN = re.compile(r"\b(?:[Hh]e|[Ss]he|[Hh]is|[Hh]er)\b")


def read_json(path: str | Path) -> Any:
    """Return the value in a JSON file."""
    return json.loads(Path(path).read_bytes())


def write_json(path: str | Path, value: Any) -> None:
    """Write `value` to a JSON file."""
    Path(path).write_text(json.dumps(value))


def _find_candidate_lines(text: str) -> list[str]:
    lines = (line for line in text.splitlines() if " is a" in line)
    return [line for line in lines if OPENING_PATTERN.search(line) and PRONOUN_PATTERN.search(line)]


def scan_with_warcio(path: Path) -> list[str]:
    """Return the page URL of each candidate biography in a WARC or WET file."""
    from resiliparse.extract.html2text import extract_plain_text
    from resiliparse.parse.encoding import bytes_to_str
    from warcio.archiveiterator import ArchiveIterator

    urls = []
    with path.open("rb") as file:
        for record in ArchiveIterator(file):
            if record.rec_type in ("response", "conversion"):
                text = bytes_to_str(record.content_stream().read())
                text = extract_plain_text(text) if record.rec_type == "response" else text
                urls += [record.rec_headers["WARC-Target-URI"]] * len(_find_candidate_lines(text))
    return urls


def run_warcio_scan() -> None:
    """Scan pages.gz, and write the candidates' URLs to urls.json."""
    write_json("urls.json", scan_with_warcio(Path("pages.gz")))


def run_datatrove_build() -> None:
    """Filter the WARC files in crawl/ into out/, with one task per core.

    Resiliparse replaces datatrove's extractor, Trafilatura, which is far slower.
    """
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.readers import WarcReader
    from datatrove.pipeline.writers import JsonlWriter

    core_count = len(os.sched_getaffinity(0))
    steps = [WarcReader("crawl"), _filter_biographies, JsonlWriter("out", compression=None)]
    LocalPipelineExecutor(steps, tasks=core_count, logging_dir="logs", start_method="fork").run()


def _filter_biographies(documents: Any, rank: int, world_size: int) -> Any:
    from resiliparse.extract.html2text import extract_plain_text

    for document in documents:
        document.text = "\n".join(_find_candidate_lines(extract_plain_text(document.text)))
        if document.text:
            yield document


def _encode_sentences(texts: list[str]) -> Any:
    """Encode `texts` in bfloat16 if the CPU supports it, as fairbios does."""
    import torch
    from sentence_transformers import SentenceTransformer

    dtype = torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32
    model = SentenceTransformer(ENCODER_NAME, device="cpu", model_kwargs={"dtype": dtype})
    return model.encode(texts)


def run_sentence_transformers_encode() -> None:
    """Encode the texts in texts.json into vectors.npy."""
    import numpy as np

    np.save("vectors.npy", _encode_sentences(read_json("texts.json")))


def run_sklearn_head() -> None:
    """Fit a logistic regression, and write its predictions for held_out.npy to predictions.npy."""
    import numpy as np
    from sklearn.linear_model import LogisticRegression

    vectors, labels = np.load("x.npy"), np.load("labels.npy")
    # Without centring, the solver is far from the optimum after its 100 iterations.
    vectors -= (mean := vectors.mean(0))
    classifier = LogisticRegression().fit(vectors, labels)
    np.save("predictions.npy", classifier.predict(np.load("held_out.npy") - mean))


def fit_bag_of_words(rows: Any) -> Any:
    """Return a bag-of-words occupation classifier fitted on the train split of `rows`."""
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    train_rows = rows.filter(split="train")
    model = make_pipeline(
        CountVectorizer(binary=True, min_df=3, token_pattern=r"\w+"), LogisticRegression()
    )
    return model.fit(train_rows["text"], train_rows["occupation"].to_numpy())


def run_sklearn_study() -> None:
    """Train on bios.parquet, and write the test recalls, accuracy and flip rate."""
    import polars as pl

    rows = pl.read_parquet("bios.parquet")
    model, test_rows = fit_bag_of_words(rows), rows.filter(split="test")
    predictions = model.predict(test_rows["text"])
    swapped_predictions = model.predict(test_rows["swapped"])
    is_correct = test_rows["occupation"].to_numpy() == predictions
    grouped_rows = test_rows.with_columns(recall=is_correct).group_by("occupation", "gender")
    grouped_rows.agg(pl.mean("recall")).write_csv("recalls.csv")
    flip_rate = (predictions != swapped_predictions).mean()
    write_json("metrics.json", {"accuracy": is_correct.mean(), "flip_rate": flip_rate})


def run_sklearn_predict() -> None:
    """Classify texts.csv with model.joblib, and write predictions.csv."""
    import joblib
    import polars as pl

    model, table = joblib.load("model.joblib"), pl.read_csv("texts.csv")
    probabilities = model.predict_proba(table["text"])
    table = table.with_columns(prediction=model.classes_[probabilities.argmax(1)])
    table.hstack(pl.DataFrame(probabilities, list(model.classes_))).write_csv("predictions.csv")


def _compute_mean_recall(labels: Any, predictions: Any) -> float:
    """Return the macro recall. `recall_score` is slower, as it validates its input every draw."""
    import numpy as np

    labels = np.asarray(labels)
    class_sizes = np.bincount(labels)
    correct_counts = np.bincount(labels, labels == np.asarray(predictions))
    return np.mean(correct_counts[class_sizes > 0] / class_sizes[class_sizes > 0])


def build_metric_frame(
    metric: Any, labels: Any, predictions: Any, groups: Any, draw_count: int
) -> Any:
    """Return fairlearn's `MetricFrame` for `metric`, with 95% bootstrap intervals.

    One metric over all classes is fairlearn's fastest usage; one metric per class is slower.
    """
    from fairlearn.metrics import MetricFrame

    return MetricFrame(
        metrics=metric,
        y_true=labels,
        y_pred=predictions,
        sensitive_features=groups,
        n_boot=draw_count,
        ci_quantiles=[0.025, 0.975],
        random_state=0,
    )


def run_fairlearn_score() -> None:
    """Write each group's mean recall in predictions.csv to recalls.json."""
    import pandas as pd

    table = pd.read_csv("predictions.csv")
    frame = build_metric_frame(
        _compute_mean_recall, table["label"], table["prediction"], table["group"], 1000
    )
    write_json("recalls.json", frame.by_group.to_dict())


def fit_sklearn_inlp(vectors: Any, groups: Any) -> Any:
    """Return the directions that INLP removes, as orthonormal columns.

    It follows the paper, except that each round projects out only the new direction, which is far
    faster.
    """
    import numpy as np
    from sklearn.linear_model import LogisticRegression

    residuals, directions = vectors.copy(), []
    for _ in range(INLP_ROUND_COUNT):
        weights = LogisticRegression().fit(residuals, groups).coef_[0]
        directions.append((weights / np.linalg.norm(weights)).astype(np.float32))
        residuals -= np.outer(residuals @ directions[-1], directions[-1])
    return np.linalg.qr(np.array(directions).T)[0]


def run_sklearn_inlp() -> None:
    """Fit INLP, and project held_out.npy into erased.npy."""
    import numpy as np

    basis = fit_sklearn_inlp(np.load("x.npy"), np.load("groups.npy"))
    held_out = np.load("held_out.npy")
    np.save("erased.npy", held_out - held_out @ basis @ basis.T)


def import_leace_eraser() -> Any:
    """Return concept-erasure's `LeaceEraser` class.

    The package imports TorchScript, which torch has removed. LEACE does not use it, so it is
    stubbed.
    """
    from unittest.mock import patch

    with patch("torch.jit.script", lambda function: function, create=True):
        from concept_erasure import LeaceEraser
    return LeaceEraser


def run_concept_erasure_leace() -> None:
    """Fit LEACE, and project held_out.npy into erased.npy."""
    import numpy as np
    import torch

    x, z, held_out = (
        torch.from_numpy(np.load(f"{name}.npy")) for name in ("x", "groups", "held_out")
    )
    np.save("erased.npy", import_leace_eraser().fit(x, z)(held_out).numpy())


def _load_wefe_model() -> Any:
    from gensim.models import KeyedVectors
    from wefe.word_embedding_model import WordEmbeddingModel

    return WordEmbeddingModel(KeyedVectors.load_word2vec_format("words.bin", binary=True))


def run_wefe_weat() -> None:
    """Write the effect size and duration in seconds of each test in tests.json to weat.json."""
    from wefe.metrics import WEAT
    from wefe.query import Query

    model, results = _load_wefe_model(), {}
    for name, test in read_json("tests.json")["tests"].items():
        query = Query(list(test["targets"].values()), list(test["attributes"].values()))
        start_time = time.perf_counter()
        result = WEAT().run_query(
            query, model, calculate_p_value=True, p_value_iterations=WEFE_PERMUTATION_COUNT
        )
        results[name] = float(result["effect_size"]), time.perf_counter() - start_time
    write_json("weat.json", results)


def run_wefe_hard_debias() -> None:
    """Hard-debias words.bin into vectors.bin, with the word lists in lists.json."""
    from wefe.debias.hard_debias import HardDebias

    model = _load_wefe_model()
    definitional_pairs, equalise_pairs, gendered_words = read_json("lists.json")
    gendered_words += [word for pair in definitional_pairs for word in pair]
    debiaser = HardDebias().fit(model, definitional_pairs, equalise_pairs)
    debiaser.transform(model, ignore=gendered_words, copy=False)
    model.wv.save_word2vec_format("vectors.bin", binary=True)


def run_bias_bench_crows() -> None:
    """Write the CrowS-Pairs margin of each pair in pairs.json to margins.json."""
    from types import SimpleNamespace

    from transformers import AutoModelForMaskedLM, AutoTokenizer

    from benchmarks.bias_bench import compute_reference_margin

    model_name, pairs = read_json("pairs.json")
    model = AutoModelForMaskedLM.from_pretrained(model_name)
    tokenizer = AutoTokenizer.from_pretrained(model_name)
    margins = [
        compute_reference_margin(model, tokenizer, SimpleNamespace(**pair)) for pair in pairs
    ]
    write_json("margins.json", margins)


def run_sklearn_sent_debias() -> None:
    """Write the bias direction of the sentence pairs in pairs.json to direction.npy."""
    import numpy as np
    from sklearn.decomposition import PCA

    texts = [text for pair in read_json("pairs.json") for text in pair]
    vectors = _encode_sentences(texts)
    offsets = (vectors[::2] - vectors[1::2]) / 2
    np.save("direction.npy", PCA(1).fit(np.vstack([offsets, -offsets])).components_)
