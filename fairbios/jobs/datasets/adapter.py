"""The interface between a dataset and the jobs that assemble, study and report it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

from fairbios.settings import Settings
from fairbios.store.manifest import Manifest, Output
from fairbios.store.store import Store

if TYPE_CHECKING:
    import polars as pl

    from fairbios.bios.schema import DatasetSchema
    from fairbios.measures.classification.grouping import Grouping
    from fairbios.measures.classification.outcomes import Outcomes
    from fairbios.measures.intervals import Array
    from fairbios.measures.rows import ResultRow
    from fairbios.mitigations.arm import Arm
    from fairbios.mitigations.grid import DatasetCapabilities
    from fairbios.report.study.layouts import StudyLayout


@dataclass(frozen=True)
class DatasetAdapter(ABC):
    """Reads one dataset version, and supplies its counterfactuals, groupings and wording.

    Jobs carry it to their workers. Its methods import heavy libraries lazily, for fast planning.
    """

    label_noun: ClassVar[str]
    """The plural noun for the classes, in messages."""
    card_template: ClassVar[str]
    ignored_settings: ClassVar[frozenset[str]]
    """The study settings that have no effect on this kind of dataset."""
    has_single_attribute: ClassVar[bool]
    """Whether there is one attribute, which a study can probe for and select arms by."""

    dataset: Output

    @classmethod
    @abstractmethod
    def from_manifest(cls, manifest: Manifest, settings: Settings) -> Self:
        """Return the adapter of a study, or raise FairbiosError if `settings` do not apply."""

    @classmethod
    @abstractmethod
    def get_schema(cls) -> DatasetSchema:
        """Return the dataset's label, group and published columns."""

    @classmethod
    @abstractmethod
    def create_report_layout(cls) -> StudyLayout:
        """Return the layout of a study's report."""

    @classmethod
    def describe_groups(cls, manifest: Manifest) -> list[str]:
        """Return the lines about the dataset's groups for an import's summary."""
        return []

    @abstractmethod
    def get_capabilities(self, store: Store, manifest: Manifest) -> DatasetCapabilities:
        """Return what determines which arms can run."""

    @abstractmethod
    def get_text_identity(self, arm: Arm) -> dict[str, Any]:
        """Return what determines an arm's input texts and counterfactuals, for fingerprints."""

    def get_rewrite_settings(self) -> dict[str, Any]:
        """Return what a saved arm needs to rewrite new texts, besides the dataset's settings."""
        return {}

    @abstractmethod
    def read_rows(self, store: Store, arm: Arm) -> pl.DataFrame:
        """Return `id`, `split`, `name`, `text`, `label`, `groups`, and the arm's `input` text."""

    @abstractmethod
    def get_counterfactual_texts(self, rows: pl.DataFrame, arm: Arm) -> list[str]:
        """Return the arm's input for each of `rows` with its groups swapped."""

    def get_counterfactual_groups(self, group_codes: Array) -> Array:
        """Return the codes of the training grouping after the swap."""
        return group_codes

    @abstractmethod
    def build_training_grouping(self, rows: pl.DataFrame) -> Grouping:
        """Return the mutually exclusive groups that mitigations act on."""

    def get_group_membership(self, rows: pl.DataFrame) -> Array | None:
        """Return a boolean [row, group] matrix if a row can be in several groups."""
        return None

    def check_groups(self, store: Store) -> None:  # noqa: B027
        """Raise FairbiosError before any training if the requested groups cannot be compared."""

    @abstractmethod
    def get_evaluation_settings(self) -> dict[str, Any]:
        """Return what determines the groupings of an evaluation, for its fingerprint."""

    @abstractmethod
    def read_evaluation_rows(self, store: Store) -> tuple[pl.DataFrame, list[Grouping]]:
        """Return the `id` and `label` of all rows, and the groupings to compare."""

    @abstractmethod
    def compute_metrics(
        self, outcomes: Outcomes, recommended: Array | None, draws: int, seed: int
    ) -> Iterator[ResultRow]:
        """Yield an arm's result rows. `recommended` has the recommended arm's predictions."""

    @abstractmethod
    def compute_arm_flags(self, results: pl.DataFrame) -> dict[str, dict[str, Any]]:
        """Return each arm's flags, from one model's result rows."""


def encode_labels(rows: pl.DataFrame) -> tuple[list[str], Array]:
    """Return the class names, and each row's `label` as an index into them."""
    from fairbios.measures.classification.grouping import encode_categories, list_categories

    classes = list_categories(rows["label"])
    return classes, encode_categories(rows["label"], classes)
