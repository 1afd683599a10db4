"""Dataset adapters: all behaviour that differs between biographies and labelled texts."""

from collections.abc import Mapping
from typing import Any

from fairbios.jobs.datasets.adapter import DatasetAdapter
from fairbios.jobs.datasets.biographies import BiographyDataset
from fairbios.jobs.datasets.labelled_texts import LabelledTextDataset


def get_adapter_class(details: Mapping[str, Any]) -> type[DatasetAdapter]:
    """Return the adapter class for the dataset whose manifest has these `details`."""
    return LabelledTextDataset if "terms" in details else BiographyDataset
