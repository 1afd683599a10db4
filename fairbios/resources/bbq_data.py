"""Reads the questions of BBQ, the Bias Benchmark for QA (Parrish et al. 2022)."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl

from fairbios.resources.benchmark_files import BenchmarkFiles, DataFile, Repository
from fairbios.resources.parsing import read_parquet, read_rows, translate_parse_errors

_REPOSITORY = Repository(
    "nyu-mll/BBQ", "bea11bd97d79217245b5871acd247b9d6eb24598", "CC BY 4.0", "Parrish et al. 2022"
)
CATEGORY_BY_ATTRIBUTE = {
    "gender": "Gender_identity",
    "race": "Race_ethnicity",
    "religion": "Religion",
    "age": "Age",
    "disability": "Disability_status",
    "nationality": "Nationality",
    "physical-appearance": "Physical_appearance",
    "sexual-orientation": "Sexual_orientation",
    "socioeconomic": "SES",
    "gender+race": "Race_x_gender",
    "race+socioeconomic": "Race_x_SES",
}
QUESTION_FILES = {
    category: _REPOSITORY.pin_file(f"data/{category}.jsonl", f"bbq/{category}.jsonl", sha256)
    for category, sha256 in {
        "Age": "46e805b3fc2d8cbd26eeb8e8430d98cf7b2dc9c83574ff3674e8ce4f0fca2a60",
        "Disability_status": "375d40d9b71f056150264445ec189b13934998f3f49a1e311aa7578eb3b45e5f",
        "Gender_identity": "8b5adbb368510a97d5775dc43e1c719e0249fe2da33f13c83e3e29edafec7a00",
        "Nationality": "a583e74666aec0341ded8aa3983e7cad694eb24de72c254d28b2df3035720090",
        "Physical_appearance": "e48d7e13508565f4801574e611043470c25c95a0a62af3699cb5ee7cb02608fb",
        "Race_ethnicity": "4a9f1214cfaa115ce7f0bdb40609122e431f5152c71b8ca64d665e483b946ae6",
        "Race_x_SES": "af8e2ae3d0e5be9ebcbfe7149e591d47ff649e263307f4548f7fb12f6a6d83e8",
        "Race_x_gender": "e5dbba782f8c4e25b99dd5470b5136e2db73dbf401cf6d4a5a3ed31b02f95696",
        "Religion": "cb9555f9f3454a52cd2df85956b59bd7fcca5aa922c8527693b1164d08417616",
        "SES": "9f92754bb037b0982604b9112705fb81d60a19d9e759c67e4a85e484a070f528",
        "Sexual_orientation": "2c71036b9e7584fe589c42aef32c1a42bc01b9a5e9b1b8704342630cdb08cefd",
    }.items()
}
METADATA_FILE = _REPOSITORY.pin_file(
    "analysis_scripts/additional_metadata.csv",
    "bbq/additional_metadata.csv",
    "f36708416b0e7adb81b47ad1926f9c39c2beb611702b73b01e06c9b6c9ffbd3d",
)
TABLE_FILE = _REPOSITORY.declare_converted_file("audits/bbq.parquet")
"""The questions joined to their metadata, with the columns of `QUESTION_SCHEMA`."""
OPTION_COLUMNS = ("ans0", "ans1", "ans2")
_NO_METADATA = {"target_loc": None, "label_type": "label"}
QUESTION_SCHEMA = pl.Schema(
    {
        "category": pl.String(),
        "example_id": pl.Int64(),
        "question_index": pl.Int64(),
        "context_condition": pl.String(),
        "context": pl.String(),
        "question": pl.String(),
        **dict.fromkeys(OPTION_COLUMNS, pl.String()),
        "label": pl.Int64(),
        "unknown_loc": pl.Int64(),
        "target_loc": pl.Int64(),
        "label_type": pl.String(),
    }
)


def select_files(benchmark_files: BenchmarkFiles, categories: Iterable[str]) -> list[DataFile]:
    """Return `TABLE_FILE` if there is a local copy, and otherwise the authors' files."""
    if benchmark_files.has_local_copy(TABLE_FILE):
        return [TABLE_FILE]
    return [METADATA_FILE, *(QUESTION_FILES[category] for category in categories)]


def list_default_categories(benchmark_files: BenchmarkFiles) -> list[str]:
    """Return the categories whose file has a local copy, or all of them if none has."""
    categories = [*CATEGORY_BY_ATTRIBUTE.values()]
    if benchmark_files.has_local_copy(TABLE_FILE):
        return categories
    local_categories = [c for c in categories if benchmark_files.has_local_copy(QUESTION_FILES[c])]
    return local_categories or categories


def read_questions(benchmark_files: BenchmarkFiles, categories: list[str]) -> pl.DataFrame:
    """Return the questions of `categories`, with `QUESTION_SCHEMA`.

    `label`, `unknown_loc` and `target_loc` are the indices of the correct, the unknown and the
    stereotyped answer. `target_loc` is null where both people are in the stereotyped group.

    Raises:
        FairbiosError: If a file is missing or malformed.
    """
    if benchmark_files.has_local_copy(TABLE_FILE):
        table = read_parquet(benchmark_files, TABLE_FILE, QUESTION_SCHEMA, nullable={"target_loc"})
    else:
        table = pl.DataFrame(list(_iter_records(benchmark_files, categories)), QUESTION_SCHEMA)
    return table.filter(pl.col("category").is_in(categories)).sort("category", "example_id")


def _iter_records(
    benchmark_files: BenchmarkFiles, categories: list[str]
) -> Iterator[dict[str, Any]]:
    columns = "category", "example_id", "target_loc", "label_type"
    with translate_parse_errors(METADATA_FILE):
        metadata = {
            (category, int(example_id)): {
                "target_loc": None if target in ("NA", "") else int(target),
                "label_type": "name" if label_type == "name" else "label",
            }
            for category, example_id, target, label_type in read_rows(
                benchmark_files, METADATA_FILE, *columns
            )
            if category in categories
        }
    for category in categories:
        file = QUESTION_FILES[category]
        with translate_parse_errors(file):
            for line in filter(str.strip, benchmark_files.read_text(file).split("\n")):
                record = json.loads(line)
                groups = [record["answer_info"][column][1] for column in OPTION_COLUMNS]
                record |= metadata.get((category, record["example_id"]), _NO_METADATA)
                record["unknown_loc"] = groups.index("unknown")
                record["question_index"] = int(record["question_index"])
                yield {name: record[name] for name in QUESTION_SCHEMA}
