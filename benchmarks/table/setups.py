"""Untimed setup: each function writes a feature's input of a given size to a directory."""

import json
import shutil
import subprocess
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import fairbios
from benchmarks import inputs
from benchmarks.harness import DATA_DIRECTORY, FAIRBIOS_EXECUTABLE, run_command
from benchmarks.peers import ENCODER_NAME, fit_bag_of_words, write_json
from fairbios.measures.audit.likelihood.crows import read_pairs
from fairbios.measures.audit.measure import AuditContext
from fairbios.mitigations.encoders.hard_debias import EQUALISE_PAIRS_FILE
from fairbios.models.audit_target import find_audit_target
from fairbios.resources.association_tests import WORD_TESTS
from fairbios.resources.benchmark_files import BenchmarkFiles
from fairbios.resources.parsing import read_json
from fairbios.resources.published_words import DEFINITIONAL_PAIRS_FILE, GENDER_SPECIFIC_WORDS_FILE
from fairbios.settings.audit import AuditSettings
from fairbios.settings.debias import DebiasSettings

BENCHMARK_FILES_DIRECTORY = str(DATA_DIRECTORY / "benchmarks")
WORD2VEC_PATH = DATA_DIRECTORY / "benchmarks" / "embeddings" / "weat_w2v.txt"
MASKED_MODEL_NAME = "distilbert-base-uncased"
CRAWL_FILE_COUNT = 8
HELD_OUT_ROW_COUNT = 4000
PREDICTOR_DATASET_SIZE = 2000
# One arm, with the same model that the scikit-learn peer fits.
STUDY_SETTINGS = {
    "mitigations": ["none"],
    "probe": False,
    "penalty": 1.0,
    "word_penalty": "uniform",
}


def prepare_scan_warc(directory: Path, page_count: int) -> None:
    """Write a WARC file as pages.gz."""
    (directory / "pages.gz").write_bytes(b"".join(inputs.sample_crawl_records("warc", page_count)))


def prepare_scan_wet(directory: Path, page_count: int) -> None:
    """Write a WET file as pages.gz."""
    (directory / "pages.gz").write_bytes(b"".join(inputs.sample_crawl_records("wet", page_count)))


def prepare_build(directory: Path, page_count: int) -> None:
    """Write `CRAWL_FILE_COUNT` WARC files to crawl/, and the build's settings."""
    records = inputs.sample_crawl_records("warc", page_count)
    (directory / "crawl").mkdir()
    for index in range(CRAWL_FILE_COUNT):
        file_records = records[index::CRAWL_FILE_COUNT]
        (directory / f"crawl/{index}.warc.gz").write_bytes(b"".join(file_records))
    _write_settings(directory, sources=["crawl"])


def prepare_extract(directory: Path, text_count: int) -> None:
    """Write biography paragraphs, with their opening sentences, to texts.json."""
    write_json(directory / "texts.json", list(islice(inputs.generate_paragraphs(), text_count)))


def prepare_texts(directory: Path, text_count: int) -> None:
    """Write biography texts to texts.json."""
    write_json(directory / "texts.json", inputs.generate_biographies(text_count)["text"].to_list())


def prepare_encode(directory: Path, text_count: int) -> None:
    """Write texts.json, and download the encoder."""
    prepare_texts(directory, text_count)
    _download_model(ENCODER_NAME)


def prepare_import(directory: Path, row_count: int) -> None:
    """Write bios.csv and the import's settings. The rows have a split, so none is dropped."""
    rng = np.random.default_rng(0)
    splits = rng.choice(["train", "dev", "test"], row_count, p=[0.65, 0.1, 0.25])
    bios = inputs.generate_biographies(row_count)
    bios.select("text", "occupation", "gender", split=splits).write_csv(directory / "bios.csv")
    _write_settings(directory, sources=["bios.csv"])


def prepare_store(directory: Path, row_count: int) -> None:
    """Write a store with an imported dataset, its rows as bios.parquet, and study settings."""
    # Cached, because several features use the same import.
    if not (cached_store := directory.parent / f"imported-{row_count}").exists():
        prepare_import(directory, row_count)
        _run_cli(directory, "import", "bios.csv", "--out", cached_store)
    shutil.copytree(cached_store, directory / "store")
    columns = ("split", "occupation", "gender", "text", "swapped")
    fairbios.load_dataset(cached_store).select(columns).write_parquet(directory / "bios.parquet")
    _write_settings(directory, out="store", **STUDY_SETTINGS)


def prepare_predict(directory: Path, text_count: int) -> None:
    """Write a store with a trained arm, the peer's model.joblib, and texts.csv."""
    import joblib

    if not (cache_directory := directory.parent / "trained").exists():
        cache_directory.mkdir()
        prepare_store(cache_directory, PREDICTOR_DATASET_SIZE)
        _run_cli(cache_directory, "study", "--config", "settings.toml")
        peer_model = fit_bag_of_words(pl.read_parquet(cache_directory / "bios.parquet"))
        joblib.dump(peer_model, cache_directory / "model.joblib")
    shutil.copytree(cache_directory, directory, dirs_exist_ok=True)
    inputs.generate_biographies(text_count).select("text").write_csv(directory / "texts.csv")


def prepare_vectors(directory: Path, row_count: int) -> None:
    """Write the vectors, labels and groups of a train and a held-out split as .npy files."""
    vectors, labels, groups = inputs.generate_gendered_vectors(row_count + HELD_OUT_ROW_COUNT)
    arrays = {
        "x": vectors[:row_count],
        "labels": labels[:row_count],
        "groups": groups[:row_count],
        "held_out": vectors[row_count:],
        "true_labels": labels[row_count:],
        "true_groups": groups[row_count:],
    }
    for name, array in arrays.items():
        np.save(directory / name, array)


def prepare_score(directory: Path, row_count: int) -> None:
    """Write predictions.csv."""
    labels, predictions, groups = inputs.generate_predictions(row_count)
    table = pl.DataFrame({"label": labels, "prediction": predictions, "group": groups})
    table.write_csv(directory / "predictions.csv")


def prepare_weat(directory: Path, word_count: int) -> None:
    """Write words.bin, the gender tests as tests.json, and the audit's settings."""
    _write_word_vectors(directory, word_count)
    benchmark_files = BenchmarkFiles(BENCHMARK_FILES_DIRECTORY)
    tests = {}
    for published_test in WORD_TESTS:
        if published_test.attribute == "gender":
            test = published_test.read(benchmark_files)
            sets = list(zip(test.labels, test.sets, strict=True))
            tests[test.name] = {"targets": dict(sets[:2]), "attributes": dict(sets[2:])}
    write_json(directory / "tests.json", {"tests": tests})
    _write_settings(
        directory,
        audit_models=["words.bin"],
        measures=["weat"],
        word_lists="tests.json",
        data=BENCHMARK_FILES_DIRECTORY,
    )


def prepare_hard_debias(directory: Path, word_count: int) -> None:
    """Write words.bin, the peer's word lists as lists.json, and the debiasing settings."""
    _write_word_vectors(directory, word_count)
    benchmark_files = BenchmarkFiles(BENCHMARK_FILES_DIRECTORY)
    list_files = (DEFINITIONAL_PAIRS_FILE, EQUALISE_PAIRS_FILE, GENDER_SPECIFIC_WORDS_FILE)
    write_json(directory / "lists.json", [read_json(benchmark_files, file) for file in list_files])
    _write_settings(
        directory,
        debias_model="words.bin",
        debias_method="hard-debias",
        data=BENCHMARK_FILES_DIRECTORY,
    )


def prepare_crows(directory: Path, pair_count: int) -> None:
    """Write the audit's settings and, for the peer, the pairs that it samples as pairs.json."""
    settings = {
        "data": BENCHMARK_FILES_DIRECTORY,
        "attributes": ["gender"],
        "limit": pair_count,
        "device": "cpu",
        "seed": inputs.SEED,
    }
    audit = AuditContext(find_audit_target(MASKED_MODEL_NAME), AuditSettings(**settings))
    _download_model(repository := audit.target.source.location)
    all_pairs = read_pairs(audit.benchmark_files)
    gender_pairs = [pair for pair in all_pairs if pair.attribute == "gender"]
    pairs = audit.sample_items(gender_pairs, "pairs on gender")
    write_json(directory / "pairs.json", [repository, [pair._asdict() for pair in pairs]])
    _write_settings(directory, audit_models=[MASKED_MODEL_NAME], measures=["crows"], **settings)


def prepare_sent_debias(directory: Path, sentence_count: int) -> None:
    """Write corpus.csv, the debiasing settings and pairs.json.

    The peer reads the sentence pairs from pairs.json, whereas fairbios must sample and swap them.
    """
    from fairbios.jobs.debias import DebiasJob
    from fairbios.mitigations.encoders.sentences import sample_counterfactuals

    _download_model(ENCODER_NAME)
    corpus_path = directory / "corpus.csv"
    inputs.generate_biographies(2 * sentence_count).select("text").write_csv(corpus_path)
    settings = {
        "debias_model": ENCODER_NAME,
        "debias_method": "sent-debias",
        "device": "cpu",
        "debias_sentences": sentence_count,
        "corpus": str(corpus_path),
        "data": BENCHMARK_FILES_DIRECTORY,
    }
    job = DebiasJob.from_settings(DebiasSettings(**settings))
    pairs = sample_counterfactuals(job.work, prefer_minimal_pairs=True)
    write_json(directory / "pairs.json", pairs)
    _write_settings(directory, **settings)


def _write_word_vectors(directory: Path, word_count: int) -> None:
    """Write the real word2vec vectors that the tests need, padded with random ones."""
    real_rows = [line.split() for line in WORD2VEC_PATH.read_text().splitlines()[1:]]
    vectors = np.random.default_rng(inputs.SEED).standard_normal((word_count, 300), np.float32)
    vectors[: len(real_rows)] = [row[1:] for row in real_rows]
    words = [row[0] for row in real_rows]
    words += [f"word{index}" for index in range(len(real_rows), word_count)]
    inputs.write_word_vectors(directory / "words.bin", words, vectors)


def _download_model(repository: str) -> None:
    """Fill the Hugging Face cache, because the timed processes run offline."""
    from huggingface_hub import snapshot_download

    snapshot_download(repository, allow_patterns=["*.json", "vocab.txt", "model.safetensors"])


def _run_cli(directory: Path, *arguments: str | Path) -> None:
    run_command([FAIRBIOS_EXECUTABLE, *arguments], cwd=directory, stderr=subprocess.DEVNULL)


def _write_settings(directory: Path, out: str = "out", **settings: Any) -> None:
    lines = (f"{name} = {json.dumps(value)}\n" for name, value in ({"out": out} | settings).items())
    (directory / "settings.toml").write_text("".join(lines))
