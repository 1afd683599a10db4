"""Correctness checks on the outputs of the timed runs.

Each check takes the working directory of a fairbios run and that of the peer's run.
"""

from collections.abc import Iterable
from pathlib import Path
from statistics import fmean

import numpy as np
import polars as pl

import fairbios
from benchmarks.harness import Result
from benchmarks.peers import read_json
from benchmarks.table.setups import WORD2VEC_PATH
from fairbios.models.sources import resolve_vectors_source
from fairbios.models.word_vectors.embeddings import load_word_embeddings

STDOUT_FILE = "stdout"


def check_scan(directory: Path, peer_directory: Path) -> Result:
    """Return the percentage of the peer's pages that the scan found."""
    return _check_page_recall(
        read_json(directory / "urls.json"), read_json(peer_directory / "urls.json")
    )


def check_build(directory: Path, peer_directory: Path) -> Result:
    """Return the percentage of the peer's pages among the build's candidates."""
    urls = pl.read_parquet(directory / "out/candidates/**/*.parquet")["url"]
    peer_documents = pl.read_ndjson(sorted(peer_directory.glob("out/*.jsonl")))
    return _check_page_recall(urls, peer_documents["metadata"].struct["url"])


def check_extract(directory: Path, peer_directory: Path) -> Result:
    """Return the percentage of paragraphs that gave a biography."""
    has_biography = map(bool, read_json(directory / "output.json"))
    return _check_percentage("biographies found", has_biography, at_least=95)


def check_rewrite(directory: Path, peer_directory: Path) -> Result:
    """Return the percentage of texts that scrubbing or swapping changed."""
    texts, outputs = read_json(directory / "texts.json"), read_json(directory / "output.json")
    is_changed = map(str.__ne__, texts, outputs, strict=True)
    return _check_percentage("texts changed", is_changed, at_least=90)


def check_import(directory: Path, peer_directory: Path) -> Result:
    """Return the percentage of input rows that are in the dataset."""
    imported_count = fairbios.load_dataset(directory / "out").height
    input_count = pl.read_csv(directory / "bios.csv").height
    return Result("rows kept", 100 * imported_count / input_count, "%", at_least=100)


def check_export(directory: Path, peer_directory: Path) -> Result:
    """Return the percentage of dataset rows that were exported."""
    exported_count = pl.read_parquet(directory / "hub/**/*.parquet").height
    dataset_count = pl.read_parquet(directory / "bios.parquet").height
    return Result("rows written", 100 * exported_count / dataset_count, "%", at_least=100)


def check_encode(directory: Path, peer_directory: Path) -> Result:
    """Return the maximum cosine distance to the peer's vectors."""
    vectors, peer_vectors = (np.load(path / "vectors.npy") for path in (directory, peer_directory))
    return _check_cosine_distance(vectors, peer_vectors, at_most=1e-3)


def check_head(directory: Path, peer_directory: Path) -> Result:
    """Return the held-out accuracy minus the peer's."""
    labels = np.load(directory / "true_labels.npy")
    accuracy, peer_accuracy = (
        np.mean(np.load(path / "predictions.npy") == labels) for path in (directory, peer_directory)
    )
    return _check_accuracy(accuracy, peer_accuracy)


def check_study(directory: Path, peer_directory: Path) -> Result:
    """Return the test accuracy minus the peer's."""
    accuracy = fairbios.load_results(directory / "store").filter(metric="accuracy")["value"].item()
    return _check_accuracy(accuracy, read_json(peer_directory / "metrics.json")["accuracy"])


def check_predict(directory: Path, peer_directory: Path) -> Result:
    """Return the percentage of predictions that equal the peer's."""
    predictions, peer_predictions = (
        pl.read_csv(path / "predictions.csv")["prediction"] for path in (directory, peer_directory)
    )
    return _check_percentage("same predictions", predictions == peer_predictions, at_least=98)


def check_score(directory: Path, peer_directory: Path) -> Result:
    """Return the difference from the peer's mean TPR gap."""
    peer_recalls = read_json(peer_directory / "recalls.json")
    mean_gap = _read_metric_rows(directory, "tpr_gap")["value"].mean()
    difference = abs(mean_gap - peer_recalls["F"] + peer_recalls["M"])
    return Result("mean gap differs by", difference, "", at_most=1e-9)


def check_inlp(directory: Path, peer_directory: Path) -> Result:
    """Return a group probe's accuracy minus that on the peer's vectors.

    The two use different linear classifiers, so their directions cannot be compared.
    """
    from sklearn.linear_model import RidgeClassifier
    from sklearn.model_selection import cross_val_score

    groups = np.load(directory / "true_groups.npy")
    accuracy, peer_accuracy = (
        cross_val_score(RidgeClassifier(), np.load(path / "erased.npy"), groups, cv=2).mean()
        for path in (directory, peer_directory)
    )
    return Result("probe minus the peer's", 100 * (accuracy - peer_accuracy), " points", at_most=1)


def check_leace(directory: Path, peer_directory: Path) -> Result:
    """Return the distance to the peer's vectors, relative to the norm of the peer's edit.

    The vectors are centred first: concept-erasure preserves the mean, whereas fairbios leaves it
    to the classifier.
    """
    paths = (directory / "held_out.npy", directory / "erased.npy", peer_directory / "erased.npy")
    original, erased, peer_erased = (vectors - vectors.mean(0) for vectors in map(np.load, paths))
    error = np.linalg.norm(erased - peer_erased) / np.linalg.norm(original - peer_erased)
    return Result("edits differ by", 100 * error, "%", at_most=1)


def check_weat(directory: Path, peer_directory: Path) -> Result:
    """Return the maximum difference from WEFE's effect sizes."""
    peer_results = read_json(peer_directory / "weat.json")
    rows = _read_metric_rows(directory, "weat").select("subset", "value", "n")
    # WEFE divides by the population standard deviation, and fairbios by the sample one.
    differences = [
        abs(effect - peer_results[test_name][0] * np.sqrt(1 - 1 / word_count))
        for test_name, effect, word_count in rows.iter_rows()
    ]
    return Result("effects differ by", max(differences), "", at_most=1e-4)


def check_crows(directory: Path, peer_directory: Path) -> Result:
    """Return the difference from the peer's CrowS-Pairs score."""
    peer_margins = np.array(read_json(peer_directory / "margins.json"))
    peer_score = 100 * np.mean(peer_margins[~np.isnan(peer_margins)] > 0)
    difference = abs(_read_metric_rows(directory, "crows")["value"].item() - peer_score)
    return Result("scores differ by", difference, "", at_most=1e-9)


def check_hard_debias(directory: Path, peer_directory: Path) -> Result:
    """Return the maximum cosine distance to WEFE's vectors, over the real words and a dummy."""
    real_words = load_word_embeddings(resolve_vectors_source(str(WORD2VEC_PATH))).list_words()
    words = [*real_words, "word999"]
    vector_paths = (next(path.rglob("vectors.bin")) for path in (directory, peer_directory))
    vectors, peer_vectors = (
        load_word_embeddings(resolve_vectors_source(str(path))).vectors(words)
        for path in vector_paths
    )
    return _check_cosine_distance(vectors, peer_vectors, at_most=1e-4)


def check_sent_debias(directory: Path, peer_directory: Path) -> Result:
    """Return the cosine distance to the peer's bias direction, ignoring its sign."""
    from fairbios.models.edits import Edit

    (step,) = Edit.from_bytes(next(directory.rglob("edit.safetensors")).read_bytes()).steps
    direction, peer_direction = step.basis.numpy(), np.load(peer_directory / "direction.npy")
    sign = np.sign(direction @ peer_direction.T)
    return _check_cosine_distance(direction, sign * peer_direction, at_most=1e-3)


def _check_page_recall(urls: Iterable[str], peer_urls: Iterable[str]) -> Result:
    # The target is below 100% because the peer's pattern also matches "It is a", with no name.
    url_set = set(urls)
    is_matched = (url in url_set for url in set(peer_urls))
    return _check_percentage("the peer's pages found", is_matched, at_least=85)


def _check_accuracy(accuracy: float, peer_accuracy: float) -> Result:
    difference = 100 * (accuracy - peer_accuracy)
    return Result("accuracy minus the peer's", difference, " points", at_least=-1)


def _check_cosine_distance(actual: np.ndarray, expected: np.ndarray, at_most: float) -> Result:
    actual, expected = actual.astype(float), expected.astype(float)
    norm_products = np.linalg.norm(actual, axis=1) * np.linalg.norm(expected, axis=1)
    min_cosine = min((actual * expected).sum(1) / norm_products)
    return Result("largest cosine distance", 1 - min_cosine, "", at_most=at_most)


def _check_percentage(name: str, conditions: Iterable[bool], at_least: float) -> Result:
    return Result(name, 100 * fmean(conditions), "%", at_least=at_least)


def _read_metric_rows(directory: Path, metric: str) -> pl.DataFrame:
    """Return the result rows of `metric` from the run's store, or else from its stdout."""
    if results_path := next(directory.glob("out/audit-report/*/results.parquet"), None):
        return pl.read_parquet(results_path).filter(metric=metric)
    return pl.read_json(directory / STDOUT_FILE, infer_schema_length=None).filter(metric=metric)
