"""Loads the arms that a study trained."""

import logging
import os
import shlex
import shutil
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from fairbios.errors import FairbiosError, make_unknown_name_error
from fairbios.mitigations.arm import Arm
from fairbios.mitigations.trained_arm import ARM_METADATA_FILE, TrainedArm, load_trained_arm
from fairbios.models.catalog import is_external_name
from fairbios.models.model import Classifier
from fairbios.models.sources import ModelSource
from fairbios.models.systems.endpoint_system import ENDPOINT_PREFIX
from fairbios.models.systems.python_system import MODULE_PREFIX
from fairbios.store.manifest import Output
from fairbios.store.store import Store
from fairbios.store.studies import find_study_results

logger = logging.getLogger(__name__)


def load_arm(
    where: str | os.PathLike[str],
    model: str | None = None,
    mitigation: str | None = None,
    *,
    study: str | None = None,
    device: str = "auto",
) -> TrainedArm:
    """Load an arm of a study in a store, or an arm that `TrainedArm.save` wrote.

    Args:
        where: The store's directory or URL, or the saved arm's directory.
        model: One of the study's models. By default the first. It is required for an endpoint or
            `python:MODULE:NAME`.
        mitigation: One of that model's arms. By default the recommended one.
        study: The study's name, or its id as `fairbios status` lists it. By default the latest.
        device: The device to predict on.

    Returns:
        The trained arm. With several folds or seeds, it is the fit of the first fold and seed.

    Raises:
        FairbiosError: `where` has no such study or arm, or it is a saved arm and `model`,
            `mitigation` or `study` is passed.
    """
    from fairbios.bios.rules_version import compute_rules_version

    if Path(where, ARM_METADATA_FILE).is_file():
        if (model and not is_external_name(model)) or mitigation or study is not None:
            raise FairbiosError(
                f"{where} contains a single saved arm. Omit study, model and mitigation."
            )
        return _check_external_model(load_trained_arm(Path(where), device), model)
    store = Store(where)
    record = _find_arm_record(store, study, model, mitigation)
    fit_manifest = store.read_manifest(Output.parse(record["fit"]))
    stored_filenames = fit_manifest.details["arms"][record["saved"]]["saved"]
    with tempfile.TemporaryDirectory() as directory:
        for filename, stored_filename in stored_filenames.items():
            with store.open_file(fit_manifest, stored_filename) as stored_path:
                shutil.copyfile(stored_path, Path(directory, Path(filename).name))
        trained_arm = load_trained_arm(directory, device, partial(_get_debiased_source, store))
    rules_version = trained_arm.rewrite_settings.get("rules")
    if trained_arm.arm.rewriters and rules_version not in (None, compute_rules_version()):
        logger.warning("The rewriting rules have changed since this dataset was scrubbed.")
    return _check_external_model(trained_arm, model)


def _check_external_model(trained_arm: TrainedArm, requested_name: str | None) -> TrainedArm:
    """Return `trained_arm`. It may be shared, so it runs code or requests only if that is named."""
    classifiers = (
        part for part in vars(trained_arm.scorer).values() if isinstance(part, Classifier)
    )
    for model in (trained_arm.model, *(classifier.model for classifier in classifiers)):
        if model.name.startswith((ENDPOINT_PREFIX, MODULE_PREFIX)) and model.name != requested_name:
            is_endpoint = model.name.startswith(ENDPOINT_PREFIX)
            effect = (
                f"sends the texts and your API key to {model.options.endpoint_url}"
                if is_endpoint
                else "runs Python code"
            )
            raise FairbiosError(
                f"This arm {effect}. To confirm, pass --model {shlex.quote(model.name)} "
                "(model= in Python)."
            )
    return trained_arm


def _get_debiased_source(store: Store, fingerprint: str) -> ModelSource:
    from fairbios.jobs.debias import DebiasJob, get_stored_model_source

    return get_stored_model_source(store, Output(DebiasJob.output_directory, fingerprint))


def _find_arm_record(
    store: Store, study: str | None, model: str | None, mitigation: str | None
) -> dict[str, Any]:
    records = store.read_manifest(find_study_results(store, study)).details["arms"]
    if not any("saved" in record for record in records):
        raise FairbiosError(f"{store.url} contains no trained arm. Run: fairbios study {store.url}")
    models = list(dict.fromkeys(record["model"] for record in records))
    model = model or models[0]
    if model not in models:
        raise make_unknown_name_error("model of this study", model, models)
    arms = {record["mitigation"]: record for record in records if record["model"] == model}
    if mitigation is None:
        return next(record for record in arms.values() if record["recommended"])
    if mitigation not in arms and ("+" in mitigation or "=" in mitigation):
        mitigation = Arm.parse(mitigation).name
    if mitigation not in arms:
        raise make_unknown_name_error("arm of this study", mitigation, arms)
    return arms[mitigation]
