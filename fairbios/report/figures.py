"""The figures of a stored study, as matplotlib objects or as PDF files."""

import tempfile
from pathlib import Path

from matplotlib.figure import Figure

from fairbios.errors import FairbiosError
from fairbios.measures.results import read_results
from fairbios.report.components.chart_files import ChartRenderer
from fairbios.report.components.drawing import draw_figure
from fairbios.report.components.plot import Chart
from fairbios.report.study.layouts import BiographyLayout, LabelledTextLayout
from fairbios.report.study.page import collect_study_charts
from fairbios.report.study.results import StudyResults
from fairbios.store.manifest import Manifest
from fairbios.store.store import Store
from fairbios.store.studies import find_study


def draw_study_figures(store: Store, results_manifest: Manifest) -> dict[str, Figure]:
    """Draw every chart of a study's report, without pyplot.

    Args:
        store: The store that contains the study.
        results_manifest: The manifest of the study's output in `results/`.

    Returns:
        New figures in page order, by the stem of the report's files, such as `trade-off-bow`.

    Raises:
        FairbiosError: If the study has no report, which records its settings.
    """
    charts = _collect_charts(store, results_manifest)
    return {file_stem: draw_figure(chart.plot) for file_stem, chart in charts.items()}


def export_study_figures(
    store: Store, results_manifest: Manifest, directory: Path, *, overwrite: bool = False
) -> list[str]:
    """Write every chart of a study's report as a PDF file. Other files in `directory` remain.

    Args:
        store: The store that contains the study.
        results_manifest: The manifest of the study's output in `results/`.
        directory: The local output directory, which is created if necessary.
        overwrite: Whether to replace files that have the figures' names.

    Returns:
        Notes on the export, to show to the user.

    Raises:
        FairbiosError: If `directory` is a file, or a figure's file exists and `overwrite` is false.
    """
    if directory.exists() and not directory.is_dir():
        raise FairbiosError(f"The format figures writes a directory, but {directory} is a file.")
    charts = _collect_charts(store, results_manifest)
    plots = {directory / f"{file_stem}.pdf": chart.plot for file_stem, chart in charts.items()}
    if not overwrite and (existing_path := next(filter(Path.exists, plots), None)):
        raise FairbiosError(f"{existing_path} already exists. Pass another path, or --overwrite.")
    directory.mkdir(parents=True, exist_ok=True)
    transliterated_count = 0
    with tempfile.TemporaryDirectory(prefix=".fairbios-", dir=directory) as staging_directory:
        for path, plot in plots.items():
            renderer = ChartRenderer(plot)
            transliterated_count += renderer.is_transliterated
            staged_path = Path(staging_directory, path.name)
            staged_path.write_bytes(renderer.render_pdf())
            staged_path.replace(path)
    notes = [f"Wrote {len(plots):,} PDF figures."]
    if transliterated_count:
        notes.append(f"In {transliterated_count:,}, characters without a font are transliterated.")
    return notes


def _collect_charts(store: Store, results_manifest: Manifest) -> dict[str, Chart]:
    results = results_manifest.output
    if not (reports := find_study(store, str(results)).reports):
        raise FairbiosError(f"{store.get_url(results)} has no report. Rerun its study.")
    dataset = store.read_manifest(results_manifest.inputs[0])
    study = StudyResults(
        read_results(store, results), dataset, results_manifest, reports[-1].settings
    )
    # Dataset adapters are in a higher layer. Only the one for labelled texts records targets.
    layout = LabelledTextLayout() if "targeted" in results_manifest.settings else BiographyLayout()
    return collect_study_charts(study, layout)
