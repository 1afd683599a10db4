"""The argument of `Model.train`."""

from collections.abc import Sequence
from dataclasses import dataclass

from fairbios.models.arrays import IndexArray
from fairbios.models.projection import Projection
from fairbios.models.training.checkpoint import Checkpoint
from fairbios.models.training.loss_terms import LossTerm
from fairbios.models.training.splits import TrainingSplits


@dataclass(frozen=True)
class FitRequest(TrainingSplits):
    """The splits, seed, checkpoint and loss terms of one fit."""

    seed: int
    checkpoint: Checkpoint | None
    terms: Sequence[LossTerm] = ()
    projection: Projection | None = None
    """Applied by `bow` to its word indicators. Other models receive already projected vectors."""

    @property
    def counterfactual_indices(self) -> IndexArray | None:
        """The index of each input row's counterfactual, from the first term that defines them."""
        for term in self.terms:
            if term.counterfactual_indices is not None:
                return term.counterfactual_indices
        return None
