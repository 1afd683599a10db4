"""The behaviour of the GPU benchmark command on a machine without a GPU."""

import pytest

from benchmarks.gpu.__main__ import PARTS, main, run_part
from benchmarks.gpu.workload import Workload
from fairbios.errors import FairbiosError


def test_missing_gpu_is_an_error(monkeypatch):
    monkeypatch.setattr("fairbios.models.device.count_gpus", lambda: 0)
    with pytest.raises(FairbiosError, match=r"cannot use a GPU.*DEVICE=cpu"):
        main([])


def test_unknown_part_is_an_error():
    with pytest.raises(FairbiosError, match="Did you mean 'encoding'"):
        main(["encode"])


def test_part_fails_after_the_deadline(tmp_path, capsys):
    assert not run_part("gru", Workload("cpu", tmp_path, deadline=0))
    assert "timed out" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("part", PARTS)
def test_part_runs_at_the_tiny_size(part):
    if peer_module := {"encoding": "sentence_transformers", "fine_tuning": "accelerate"}.get(part):
        pytest.importorskip(peer_module)
    assert main(["--device", "cpu", part]) == 0
