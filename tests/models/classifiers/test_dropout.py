import pytest
import torch

from fairbios.models.training.loop import use_seed
from fairbios.models.training.networks import PackedDropout


@pytest.mark.parametrize("rate", [0.1, 0.3])
def test_dropout_has_its_rate_in_every_column_and_preserves_the_mean(rate):
    dropout, values = PackedDropout(rate), torch.ones(20_001, 5)
    with use_seed(values.device, 0):
        dropped = dropout(values)
    assert (dropped == 0).float().mean(0).tolist() == pytest.approx([rate] * 5, abs=0.015)
    assert float(dropped.mean()) == pytest.approx(1, abs=0.01)
    assert dropout.eval()(values).equal(values)
