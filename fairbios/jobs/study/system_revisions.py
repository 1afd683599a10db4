"""Records the revision of each system whose name does not determine its predictions.

A revision is part of the fingerprint of the system's scores. It is recorded, so that `status` and a
GPU deployment plan the same jobs as the run that set it.
"""

import uuid
from typing import Any

from fairbios.models.catalog import is_external_name, resolve
from fairbios.models.systems.endpoint_system import EndpointSystem
from fairbios.models.systems.system import System, SystemModel
from fairbios.settings import Settings
from fairbios.store.fingerprint import compute_fingerprint
from fairbios.store.store import Store

SYSTEMS_DIRECTORY = "systems"


def update_revisions(settings: Settings, store: Store) -> None:
    """Record the current revision of each Python system and endpoint in `settings.models`.

    Python code can read any file or service, so every run is a new revision. An endpoint has a new
    one if its server reports another model, or if the encode stage is forced.
    """
    for name in filter(is_external_name, dict.fromkeys(settings.models)):
        model = resolve(name, settings.get_model_options())
        assert isinstance(model, SystemModel)
        system, revision = model.system, read_revision(store, model.system)
        endpoint = system.endpoint if isinstance(system, EndpointSystem) else None
        if endpoint and (served_model := endpoint.describe_served_model()):
            digest = compute_fingerprint(served_model)
            # Answers from before the first description are attributed to that model.
            first_digest = revision.setdefault("first_model", digest)
            revision["model"] = None if digest == first_digest else digest
        if "encode" in settings.force or not endpoint:
            revision["run"] = uuid.uuid4().hex
        store.write_record(_get_record_name(system), {"revision": revision})


def read_revision(store: Store, system: System) -> dict[str, Any]:
    """Return the recorded revision of `system`, which is empty if it has none."""
    record = store.read_record(_get_record_name(system), revision=dict)
    return record["revision"] if record else {}


def get_revision_key(store: Store, system: System) -> list[str | None] | None:
    """Return the part of the revision that determines the scores, or None for a pinned model."""
    if not system.is_external:
        return None
    revision = read_revision(store, system)
    return [revision.get("model"), revision.get("run")]


def _get_record_name(system: System) -> str:
    url = system.endpoint.url if isinstance(system, EndpointSystem) else None
    return f"{SYSTEMS_DIRECTORY}/revisions/{compute_fingerprint([system.name, url])}"
