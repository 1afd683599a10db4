"""`substitute`: counterfactual data substitution (Hall Maudslay et al. 2019)."""

import numpy as np

from fairbios.mitigations.data import TrainingData
from fairbios.mitigations.mitigation import Augmentation
from fairbios.models.arrays import IndexArray


class Substitute(Augmentation):
    """An augmentation that replaces a random half of the training rows with counterfactuals."""

    summary = "Each training text is replaced by its swapped form with probability 0.5."

    def choose(self, data: TrainingData, random: np.random.Generator) -> IndexArray:
        counterfactual_indices = data.get_counterfactual_indices(data.train)
        is_replaced = (counterfactual_indices >= 0) & (random.random(len(data.train)) < 0.5)
        return np.where(is_replaced, counterfactual_indices, data.train)
