"""Reading and selection of a classifier's labels. Does not import torch."""

from collections.abc import Sequence

from fairbios.errors import FairbiosError, make_unknown_name_error
from fairbios.models.model_files import read_json
from fairbios.models.sources import ModelSource


def read_labels(source: ModelSource) -> list[str]:
    """Return the label names in the model's config.json, ordered by label id."""
    config = read_json(source.find_file("config.json"))
    # transformers omits `id2label` from the config when it has the default value.
    default_names = {index: f"LABEL_{index}" for index in range(config.get("num_labels", 2))}
    names = config.get("id2label") or default_names
    return [str(names[index]) for index in sorted(names, key=int)]


def find_label_indices(labels: Sequence[str], names: str) -> list[int]:
    """Return the sorted indices in `labels` of `names`, ignoring letter case.

    Args:
        labels: The model's label names.
        names: One label name, or a comma-separated list of them.

    Raises:
        FairbiosError: If a name matches no label or more than one.
    """
    folded_labels = [label.casefold() for label in labels]
    requested_names = [names] if names.casefold() in folded_labels else names.split(",")
    requested_names = [name.strip().casefold() for name in requested_names]
    for name in requested_names:
        if name not in folded_labels:
            raise make_unknown_name_error("label", name, labels)
        if folded_labels.count(name) > 1:
            raise FairbiosError(f"The model has more than one label named {name!r}.")
    return sorted({folded_labels.index(name) for name in requested_names})
