"""The objects that `fairbios.study` and `fairbios.build` return."""

import os
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Any

import polars as pl

from fairbios.bios.dataset import read_dataset
from fairbios.bios.schema import CARD_FILE, SPLITS
from fairbios.jobs.report import REPORT_FILE
from fairbios.measures.results import read_results
from fairbios.store.manifest import Manifest, Output
from fairbios.store.store import Store
from fairbios.store.studies import get_short_id

REPORT_FRAME_HEIGHT = 640


class BuildResult:
    """A published dataset version. A notebook displays its dataset card.

    Attributes:
        store: The store's directory or URL.
        version: The version's fingerprint, for `fairbios.load_dataset`.
        missing_files: The source files that failed, if `allow_partial` was set.
    """

    def __init__(self, store: Store, dataset: Output) -> None:
        self._store, self._manifest = store, store.read_manifest(dataset)
        self.store = store.url
        self.version = dataset.fingerprint
        self.missing_files: list[str] = self._manifest.details["missing"]

    @cached_property
    def dataset(self) -> pl.DataFrame:
        """The train, dev and test rows."""
        return read_dataset(self._store, self._manifest)

    @property
    def card(self) -> str:
        """The dataset card, as Markdown."""
        return _read_text(self._store, self._manifest, CARD_FILE)

    def __repr__(self) -> str:
        counts = self._manifest.counts
        sizes = ", ".join(f"{counts.get(split, 0):,} {split}" for split in SPLITS)
        suffix = f"; {len(self.missing_files):,} files missing" if self.missing_files else ""
        url = self._store.get_url(self._manifest.output)
        return f"<Dataset {url}: {counts['rows']:,} rows ({sizes}){suffix}>"

    def _repr_markdown_(self) -> str:
        # The YAML front matter is for the Hugging Face Hub.
        return self.card.split("---\n", 2)[-1]


class StudyResult:
    """A finished study. `print` shows its summary, and a notebook its report too.

    Attributes:
        store: The store's directory or URL.
        id: The study's id in that store.
        report: The path of the HTML report, or its URL in a remote store.
        results: The result rows.
    """

    def __init__(self, store: Store, report: Output) -> None:
        self._store, self._manifest = store, store.read_manifest(report)
        self._results_output = self._manifest.inputs[0]
        self.store = store.url
        self.id = get_short_id(self._results_output)
        url = store.get_url(report, REPORT_FILE)
        self.report: Path | str = Path(url) if store.is_local else url
        self.results = read_results(store, self._results_output)

    @cached_property
    def figures(self) -> dict[str, Any]:
        """The report's charts by name, as matplotlib figures."""
        from fairbios.report.figures import draw_study_figures

        return draw_study_figures(self._store, self._store.read_manifest(self._results_output))

    def save_report(self, path: str | os.PathLike[str]) -> Path:
        """Copy the self-contained HTML report to the file or directory `path`, and return it."""
        path = Path(path, REPORT_FILE) if Path(path).is_dir() else Path(path)
        path.write_bytes(self._read_report().encode())
        return path

    def load_arm(self, model: str | None = None, mitigation: str | None = None) -> Any:
        """Return a trained arm of this study, as `fairbios.load_arm` does."""
        from fairbios.jobs.saved_arms import load_arm

        return load_arm(self.store, model, mitigation, study=str(self._results_output))

    def __repr__(self) -> str:
        from fairbios.jobs.study_summary import describe_study

        evaluation = self._store.read_manifest(self._results_output).details
        lines = describe_study(self._manifest.details, evaluation)
        return "\n".join([*lines, f"Report: {self.report}"])

    def _repr_html_(self) -> str:
        # The sandbox isolates the report's styles and script from the notebook.
        return (
            f"<pre>{escape('\n'.join(self._manifest.details['table']))}</pre>\n"
            f'<iframe title="Study report" sandbox="allow-scripts allow-downloads" width="100%" '
            f'height="{REPORT_FRAME_HEIGHT}" srcdoc="{escape(self._read_report())}"></iframe>'
        )

    def _read_report(self) -> str:
        return _read_text(self._store, self._manifest, REPORT_FILE)


def _read_text(store: Store, manifest: Manifest, filename: str) -> str:
    with store.open_file(manifest, filename) as path:
        return path.read_text("utf-8")
