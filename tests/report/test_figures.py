"""Tests for the stored files of a study's report, and for its figures in Python and as PDF."""

import re
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from matplotlib.text import Text

from fairbios.cli.main import main
from fairbios.errors import FairbiosError
from fairbios.report.figures import draw_study_figures, export_study_figures
from fairbios.store.store import Store
from tests.support import studies
from tests.support.labelled_texts import import_comments, make_comments


def read_latest_manifest(store, directory):
    return store.read_manifest(store.get_latest(directory))


@pytest.fixture(scope="module")
def studied_store(tmp_path_factory, render_real_pdfs):
    output_directory = tmp_path_factory.mktemp("figures") / "out"
    studies.import_biographies(studies.make_biographies(240), output_directory)
    studies.run_study(output_directory, mitigations=["scrub+reweight=1"])
    return Store(output_directory)


def test_labelled_study_has_figures_across_models(tmp_path):
    import_comments(make_comments(600, zorb=0.88, quill=0.25), output_directory := tmp_path / "out")
    settings = studies.write_one_hot_vectors(tmp_path / "vectors.txt")
    settings |= {"models": ["bow", "word-vectors"], "mitigations": ["none"]}
    studies.run_study(output_directory, **settings)
    store = Store(output_directory)
    figures = draw_study_figures(store, read_latest_manifest(store, "results"))
    assert list(figures)[:3] == ["models-fpr", "models-fnr", "models"]
    assert set(settings["models"]) <= {
        text.get_text() for text in figures["models-fpr"].findobj(Text)
    }


def test_files_are_sorted_into_figures_and_tables(studied_store):
    paths = list(map(Path, read_latest_manifest(studied_store, "report").files))
    top_level_names = {path.name for path in paths if len(path.parts) == 1}
    assert top_level_names == {"report.html", "results.csv", "references.bib"}
    assert {(path.parts[0], path.suffix) for path in paths if len(path.parts) > 1} == {
        ("figures", ".svg"),
        ("figures", ".pdf"),
        ("tables", ".csv"),
        ("tables", ".tex"),
    }
    pdf = studied_store.read_bytes(
        f"{studied_store.get_latest('report')}/figures/trade-off-bow.pdf"
    )
    assert pdf.startswith(b"%PDF")


def test_report_cites_only_the_methods_that_it_used(studied_store):
    directory = Path(studied_store.get_path(studied_store.get_latest("report")))
    html, bibtex = ((directory / name).read_text() for name in ("report.html", "references.bib"))
    expected = ["dearteaga2019bias", "han2022balancing", "kamiran2012data", "romanov2019name"]
    assert re.findall(r"@\w+\{(\w+),", bibtex) == ["fairbios", *expected]
    assert re.findall(r'id="ref-(\w+)"', html) == expected
    assert set(re.findall(r'href="#ref-(\w+)"', html)) == set(expected)


def test_figures_are_those_of_the_report(studied_store):
    had_pyplot = "matplotlib.pyplot" in sys.modules
    figures = draw_study_figures(studied_store, read_latest_manifest(studied_store, "results"))
    paths = map(Path, read_latest_manifest(studied_store, "report").files)
    assert figures.keys() == {path.stem for path in paths if path.suffix == ".svg"}
    assert figures["trade-off-bow"].axes[0].get_ylabel() == "Accuracy"
    assert ("matplotlib.pyplot" in sys.modules) == had_pyplot


def test_export_writes_every_figure_and_keeps_other_files(studied_store, tmp_path):
    (tmp_path / "paper.tex").write_text("user data")
    arguments = ["export", studied_store.url, "--format", "figures", "--out", str(tmp_path)]
    assert "Wrote 5 PDF figures." in CliRunner().invoke(main, arguments).output
    assert len(list(tmp_path.iterdir())) == 6
    stored_path = f"{studied_store.get_latest('report')}/figures/trade-off-bow.pdf"
    assert (tmp_path / "trade-off-bow.pdf").read_bytes() == studied_store.read_bytes(stored_path)
    results = read_latest_manifest(studied_store, "results")
    for path, message in ((tmp_path, "already exists"), (tmp_path / "paper.tex", "is a file")):
        with pytest.raises(FairbiosError, match=message):
            export_study_figures(studied_store, results, path)
    assert (tmp_path / "paper.tex").read_text() == "user data"
