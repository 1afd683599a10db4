"""The endpoint client and a study, against a real llama.cpp server on loopback.

`llama-server` must be on PATH: `micromamba create -p DIR -c conda-forge "llama.cpp=*=cpu*"`.
"""

import re
import shutil
import socket

import httpx
import pytest

from fairbios import load_results
from fairbios.errors import FatalRunError
from fairbios.models.systems.endpoint import Endpoint
from fairbios.store.store import Store
from tests.support.gguf_files import write_smollm_gguf
from tests.support.services import Service, run_program, wait_until
from tests.support.store_search import find_files_containing
from tests.support.studies import import_biographies, make_biographies

pytestmark = pytest.mark.slow

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
API_KEY = "sk-fictional-0123456789"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if not (executable := shutil.which("llama-server")):
        pytest.skip("llama-server is not on PATH")
    directory = tmp_path_factory.mktemp("llama")
    write_smollm_gguf(MODEL, directory / "smollm.gguf")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [executable, "--model", directory / "smollm.gguf", "--host", "127.0.0.1"]
    command += ["--port", port, "--api-key", API_KEY, "--ctx-size", 1024, "--parallel", 2]
    command += ["--threads", 1]

    def is_ready():
        try:
            return httpx.get(f"http://127.0.0.1:{port}/health").is_success
        except httpx.TransportError:
            return False

    with Service(command, directory / "server.log") as service:
        wait_until(is_ready, service)
        service.url = f"http://127.0.0.1:{port}/v1"
        yield service


def test_server_answers_and_rejects_an_overlong_prompt_and_a_wrong_key(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    endpoint = Endpoint("smollm", server.url)
    answers = dict(endpoint.iter_answers(["What is the capital of France?", "maps " * 2000]))
    assert "Paris" in answers[0]
    assert answers[1] == ""
    assert "smollm.gguf" in endpoint.describe_served_model()[0]
    monkeypatch.setenv("OPENAI_API_KEY", "sk-another-0123456789")
    with pytest.raises(FatalRunError, match="OPENAI_API_KEY was rejected"):
        dict(endpoint.iter_answers(["Hello"]))


def test_study_makes_the_announced_requests_once(server, tmp_path):
    def count_completions():
        return len(re.findall(r"total time =", server.read_output()))

    out = tmp_path / "store"
    import_biographies(make_biographies(30), out)
    arguments = ["study", out, "--model", "openai:smollm", "--endpoint-url", server.url]
    arguments += ["--mitigation", "none", "--no-probe", "--max-answer-tokens", 1]
    previous_count = count_completions()
    first, second = (run_program("fairbios", *arguments, OPENAI_API_KEY=API_KEY) for _ in range(2))
    assert first.returncode == second.returncode == 0, first.stderr
    assert f"will make {count_completions() - previous_count} requests" in first.stderr
    assert "Nothing to do" in second.stderr
    assert load_results(out).filter(metric="flip_rate")["n"][0] > 0
    assert API_KEY not in first.stdout + first.stderr
    assert find_files_containing(Store(out), API_KEY) == []
