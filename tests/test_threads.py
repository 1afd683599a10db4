import os
import subprocess
import sys

import pytest

from fairbios import threads

VARIABLES = ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME")
# Prints the CPU seconds that torch's threads use while the main thread sleeps between operations.
IDLE_SCRIPT = """
import time
import {}, {}
from fairbios.models.device import select_device
torch.set_num_threads(2)
values = torch.ones(100_000, device=select_device("cpu"))
start_time = time.process_time()
for _ in range(100):
    values.add_(1)
    time.sleep(0.01)
print(time.process_time() - start_time)
"""


@pytest.mark.parametrize("user_variable", [None, *VARIABLES])
def test_spinning_is_limited_unless_the_user_has_configured_it(monkeypatch, user_variable):
    environment = {user_variable: "user"} if user_variable else {}
    monkeypatch.setattr(os, "environ", environment)
    monkeypatch.setattr(threads, "_was_torch_loaded_first", False)
    threads.set_spin_wait_defaults()
    if user_variable:
        assert environment.pop(user_variable) == "user"
    assert ("GOMP_SPINCOUNT" in environment) == (user_variable is None)


@pytest.mark.slow
@pytest.mark.parametrize("modules", [("fairbios", "torch"), ("torch", "fairbios")])
def test_idle_threads_do_not_spin_in_either_import_order(modules):
    environment = {name: value for name, value in os.environ.items() if name not in VARIABLES}
    command = [sys.executable, "-c", IDLE_SCRIPT.format(*modules)]
    assert float(subprocess.check_output(command, env=environment)) < 0.1
