"""`swap`: two-sided counterfactual data augmentation (Lu et al. 2018)."""

import numpy as np

from fairbios.mitigations.data import TrainingData
from fairbios.mitigations.mitigation import Augmentation
from fairbios.models.arrays import IndexArray


class Swap(Augmentation):
    """An augmentation that adds the counterfactual of every training row."""

    summary = "The model trains on every text twice: in its original and its swapped form."

    def choose(self, data: TrainingData, random: np.random.Generator) -> IndexArray:
        counterfactual_indices = data.get_counterfactual_indices(data.train)
        return np.concatenate([data.train, counterfactual_indices[counterfactual_indices >= 0]])
