"""Rebuild Bias in Bios from Common Crawl, then measure and mitigate occupation bias."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fairbios.threads import set_spin_wait_defaults

if TYPE_CHECKING:
    from fairbios.api.analyses import (
        find_implicit_bias,
        fit_gender_dimensions,
        predict_gender_dimensions,
    )
    from fairbios.api.build import build
    from fairbios.api.compare import compare
    from fairbios.api.study import study
    from fairbios.bios.dataset import load_dataset
    from fairbios.bios.extract import Bio, extract
    from fairbios.bios.rewriting.scrub import scrub
    from fairbios.bios.rewriting.swap import swap
    from fairbios.crawl.scan import scan
    from fairbios.errors import FairbiosError
    from fairbios.jobs.model_directory import debias
    from fairbios.jobs.saved_arms import load_arm
    from fairbios.measures.audit.api import audit
    from fairbios.measures.results import load_results
    from fairbios.measures.score import score
    from fairbios.models.encode import encode
    from fairbios.models.saving import load_model
    from fairbios.settings import Settings

__all__ = [
    "Bio",
    "FairbiosError",
    "Settings",
    "audit",
    "build",
    "compare",
    "debias",
    "encode",
    "extract",
    "find_implicit_bias",
    "fit_gender_dimensions",
    "load_arm",
    "load_dataset",
    "load_model",
    "load_results",
    "predict_gender_dimensions",
    "scan",
    "score",
    "scrub",
    "study",
    "swap",
]

# Before any module loads torch, which reads these variables.
set_spin_wait_defaults()

# Names are imported on first access, so that `import fairbios` is fast.
_MODULE_BY_NAME = {
    "Bio": "bios.extract",
    "FairbiosError": "errors",
    "Settings": "settings",
    "audit": "measures.audit.api",
    "build": "api.build",
    "compare": "api.compare",
    "debias": "jobs.model_directory",
    "encode": "models.encode",
    "extract": "bios.extract",
    "find_implicit_bias": "api.analyses",
    "fit_gender_dimensions": "api.analyses",
    "load_arm": "jobs.saved_arms",
    "load_dataset": "bios.dataset",
    "load_model": "models.saving",
    "load_results": "measures.results",
    "predict_gender_dimensions": "api.analyses",
    "scan": "crawl.scan",
    "score": "measures.score",
    "scrub": "bios.rewriting.scrub",
    "study": "api.study",
    "swap": "bios.rewriting.swap",
}


def __getattr__(name: str) -> Any:
    if name == "estimators":
        return import_module("fairbios.estimators")
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'fairbios' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"fairbios.{_MODULE_BY_NAME[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
