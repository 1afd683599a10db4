"""Builds the job templates and job variables of work pools."""

import json
import pkgutil
from importlib.resources import files
from pathlib import Path
from typing import Any

from prefect.utilities.collections import deep_merge

from fairbios.crawl.sources import CRAWL_ID_PATTERN
from fairbios.errors import FairbiosError, require_extra
from fairbios.settings import Settings

WORKER_CLASSES = {
    "process": "prefect.workers.process:ProcessWorker",
    "docker": "prefect_docker.worker:DockerWorker",
    "kubernetes": "prefect_kubernetes.worker:KubernetesWorker",
    "ecs": "prefect_aws.workers.ecs_worker:ECSWorker",
}
# A worker imports Prefect before the flow, so `flows/__init__.py` sets these too late.
JOB_ENVIRONMENT = {
    "DO_NOT_TRACK": "1",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_LOGGING_EXTRA_LOGGERS": "fairbios",
}


def build_job_template(pool_type: str, *, gpu: bool) -> dict[str, Any]:
    """Return the worker's default job template, merged with the one in infra/work-pools.

    Args:
        pool_type: A key of `WORKER_CLASSES`.
        gpu: Whether the pool has GPUs. If not, each variable's `cpu_default` replaces its default.

    Raises:
        FairbiosError: `pool_type` requires the `cloud` extra, which is not installed.
    """
    overrides: dict[str, Any] = {}
    if pool_type != "process":
        package = WORKER_CLASSES[pool_type].partition(".")[0]
        require_extra("cloud", package, f"A work pool of type {pool_type}")
        overrides = json.loads(
            files("fairbios.flows").joinpath("work-pools", f"{pool_type}.json").read_bytes()
        )
    worker_class = pkgutil.resolve_name(WORKER_CLASSES[pool_type])
    template: dict[str, Any] = deep_merge(worker_class.get_default_base_job_template(), overrides)
    variables = template["variables"]["properties"]
    variables["env"]["default"] = JOB_ENVIRONMENT
    for variable in variables.values():
        if "cpu_default" in variable:
            cpu_default = variable.pop("cpu_default")
            if not gpu:
                del variable["default"]
                variable |= {} if cpu_default is None else {"default": cpu_default}
    return template


def list_local_inputs(settings: Settings) -> list[str]:
    """Return the local files and directories in `settings`, except the store."""
    sources = [
        source
        for source in settings.sources
        if source.lower() != "latest" and not CRAWL_ID_PATTERN.fullmatch(source)
    ]
    locations = [settings.base_url, settings.index_url, settings.occupations, settings.removal_list]
    locations += [settings.data, settings.corpus, settings.word_lists, settings.comments]
    locations.append(settings.get_method_options().get("utterances"))
    locations += [*settings.analysis_tables, *settings.test_tables, settings.dimensions_store]
    paths = [path for path in (*sources, *locations, settings.name_tables) if path]
    # These are model names, unless a component, such as DIR in DIR:mlp, is a local path.
    vectors = settings.get_model_options().word_vectors
    for name in (
        *settings.models,
        *settings.audit_models,
        settings.scorer,
        settings.analysis_model,
        settings.debias_model or "",
        vectors,
        settings.spacy_pipeline or "",
    ):
        parts = filter(None, name.split(":"))
        paths += [part for part in parts if part[0] in "/~" or Path(part).exists()]
    return [path for path in paths if "://" not in path]


def build_job_variables(settings: Settings, pool_type: str) -> dict[str, Any]:
    """Return the job variables that a run on a `pool_type` pool needs to find its input files.

    Raises:
        FairbiosError: A container pool is used with a local store or a relative input path.
    """
    relative_paths = [
        path for path in list_local_inputs(settings) if not path.startswith(("/", "~"))
    ]
    if pool_type == "process":
        return {"working_dir": str(Path.cwd())} if relative_paths else {}
    if "://" not in settings.out or settings.out.startswith(("file://", "local://")):
        raise FairbiosError(
            f"The store {settings.out} is a local directory, which a run on a {pool_type} pool "
            "cannot access. Set --out to a URL such as s3://bucket/bios."
        )
    if relative_paths:
        raise FairbiosError(
            f"{relative_paths[0]} is a relative local path, which a run on a {pool_type} pool "
            "cannot access. Pass its absolute path inside the image or, for a source, a URL."
        )
    return {}


def serialize_settings(settings: Settings) -> dict[str, Any]:
    """Return `settings` as a flow run parameter, with a local store's path made absolute."""
    values = settings.model_dump(mode="json", exclude_defaults=True)
    if "://" not in settings.out:
        values["out"] = str(Path(settings.out).expanduser().absolute())
    return values
