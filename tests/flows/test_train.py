"""A run on a GPU pool never falls back to the CPU."""

import pytest
import torch

from fairbios import FairbiosError, Settings
from fairbios.flows.pipeline import train


def test_an_unusable_gpu_fails_the_run_with_the_cause(tmp_path, monkeypatch):
    def raise_driver_error():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12040)")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "init", raise_driver_error)
    with pytest.raises(FairbiosError, match=r"too old \(found version 12040\).*580.*--device cpu"):
        train.fn(Settings(out=str(tmp_path)))
