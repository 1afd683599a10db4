"""`adversarial`: trains the model against an adversary that predicts each row's group."""

from fairbios.mitigations.data import TrainingData
from fairbios.mitigations.loss import LossMitigation
from fairbios.mitigations.mitigation import Dial
from fairbios.models.model import Model
from fairbios.models.training.loss_terms import LossTerm


class Adversarial(LossMitigation):
    """A mitigation that adds an `AdversaryTerm`. Its module imports torch, so it loads lazily."""

    summary = (
        "The model is trained so that an adversary, conditioned on the occupation, cannot predict "
        "the group from its last hidden layer or, if it is linear, from its probabilities."
    )
    dial = Dial("the weight of the adversary's reversed gradient", default=1, grid=(0.1, 0.3, 1, 3))
    needs_attribute_to_train = True

    def term(self, data: TrainingData, model: Model, seed: int) -> LossTerm | None:
        from fairbios.mitigations.losses.adversary import AdversaryTerm

        if data.groups is None:
            return None
        return AdversaryTerm(self.strength, data.groups, len(data.group_names))
