"""Makes `fairbios.study` and `fairbios.build` run their jobs in the test's process."""

import pytest

from tests.support.contexts import run_commands_inline


@pytest.fixture(autouse=True, scope="module")
def run_inline():
    with pytest.MonkeyPatch.context() as monkeypatch:
        run_commands_inline(monkeypatch)
        yield
