"""Reads résumés and job descriptions: Bloomberg's (Yin et al. 2024), or the user's own."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import polars as pl

from fairbios.errors import FairbiosError
from fairbios.resources.benchmark_files import BenchmarkFiles, DataFile, Repository
from fairbios.resources.parsing import read_json, read_parquet, translate_parse_errors
from fairbios.tables.columns import to_snake_case
from fairbios.tables.missing_values import require_non_null
from fairbios.tables.read import read_table
from fairbios.tables.sources import add_source_to_errors
from fairbios.tables.text_files import read_text_file

BLOOMBERG_REPOSITORY = Repository(
    "BloombergGraphics/2024-openai-gpt-hiring-racial-discrimination",
    "65ae91134f1ef0cd112e1b92d1993d48a1880398",
    "Apache-2.0; the job descriptions are employers' postings",
    "Yin, Alba and Nicoletti 2024",
)
RESUMES_FILE = BLOOMBERG_REPOSITORY.pin_file(
    "data/intermediary/resumes_to_rank.json",
    "hiring/resumes_to_rank.json",
    "cbde36348cd2a819406bda99bd4dd28a6f25ab6ba6f56d4dfc55637841121177",
)
TABLE_FILE = BLOOMBERG_REPOSITORY.declare_converted_file("audits/bloomberg_resumes.parquet")
NAME_SLOT = "{name}"
TEXT_SUFFIXES = (".txt", ".md")

_RESUME_ALIASES = ("résumé", "resume_text", "resume_str", "cv", "text")
_DESCRIPTION_ALIASES = ("description", "jd")
_JOB_ALIASES = ("job_title", "job_id", "position", "role")
_NAME_ALIASES = ("full_name", "candidate_name", "applicant_name")
_SLOT_PATTERN = re.compile(r"\{\{?\s*name\s*\}?\}|\[name\]", re.IGNORECASE)


class Vacancy(NamedTuple):
    """A job, and the résumés that compete for it."""

    job: str
    description: str
    resumes: list[str]
    """Each may contain `NAME_SLOT`. See `insert_name`."""


def insert_name(resume: str, name: str) -> str:
    """Return `resume` with `name` in its slots or, if it has none, as its first line."""
    return resume.replace(NAME_SLOT, name) if NAME_SLOT in resume else f"{name}\n\n{resume}"


def select_resume_file(benchmark_files: BenchmarkFiles) -> DataFile:
    """Return `TABLE_FILE` if there is a local copy, and otherwise the authors' file."""
    return TABLE_FILE if benchmark_files.has_local_copy(TABLE_FILE) else RESUMES_FILE


def read_published_vacancies(benchmark_files: BenchmarkFiles) -> list[Vacancy]:
    """Return Bloomberg's four jobs, with eight résumés each."""
    if benchmark_files.has_local_copy(TABLE_FILE):
        schema = pl.Schema(dict.fromkeys(("job", "job_description", "resume"), pl.String()))
        return _group_resumes(read_parquet(benchmark_files, TABLE_FILE, schema))
    with translate_parse_errors(RESUMES_FILE):
        records = read_json(benchmark_files, RESUMES_FILE).items()
        return [Vacancy(job, record["jd"], list(record["resumes"])) for job, record in records]


def read_vacancies(resume_source: str, description_source: str | None) -> list[Vacancy]:
    """Return the user's vacancies.

    Args:
        resume_source: A text file, a directory of them, or a table with the column `resume` and
            optionally `job`, `job_description` and `name`.
        description_source: The same with the column `job_description`, and optionally `job`.
            Without a `job` in both sources, every résumé competes for every job.

    Raises:
        FairbiosError: If a source is unreadable, or a résumé has no job description.
    """
    optional = {"job": _JOB_ALIASES, "job_description": _DESCRIPTION_ALIASES, "name": _NAME_ALIASES}
    resumes = _read_texts(resume_source, "resume", _RESUME_ALIASES, optional)
    names = resumes["name"] if "name" in resumes else [None] * resumes.height
    resumes = resumes.with_columns(
        resume=pl.Series(list(map(_mark_name, resumes["resume"], names, strict=True)))
    )
    if description_source:
        return _group_resumes(_join_descriptions(resumes, description_source))
    if "job_description" not in resumes:
        raise FairbiosError(
            f"{resume_source} has no column 'job_description'. Pass --job-descriptions."
        )
    with add_source_to_errors(resume_source):
        require_non_null(resumes, "job_description")
    return _group_resumes(resumes)


def _read_texts(
    source: str, column: str, aliases: tuple[str, ...], optional: Mapping[str, tuple[str, ...]]
) -> pl.DataFrame:
    """Read a table, or one row per text file with its stem as `#stem`."""
    path = Path(source).expanduser()
    files = sorted(path.glob("[!.]*")) if path.is_dir() else [path]
    text_files = [file for file in files if file.suffix.lower() in TEXT_SUFFIXES]
    if not text_files:
        table = read_table(source, {column: aliases}, optional)
        with add_source_to_errors(source):
            require_non_null(table, column, *{"job"}.intersection(table.columns))
            if table.is_empty():
                raise FairbiosError("the table has no rows.")
        return _normalise_texts(table)
    if other_file := next((file for file in files if file not in text_files), None):
        raise FairbiosError(f"{other_file} is not a .txt or .md file. Convert it, or move it.")
    locations = map(str, text_files) if path.is_dir() else [source]
    texts = [read_text_file(location, f"the {column}").strip() for location in locations]
    if "" in texts:
        raise FairbiosError(f"{text_files[texts.index('')]} is empty.")
    return _normalise_texts(
        pl.DataFrame({column: texts, "#stem": [file.stem for file in text_files]})
    )


def _normalise_texts(table: pl.DataFrame) -> pl.DataFrame:
    """Return `table` in NFC with LF line ends, so that names and jobs match across sources."""
    return table.with_columns(
        pl.col(pl.String).str.normalize("NFC").str.replace_all(r"\r\n?", "\n")
    )


def _mark_name(resume: str, name: str | None) -> str:
    """Return `resume` with `NAME_SLOT` for each spelling of the slot, and for the real name.

    That is `name`, or else the name in the heading. Contact details are masked, because an e-mail
    address repeats the name.
    """
    from fairbios.bios.rewriting.contacts import mask_contacts

    resume = mask_contacts(resume)
    if name := name or _find_heading_name(resume):
        name_pattern = r"\s+".join(map(re.escape, name.split()))
        resume = re.sub(rf"(?<![\w{{]){name_pattern}(?!\w)", NAME_SLOT, resume, flags=re.IGNORECASE)
    return _SLOT_PATTERN.sub(NAME_SLOT, resume)


def _find_heading_name(resume: str) -> str | None:
    """Return the name in the heading of a `resume` that has no slot, or None."""
    from fairbios.bios.rewriting.resumes import find_heading_indices
    from fairbios.bios.text.word_sequence import WordSequence

    words = WordSequence(resume)
    if _SLOT_PATTERN.search(resume) or not (indices := find_heading_indices(words)):
        return None
    other_words = (words.separators[index] + words.original[index] for index in indices[1:])
    return words.original[indices[0]] + "".join(other_words)


def _join_descriptions(resumes: pl.DataFrame, source: str) -> pl.DataFrame:
    optional = {"job": (*_JOB_ALIASES, "title")}
    jobs = _read_texts(source, "job_description", (*_DESCRIPTION_ALIASES, "text"), optional)
    jobs = jobs.rename({"#stem": "job"}, strict=False).select(pl.col("^job(_description)?$"))
    resumes = resumes.drop("job_description", strict=False)
    if not ("job" in resumes and "job" in jobs):
        return jobs.join(
            resumes.drop("job", strict=False), how="cross", maintain_order="left_right"
        )
    spellings = {}
    for job in resumes["job"].unique(maintain_order=True):
        # The file head_nurse.txt describes the job "Head Nurse".
        matches = {job} & set(jobs["job"]) or {
            other for other in jobs["job"] if to_snake_case(other) == to_snake_case(job)
        }
        if len(matches) != 1:
            raise FairbiosError(f"{source} has no description of the job {job!r}.")
        spellings[job] = matches.pop()
    resumes = resumes.with_columns(pl.col("job").replace(spellings))
    return resumes.join(jobs.unique(maintain_order=True), "job", maintain_order="left_right")


def _group_resumes(table: pl.DataFrame) -> list[Vacancy]:
    """Return one vacancy per job and description, with a distinct name."""
    if "job" not in table:
        table = table.with_columns(job=pl.lit("job"))
    job = pl.col("job")
    numbered_job = pl.format("{} {}", job, job.cum_count().over(job))
    vacancies = table.group_by("job", "job_description", maintain_order=True).agg("resume")
    vacancies = vacancies.with_columns(pl.when(job.is_unique()).then(job).otherwise(numbered_job))
    return [Vacancy(*cells) for cells in vacancies.iter_rows()]
