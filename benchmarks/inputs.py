"""Generates benchmark inputs of any size, either synthetic or sampled from the test data.

FAIRBIOS_BENCH_SEED sets the random seed. Importing this module needs only numpy and psutil, so that
the GPU benchmarks run on a bare GPU image.
"""

import gzip
import os
import random
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from benchmarks.harness import DATA_DIRECTORY
from fairbios.models.arrays import FloatArray, IndexArray

if TYPE_CHECKING:
    import polars as pl

SEED = int(os.environ.get("FAIRBIOS_BENCH_SEED", 0))
DIMENSION = 768
CLASS_COUNT = 28
DUPLICATE_FRACTION = 0.08
DUPLICATE_POOL_SIZE = 100_000
BIOGRAPHY_FRACTION = 0.05


def sample_crawl_records(crawl_format: str, record_count: int) -> list[bytes]:
    """Return gzipped `warc` or `wet` records of real pages, `BIOGRAPHY_FRACTION` of them bios."""
    rng = random.Random(SEED)
    biography_count = int(record_count * BIOGRAPHY_FRACTION)
    records = [
        *rng.choices(_read_records(f"pages/*.{crawl_format}.gz"), k=record_count - biography_count),
        *rng.sample(_read_records(f"biographies/part-0*.{crawl_format}.gz"), biography_count),
    ]
    rng.shuffle(records)
    return list(map(_add_payload_type, records)) if crawl_format == "warc" else records


@cache
def _read_records(pattern: str) -> list[bytes]:
    from warcio.archiveiterator import ArchiveIterator

    records = []
    for path in sorted((DATA_DIRECTORY / "crawl").glob(pattern)):
        data = path.read_bytes()
        with path.open("rb") as file:
            for record in (reader := ArchiveIterator(file)):
                if record.rec_type in ("response", "conversion"):
                    offset = reader.get_record_offset()
                    records.append(data[offset : offset + reader.get_record_length()])
    return records


@cache
def _add_payload_type(record: bytes) -> bytes:
    """Add Common Crawl's payload type header. Without it, datatrove detects each page's type."""
    header = b"\r\nWARC-Identified-Payload-Type: text/html\r\n"
    return gzip.compress(gzip.decompress(record).replace(b"\r\n", header, 1), 6)


def generate_biographies(row_count: int) -> pl.DataFrame:
    """Return rows whose text joins the first half of a real text to the second half of another."""
    import polars as pl

    real_rows = pl.read_parquet(DATA_DIRECTORY / "bios" / "all-occupations.parquet")
    words = [text.split() for text in real_rows["text"]]
    rng = random.Random(SEED)
    first_indices, second_indices = (
        rng.choices(range(real_rows.height), k=row_count) for _ in range(2)
    )
    texts = [
        " ".join(words[i][: len(words[i]) // 2] + words[j][len(words[j]) // 2 :])
        for i, j in zip(first_indices, second_indices, strict=True)
    ]
    return real_rows[first_indices].with_columns(text=pl.Series(texts))


def generate_paragraphs() -> Iterator[str]:
    """Yield biography paragraphs indefinitely, including some exact and near duplicates.

    Names follow their United States frequencies, so many people have the same name.
    """
    from faker.providers.person.en_US import Provider

    rng = random.Random(SEED)
    first_names = {
        "F": _sample_names(rng, Provider.first_names_female),
        "M": _sample_names(rng, Provider.first_names_male),
    }
    last_names = _sample_names(rng, Provider.last_names)
    bodies = _read_extractable_bodies()
    duplicate_pool: list[str] = []
    while True:
        if duplicate_pool and rng.random() < DUPLICATE_FRACTION:
            yield rng.choice(duplicate_pool) + rng.choice(("", " Updated this spring."))
            continue
        body, gender, title = rng.choice(bodies)
        name = f"{next(first_names[gender])} {next(last_names)}"
        opening = _format_opening(name, title, next(last_names))
        pronoun = "She" if gender == "F" else "He"
        text = (
            f"{opening} {body} {pronoun} has "
            f"lived in {next(last_names)}ville since {rng.randrange(1970, 2025)}."
        )
        if len(duplicate_pool) < DUPLICATE_POOL_SIZE:
            duplicate_pool.append(text)
        else:
            duplicate_pool[rng.randrange(len(duplicate_pool))] = text
        yield text


def _sample_names(rng: random.Random, weights: dict[str, float]) -> Iterator[str]:
    while True:
        yield from rng.choices(list(weights), list(weights.values()), k=10_000)


def _format_opening(name: str, title: str, employer: str) -> str:
    return f"{name} is {'an' if title[0] in 'aeiou' else 'a'} {title} at the {employer} Center."


@cache
def _read_extractable_bodies() -> list[tuple[str, str, str]]:
    """Return the real (body, gender, title) rows that the extractor accepts.

    Rejections are faster, so including them would understate the extraction time.
    """
    import polars as pl

    from fairbios.bios.extract import Bio, Extractor

    table = pl.read_parquet(DATA_DIRECTORY / "bios/all-occupations.parquet")
    title_column = pl.col("occupation").str.replace_all("_", " ")
    extractor = Extractor()
    bodies = []
    for body, gender, title in table.select("text", "gender", title_column).iter_rows():
        outcome = extractor.read(f"{_format_opening('Pat Doe', title, 'Roe')} {body}")
        if isinstance(outcome, Bio) and outcome.gender == gender:
            bodies.append((body, gender, title))
    return bodies


def sample_labels(rng: np.random.Generator, row_count: int) -> IndexArray:
    """Return class indices whose frequencies range from 30% to 0.4%, as in Bias in Bios."""
    class_weights = np.arange(1, CLASS_COUNT + 1) ** -1.25
    return rng.choice(CLASS_COUNT, row_count, p=class_weights / class_weights.sum())


def generate_vectors(row_count: int) -> tuple[FloatArray, IndexArray]:
    """Return synthetic vectors and labels that resemble mean-pooled BERT on Bias in Bios.

    The vectors have a power-law spectrum around a large common mean. Each class has four
    sub-clusters, and a classifier reaches about 80% accuracy.
    """
    rng = np.random.default_rng(SEED)
    labels = sample_labels(rng, row_count)
    class_centres = rng.normal(0, 0.075, (CLASS_COUNT, 1, DIMENSION))
    cluster_centres = class_centres + rng.normal(0, 0.08, (CLASS_COUNT, 4, DIMENSION))
    cluster_centres[..., :40] *= 2.7
    basis = np.linalg.qr(rng.normal(size=(DIMENSION, DIMENSION)))[0]
    mixing_matrix = (1.5 * np.arange(1, DIMENSION + 1)[:, None] ** -0.6 * basis).astype(np.float32)
    mean = rng.normal(0, 0.25, DIMENSION)
    vectors = np.empty((row_count, DIMENSION), np.float32)
    for indices in np.array_split(np.arange(row_count), 50):
        latent = rng.standard_normal((len(indices), DIMENSION), np.float32)
        latent += cluster_centres[labels[indices], rng.integers(4, size=len(indices))]
        vectors[indices] = latent @ mixing_matrix + mean
    return vectors, labels


def generate_gendered_vectors(row_count: int) -> tuple[FloatArray, IndexArray, IndexArray]:
    """Return vectors, labels and binary groups.

    The groups correlate with the labels, and are also offset along one direction.
    """
    vectors, labels = generate_vectors(row_count)
    rng = np.random.default_rng(SEED + 1)
    groups = (rng.random(row_count) < rng.uniform(0.1, 0.9, CLASS_COUNT)[labels]).astype(int)
    direction = rng.normal(size=300) @ (vectors[:300] - vectors.mean(0)) / 100
    vectors[groups == 1] += direction.astype(np.float32)
    return vectors, labels, groups


def generate_predictions(row_count: int) -> tuple[IndexArray, IndexArray, np.ndarray]:
    """Return labels, predictions with about 80% accuracy, and groups."""
    rng = np.random.default_rng(SEED)
    labels = rng.integers(CLASS_COUNT, size=row_count)
    is_copied = rng.random(row_count) < 0.8
    predictions = np.where(is_copied, labels, rng.integers(CLASS_COUNT, size=row_count))
    return labels, predictions, rng.choice(["F", "M"], row_count)


def write_word_vectors(path: Path, words: Sequence[str], vectors: FloatArray) -> None:
    """Write `words` and their `vectors` in word2vec's binary format."""
    entries = (
        f"{word} ".encode() + vector.tobytes() for word, vector in zip(words, vectors, strict=True)
    )
    path.write_bytes(b"\n".join([f"{len(words)} {vectors.shape[1]}".encode(), *entries]))
