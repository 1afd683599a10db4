"""The `--device` option of `make test-gpu`, and its workload.

With the option, only the tests that use a `device` fixture run, and only on that device. Without
it, those in this directory are skipped.
"""

import pytest

from benchmarks.gpu.workload import DEVICES, Workload, check_device
from fairbios.errors import FairbiosError


def pytest_addoption(parser):
    parser.addoption(
        "--device", choices=DEVICES, help="Run the device tests: cuda at real sizes, cpu at tiny."
    )


def pytest_collection_modifyitems(config, items):
    if not (device := config.getoption("--device")):
        return
    try:
        check_device(device)
    except FairbiosError as error:
        raise pytest.UsageError(str(error)) from error

    def is_selected(item):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        return "device" in item.fixturenames and parameters.get("device", device) == device

    config.hook.pytest_deselected(items=[item for item in items if not is_selected(item)])
    items[:] = filter(is_selected, items)


@pytest.fixture(scope="session")
def device(pytestconfig):
    return pytestconfig.getoption("--device") or pytest.skip("run by make test-gpu")


@pytest.fixture(scope="session")
def workload(device, tmp_path_factory):
    return Workload(device, tmp_path_factory.mktemp("workload"))
