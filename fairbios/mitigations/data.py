"""The training data of an arm."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fairbios.errors import FairbiosError
from fairbios.models.arrays import FloatArray, IndexArray, ModelInputs

UNKNOWN_GROUP = -1

_COMPARISON_BATCH_SIZE = 4096
_PER_ROW_FIELDS = ("labels", "groups", "names", "counterfactual_indices", "group_membership")


@dataclass(frozen=True, kw_only=True)
class TrainingData:
    """Model inputs with their labels, groups and splits.

    A fit reads only the rows in `train` and `validation`, and their counterfactuals.

    Attributes:
        inputs: Vectors if the model has a frozen encoder, otherwise texts. The arm's rewriters
            have already been applied.
        labels: The class index of each row.
        classes: The name of each class.
        train: The indices of the training rows.
        validation: The indices of the validation rows.
        groups: For each row, an index into `group_names`, or `UNKNOWN_GROUP`.
        group_names: The name of each group.
        names: For each row, the person's name or None.
        counterfactual_indices: For each row, the index of its counterfactual, or -1.
            `with_counterfactuals` sets it.
        group_membership: A boolean [row, group] matrix, for data in which a row can be in any
            number of groups. A counterfactual has the membership of its original.

    Raises:
        FairbiosError: If a per-row field differs in length from `inputs`, or a value of `groups`
            is out of range.
    """

    inputs: ModelInputs
    labels: IndexArray
    classes: Sequence[str]
    train: IndexArray
    validation: IndexArray
    groups: IndexArray | None = None
    group_names: Sequence[str] = ()
    names: Sequence[str | None] | None = None
    counterfactual_indices: IndexArray | None = None
    group_membership: np.ndarray | None = None

    def __post_init__(self) -> None:
        for field_name in _PER_ROW_FIELDS:
            column = getattr(self, field_name)
            if column is not None and len(column) != len(self.inputs):
                raise FairbiosError(
                    f"There are {len(self.inputs)} inputs but {len(column)} {field_name}."
                )
        valid_groups = range(UNKNOWN_GROUP, len(self.group_names))
        if self.groups is not None and not np.isin(self.groups, valid_groups).all():
            raise FairbiosError(
                f"Each value of groups must be an index into the {len(self.group_names)} "
                f"group_names, or {UNKNOWN_GROUP} if the group is unknown."
            )

    def with_counterfactuals(
        self, inputs: ModelInputs, original_indices: IndexArray, groups: IndexArray | None = None
    ) -> Self:
        """Return a copy with counterfactual rows appended.

        A counterfactual has the label of its original, and no name. One that is identical to its
        original, as most are after `scrub`, keeps the original's group and is not linked in
        `counterfactual_indices`.

        Args:
            inputs: The current rows, followed by one counterfactual per original index.
            original_indices: The index of the original row of each counterfactual.
            groups: The group of each counterfactual. The default is as in `swap_groups`.

        Raises:
            FairbiosError: If the length of `inputs` is wrong.
        """
        original_count, counterfactual_count = len(self.inputs), len(original_indices)
        if len(inputs) != original_count + counterfactual_count:
            raise FairbiosError(
                f"inputs must have {original_count} original rows followed by "
                f"{counterfactual_count} counterfactuals, but has {len(inputs)} rows."
            )
        appended_indices = original_count + np.arange(counterfactual_count)
        is_changed = _compute_difference_mask(inputs, original_indices, appended_indices)
        counterfactual_indices = np.full(len(inputs), -1)
        counterfactual_indices[original_indices[is_changed]] = appended_indices[is_changed]
        counterfactual_indices[appended_indices[is_changed]] = original_indices[is_changed]
        if self.groups is not None:
            original_groups = self.groups[original_indices]
            if groups is None:
                groups = self.swap_groups(original_groups)
            groups = np.concatenate([self.groups, np.where(is_changed, groups, original_groups)])
        membership = self.group_membership
        if membership is not None:
            membership = np.vstack([membership, membership[original_indices]])
        return replace(
            self,
            inputs=inputs,
            labels=np.concatenate([self.labels, self.labels[original_indices]]),
            groups=None if self.groups is None else groups,
            names=None if self.names is None else [*self.names, *[None] * counterfactual_count],
            counterfactual_indices=counterfactual_indices,
            group_membership=membership,
        )

    @property
    def has_other_genders(self) -> bool:
        """Whether `group_names` are F and M, followed by at least one more gender."""
        # Deferred, so that planning a study does not import polars.
        from fairbios.measures.classification.grouping import has_other_genders

        return has_other_genders(self.group_names)

    def swap_groups(self, groups: IndexArray) -> IndexArray:
        """Return the opposite of each of two groups, or of F and M, where other genders stay.

        With any other number of groups, no group has an opposite, and all become `UNKNOWN_GROUP`.
        """
        if len(self.group_names) == 2 or self.has_other_genders:
            return swap_first_two_groups(groups)
        return np.full(len(groups), UNKNOWN_GROUP)

    @property
    def used_indices(self) -> IndexArray:
        """The sorted indices of the rows that a fit can read."""
        row_indices = np.concatenate([self.train, self.validation])
        counterfactual_indices = self.get_counterfactual_indices(row_indices)
        return np.union1d(row_indices, counterfactual_indices[counterfactual_indices >= 0])

    def with_representations(self, vectors: FloatArray) -> Self:
        """Return a copy with only the rows in `used_indices`, and `vectors` as their inputs."""
        used = self.used_indices
        # The extra last entry maps -1, which means no counterfactual, to -1.
        new_indices = np.full(len(self.inputs) + 1, -1)
        new_indices[used] = np.arange(len(used))
        counterfactual_indices = self.counterfactual_indices
        if counterfactual_indices is not None:
            counterfactual_indices = new_indices[counterfactual_indices[used]]
        return replace(
            self,
            inputs=vectors,
            labels=self.labels[used],
            train=new_indices[self.train],
            validation=new_indices[self.validation],
            groups=None if self.groups is None else self.groups[used],
            names=None if self.names is None else [self.names[index] for index in used.tolist()],
            counterfactual_indices=counterfactual_indices,
            group_membership=None if self.group_membership is None else self.group_membership[used],
        )

    def get_counterfactual_indices(self, row_indices: IndexArray) -> IndexArray:
        """Return the index of the counterfactual of each of `row_indices`, or -1 if it has none."""
        if self.counterfactual_indices is None:
            return np.full(len(row_indices), -1)
        return self.counterfactual_indices[row_indices]

    def get_groups(self, row_indices: IndexArray) -> IndexArray:
        """Return the group of each of `row_indices`, or `UNKNOWN_GROUP` if `groups` is None."""
        if self.groups is None:
            return np.full(len(row_indices), UNKNOWN_GROUP)
        return self.groups[row_indices]


def swap_first_two_groups(groups: IndexArray) -> IndexArray:
    """Return `groups` with the indices 0 and 1 exchanged."""
    return np.where(np.isin(groups, (0, 1)), 1 - groups, groups)


def _compute_difference_mask(
    inputs: ModelInputs, left_indices: IndexArray, right_indices: IndexArray
) -> np.ndarray:
    """Return, for each pair of indices, whether the two rows of `inputs` differ."""
    if not isinstance(inputs, np.ndarray) or inputs.ndim == 1:
        pairs = zip(left_indices.tolist(), right_indices.tolist(), strict=True)
        return np.array([inputs[left] != inputs[right] for left, right in pairs], bool)
    mask = np.empty(len(left_indices), bool)
    for start in range(0, len(left_indices), _COMPARISON_BATCH_SIZE):
        batch = slice(start, start + _COMPARISON_BATCH_SIZE)
        mask[batch] = (inputs[left_indices[batch]] != inputs[right_indices[batch]]).any(1)
    return mask
