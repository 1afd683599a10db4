"""Renders the findings, charts and tables of a study as one HTML page."""

import json
import shlex
from typing import Any

from fairbios.measures.classification.gaps import MIN_LARGE_CELL_SIZE
from fairbios.models.systems.python_system import OBJECT_PREFIX
from fairbios.report.components.page import Page, collect_charts, format_toml, render_page
from fairbios.report.components.plot import Chart
from fairbios.report.study import tables
from fairbios.report.study.layouts import StudyLayout
from fairbios.report.study.model_description import describe_model
from fairbios.report.study.results import ArmResults, StudyResults


def render_study_page(study: StudyResults, layout: StudyLayout) -> Page:
    """Render the HTML report of `study`, with its downloadable charts and tables."""
    return render_page(layout.template_name, study.rows, **_build_context(study, layout))


def collect_study_charts(study: StudyResults, layout: StudyLayout) -> dict[str, Chart]:
    """Return the charts of the report, in page order, by the stem of their files."""
    return collect_charts(layout.template_name, **_build_context(study, layout))


def format_predict_example(arm: ArmResults) -> str:
    """Return a shell command and a Python expression that predict with `arm`."""
    options = shlex.join(["--model", arm.model, "--mitigation", arm.mitigation])
    arguments = ", ".join(map(json.dumps, (arm.model, arm.mitigation)))
    if arm.model.startswith(OBJECT_PREFIX):
        return (
            "# Only in the Python process that passed the object to fairbios.study:\n"
            f"result.load_arm({arguments}).predict(texts)"
        )
    return (
        f'fairbios predict DIR FILE {options}\nfairbios.load_arm("DIR", {arguments}).predict(texts)'
    )


def _build_context(study: StudyResults, layout: StudyLayout) -> dict[str, Any]:
    return {
        "study": study,
        "layout": layout,
        "seed_count": len(study.details.get("seeds", [0])),
        "has_fixed_system": any(arm.is_fixed for arm in study.arms),
        "has_trained_model": not all(arm.is_fixed for arm in study.arms),
        "has_python_object": any(arm.model.startswith(OBJECT_PREFIX) for arm in study.arms),
        "tables": tables,
        "describe_model": describe_model,
        "format_predict_example": format_predict_example,
        "min_large_cell_size": MIN_LARGE_CELL_SIZE,
        "config": format_toml(study.settings, ["models", "mitigations", "folds", "seed"]),
        "warnings": layout.build_warnings(study),
        **layout.build_template_context(study),
    }
