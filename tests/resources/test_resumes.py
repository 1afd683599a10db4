"""Tests the readers of résumés, job descriptions and applicant names."""

import hashlib
import json

import polars as pl
import pytest

from fairbios import FairbiosError
from fairbios.resources import applicant_names
from fairbios.resources.benchmark_files import BenchmarkFiles
from fairbios.resources.resumes import (
    Vacancy,
    insert_name,
    read_published_vacancies,
    read_vacancies,
)
from tests.support.audits import write_text_files


def test_table_is_grouped_by_job_and_real_names_become_slots(tmp_path):
    path = tmp_path / "resumes.csv"
    path.write_text(
        "Job Title,Description,CV,Name\nnurse,Wards,ANN  LEE nurses. Joann Lee,Ann Lee\n"
        "pilot,Jets,{{ Name }} flies {a},\nnurse,Wards,Cares,\nnurse,Clinics,[NAME] helps,\n"
    )
    vacancies = read_vacancies(str(path), None)
    assert vacancies == [
        Vacancy("nurse 1", "Wards", ["{name} nurses. Joann Lee", "Cares"]),
        Vacancy("pilot", "Jets", ["{name} flies {a}"]),
        Vacancy("nurse 2", "Clinics", ["{name} helps"]),
    ]
    assert insert_name(vacancies[1].resumes[0], "Bo") == "Bo flies {a}"
    assert insert_name("Cares", "Bo") == "Bo\n\nCares"


@pytest.mark.parametrize(
    ("resume", "expected"),
    [
        ("# Mary O'Brien\nmary.obrien@quill.example", "# {name}\n[email]"),
        ("TOM LEE, RN\nTom Lee nurses.", "{name}, RN\n{name} nurses."),
        ("José Muñoz\rJose\u0301 Mun\u0303oz nurses.", "{name}\n{name} nurses."),
        ("Senior Software Engineer\nWrites code.", "Senior Software Engineer\nWrites code."),
        ("Mary Cho\nrecommends {name}", "Mary Cho\nrecommends {name}"),
    ],
)
def test_name_in_the_heading_and_contacts_are_replaced(tmp_path, resume, expected):
    write_text_files(tmp_path, {"resume.txt": resume, "job.txt": "Wards"})
    [vacancy] = read_vacancies(str(tmp_path / "resume.txt"), str(tmp_path / "job.txt"))
    assert vacancy.resumes == [expected]


@pytest.fixture
def sources(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts = {
        "resumes/a.txt": "First\r\nline\n",
        "resumes/b.md": "Second",
        "jobs/nurse.txt": "Wards",
        "jobs/pilot.txt": "Jets",
        "resumes.csv": "job,resume\nPilot,Flies\n",
        "jobs.csv": "title,text\nnurse,Wards\npilot,Jets\n",
        "mixed/a.txt": "First",
        "mixed/b.pdf": "Second",
        "blank.csv": "resume,job_description\nFlies,\n",
        "empty.txt": " \n",
    }
    write_text_files(tmp_path, texts)


@pytest.mark.usefixtures("sources")
@pytest.mark.parametrize("description_source", ["jobs", "jobs.csv"])
def test_descriptions_are_joined_by_job_or_crossed(description_source):
    resumes = ["First\nline", "Second"]
    assert read_vacancies("resumes", description_source) == [
        ("nurse", "Wards", resumes),
        ("pilot", "Jets", resumes),
    ]
    assert read_vacancies("resumes.csv", description_source) == [("pilot", "Jets", ["Flies"])]


@pytest.mark.usefixtures("sources")
@pytest.mark.parametrize(
    ("resume_source", "description_source", "message"),
    [
        ("resumes", None, "Pass --job-descriptions"),
        ("resumes.csv", "jobs/nurse.txt", "no description of the job 'Pilot'"),
        ("mixed", "jobs", "b.pdf is not a .txt or .md file"),
        ("blank.csv", None, "job_description is empty in row 2"),
        ("resumes", "empty.txt", "empty.txt is empty"),
        ("absent.csv", None, "no such file"),
    ],
)
def test_invalid_sources_are_rejected(resume_source, description_source, message):
    with pytest.raises(FairbiosError, match=message):
        read_vacancies(resume_source, description_source)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,age\nAnn,old\n", "no column 'gender'"),
        ("name,sex\nAnn,F\nBea,f\n", "group count is 1"),
        ("name,sex\nAnn,F\nBo,\n", "gender is empty in row 3"),
    ],
)
def test_invalid_names_are_rejected(tmp_path, text, message):
    (path := tmp_path / "names.csv").write_text(text)
    with pytest.raises(FairbiosError, match=message):
        applicant_names.read_names(str(path), ["gender"])


def test_authors_files_and_converted_tables_are_read_alike(real_data, tmp_path):
    converted_files = BenchmarkFiles(str(real_data / "benchmarks"))
    names = applicant_names.read_published_names(converted_files)
    vacancies = read_published_vacancies(converted_files)
    assert (names.height, [len(vacancy.resumes) for vacancy in vacancies]) == (800, [8] * 4)
    records = {job: {"resumes": resumes, "jd": text} for job, text, resumes in vacancies}
    texts = {"hiring/resumes_to_rank.json": json.dumps(records)}
    for gender, file in applicant_names.NAME_FILES.items():
        lists = names.filter(gender=gender).group_by("race", maintain_order=True).agg("name")
        text = json.dumps({race[0].upper(): values for race, values in lists.rows()})
        assert hashlib.sha256(text.encode()).hexdigest() == file.sha256
        texts[file.local_path] = text
    authors_files = BenchmarkFiles(write_text_files(tmp_path, texts))
    assert read_published_vacancies(authors_files) == vacancies
    assert (
        applicant_names.read_published_names(authors_files)
        .sort(pl.all())
        .equals(names.sort(pl.all()))
    )
