"""`fairbios.study`: runs the import and study flows from Python."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from fairbios.api.arguments import (
    PathArgument,
    list_paths,
    load_settings,
    translate_errors,
    update_settings,
)
from fairbios.api.launch import run_flow, show_log_messages
from fairbios.api.results import BuildResult, StudyResult
from fairbios.api.sources import import_sources, is_store, open_sources
from fairbios.api.temporary_stores import is_temporary_store, link_answer_cache
from fairbios.bios.assembly.versions import find_version
from fairbios.errors import FairbiosError
from fairbios.jobs.python_systems import register_system
from fairbios.models.systems.endpoint_system import ENDPOINT_PREFIX
from fairbios.settings import Settings
from fairbios.settings.dataset import DatasetSettings
from fairbios.store.store import Store


def study(
    data: Any,
    models: Any = None,
    mitigations: str | Iterable[str] | None = None,
    out: PathArgument | None = None,
    *,
    config: PathArgument | None = None,
    **options: Any,
) -> StudyResult:
    """Measure the gaps of models under mitigations, as `fairbios import` and `study` do.

    Args:
        data: A Polars, pandas or Arrow table; a `datasets.Dataset` or `DatasetDict`; one or more
            paths or URLs of tables; a store; or the result of `fairbios.build`.
        models: One model or a list. Each is a model name, a function that maps a list of texts to
            their predictions, or a fitted scikit-learn pipeline. A dict of such objects gives
            each its name in the results. By default `bow`.
        mitigations: The arms to compare with the baseline. By default, every fast method that
            applies. An empty list evaluates the baseline only.
        out: The store. By default it is `data`, if that is a store, and otherwise a temporary one
            that is deleted when Python exits.
        config: A TOML file of settings, which the other arguments override.
        **options: Any other settings, such as `label_column`, `folds` or `study_name`. The setting
            `data` is passed as `data_directory`.

    Returns:
        The study's result rows, report and figures.

    Raises:
        FairbiosError: The data, a model or a setting is invalid, or a job fails.
    """
    with translate_errors(), show_log_messages():
        settings = load_settings(config, options | {"out": out, "mitigations": mitigations})
        if store := _find_store(data):
            _check_store_options(store, out, options)
            settings = _set_models(update_settings(settings, out=store.url), models)
        else:
            with open_sources(data, settings) as sources:
                settings = _set_models(sources.settings, models)
                import_sources(sources)
        has_endpoint = any(name.startswith(ENDPOINT_PREFIX) for name in settings.models)
        if has_endpoint and is_temporary_store(settings.out):
            link_answer_cache(settings.out)
        return StudyResult(Store(settings.out), run_flow("study", settings))


def _find_store(data: Any) -> Store | None:
    """Return the store that `data` refers to, or None if `data` is a table."""
    if isinstance(data, BuildResult):
        store = Store(data.store)
        if (latest_version := find_version(store).output.fingerprint) != data.version:
            raise FairbiosError(
                f"A study uses the latest dataset of {store.url}, which is now {latest_version} "
                f"and not {data.version}. Build that version again, or pass the store's path."
            )
        return store
    paths = list_paths(data) or []
    if not (store_paths := list(filter(is_store, paths))):
        return None
    if len(paths) > 1:
        raise FairbiosError(f"{store_paths[0]} is a store, so it must be the only path in data.")
    return Store(paths[0])


def _check_store_options(store: Store, out: PathArgument | None, options: dict[str, Any]) -> None:
    """Reject the arguments that a study of an existing dataset would ignore."""
    if out is not None and Store(out).url != store.url:
        raise FairbiosError(
            f"A study is written to the store of its dataset, {store.url}. Omit out, or pass "
            "data=fairbios.load_dataset(STORE) to import the rows into another store."
        )
    if names := sorted(name for name in DatasetSettings.model_fields if options.get(name)):
        raise FairbiosError(
            f"{names[0]} applies to the import of a table, but data is the store {store.url}."
        )


def _set_models(settings: Settings, models: Any) -> Settings:
    """Return `settings` with the names of `models`. Functions and pipelines are registered."""
    if models is None:
        return settings
    # A pipeline can be indexed and iterated, but is one model.
    is_collection = isinstance(models, Iterable) and not (
        isinstance(models, str) or callable(models) or hasattr(models, "predict")
    )
    if isinstance(models, Mapping):
        return update_settings(
            settings, models=[register_system(model, str(name)) for name, model in models.items()]
        )
    names = [
        os.fspath(model) if isinstance(model, str | os.PathLike) else register_system(model)
        for model in (models if is_collection else [models])
    ]
    return update_settings(settings, models=names)
