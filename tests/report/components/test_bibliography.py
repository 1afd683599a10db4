"""Tests for the references of methods and measures."""

import re
import tomllib
from pathlib import Path

import yaml

from fairbios.measures.audit.registry import AUDIT_MEASURES
from fairbios.mitigations.arm import MITIGATIONS
from fairbios.report.components.bibliography import Bibliography, read_data_file

REPOSITORY = Path(__file__).parents[3]


def test_every_built_in_method_and_measure_has_an_entry():
    citations = read_data_file("citations.toml")
    assert set(MITIGATIONS.list_names()) <= citations["mitigation"].keys()
    assert set(AUDIT_MEASURES.list_names()) <= citations["audit_measure"].keys()


def test_every_reference_is_cited_and_is_valid_bibtex():
    bibliography = Bibliography()
    for kind, keys_by_name in read_data_file("citations.toml").items():
        bibliography.cite_names(kind, keys_by_name)
    bibtex = bibliography.format_bibtex()
    assert bibtex.isascii() and not re.search(r"[&%#_$]", bibtex)
    entry = r"@\w+\{(\w+),\n(?:  \w+ = \{(?:[^{}\n]|\{[^{}\n]*\})+\},\n){4,}\}\n"
    assert re.findall(entry, bibtex) == ["fairbios", *read_data_file("references.toml")]
    assert not any("{" in reference.format_text() for reference in bibliography.references)


def test_citations_are_in_author_year_form_and_plugins_have_none():
    references = Bibliography().cite_names("mitigation", ["plugin", "reweight", "clucl", "cocl"])
    expected = ["Kamiran and Calders 2012", "Han et al. 2022", "Romanov et al. 2019"]
    assert [reference.citation for reference in references] == expected


def test_citation_file_matches_the_package():
    citation = yaml.safe_load((REPOSITORY / "CITATION.cff").read_bytes())
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    assert (citation["version"], citation["license"]) == (project["version"], project["license"])
    assert citation["title"] in re.sub("[{}]", "", Bibliography().format_bibtex())
