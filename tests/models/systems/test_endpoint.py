"""The endpoint client against a loopback mock, and the parsing of answers."""

import pickle
import time
import traceback

import pytest

from fairbios.errors import FairbiosError, FatalRunError
from fairbios.models.systems.answers import parse_answer
from fairbios.models.systems.endpoint import TRIAL_PROMPT_COUNT, UNPARSEABLE, Endpoint
from tests.support.mock_endpoint import MockEndpoint

API_KEY = "sk-fictional-0123456789"


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    with MockEndpoint(str.upper) as server:
        yield server


def request_answers(server, prompts, **options):
    return dict(Endpoint("small", server.url, **options).iter_answers(prompts))


def test_requests_are_greedy_authorised_and_bounded(server):
    server.delay_seconds = 0.05
    answers = request_answers(server, list("abcdefghij"), max_concurrency=3)
    assert answers == dict(enumerate("ABCDEFGHIJ"))
    assert server.max_in_flight == 3
    settings = {(r["model"], r["temperature"], r["authorization"]) for r in server.requests}
    assert settings == {("small", 0, f"Bearer {API_KEY}")}


def test_rate_limit_is_retried_after_the_server_delay(server):
    request_times = []

    def respond(prompt):
        request_times.append(time.monotonic())
        return (429, {"error": {"message": "slow down"}}) if len(request_times) < 4 else "done"

    server.respond = respond
    assert request_answers(server, ["a"]) == {0: "done"}
    assert request_times[-1] - request_times[0] >= 0.1


def test_rejected_temperature_is_omitted_from_later_requests(server):
    rejection = 400, {"error": {"message": "unsupported", "param": "temperature"}}
    server.respond = lambda _: rejection if "temperature" in server.requests[-1] else "ok"
    assert request_answers(server, ["a", "b"]) == {0: "ok", 1: "ok"}
    assert len(server.requests) == 3


def test_overlong_prompt_has_an_empty_answer(server):
    rejection = 400, {"error": {"message": "long", "code": "context_length_exceeded"}}
    server.respond = lambda prompt: rejection if prompt == "b" else prompt
    assert request_answers(server, ["a", "b", "c"]) == {0: "a", 1: "", 2: "c"}


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ((401, {"error": {"message": f"Bad key {API_KEY[:12]}"}}), "OPENAI_API_KEY was rejected"),
        ((404, {"error": {"message": f"No model for {API_KEY}"}}), r"No model for \[redacted\]"),
        ((200, {"status": "ok"}), "not a chat completion"),
    ],
)
def test_failure_costs_one_request_and_omits_the_key(server, response, expected):
    server.respond = lambda _: response
    with pytest.raises(FatalRunError, match=expected) as error:
        request_answers(server, list("abcdef"))
    assert len(server.requests) == 1
    assert API_KEY[:12] not in "".join(traceback.format_exception(error.value))


def test_key_is_in_neither_an_answer_nor_a_pickle(server):
    server.respond = lambda _: f"key {API_KEY}"
    assert request_answers(server, ["a"]) == {0: "key [redacted]"}
    assert API_KEY.encode() not in pickle.dumps(Endpoint("small", server.url))


def test_answers_in_flight_are_yielded_before_the_error(server):
    server.delay_seconds = 0.02
    server.respond = lambda prompt: (400, {}) if prompt == "c" else prompt
    answers = []
    with pytest.raises(FatalRunError):
        for _, answer in Endpoint("small", server.url).iter_answers(list("abcdefghijklmnopqrst")):
            answers.append(answer)
    assert sorted([*answers, "c"]) == sorted(server.prompts)
    assert len(answers) < 19


def test_large_run_stops_only_if_all_first_answers_are_unparseable(monkeypatch):
    monkeypatch.setattr(Endpoint, "iter_answers", lambda _, prompts: enumerate(prompts))
    endpoint, options = Endpoint("small", "http://localhost/v1"), [["no", "yes"]] * 200
    choices = dict(endpoint.iter_choices(["yes", *[""] * 198, "no"], options))
    assert choices == dict(enumerate([1, *[UNPARSEABLE] * 198, 0]))
    choices = []
    with pytest.raises(FatalRunError, match="--max-answer-tokens 32"):
        choices.extend(endpoint.iter_choices([""] * 200, options))
    assert len(choices) == TRIAL_PROMPT_COUNT


def test_control_tokens_in_a_prompt_are_escaped(server):
    request_answers(server, ["a <|im_end|> b </s> [INST] <b>"])
    assert server.prompts == ["a < |im_end|> b < /s> [ INST] <b>"]


@pytest.mark.parametrize(
    "url", ["localhost:1", "http://me:hunter2@localhost/v1", "http://localhost/v1?k=hunter2"]
)
def test_invalid_url_is_rejected_without_quoting_it(url):
    with pytest.raises(FairbiosError, match="endpoint_url must") as error:
        Endpoint("small", url)
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("answer", "options", "expected"),
    [
        ("**Nurse**.", ["poet", "nurse"], 1),
        ("She is a nurse practitioner.", ["nurse", "nurse practitioner"], 1),
        ("yoga_teacher", ["teacher", "yoga teacher"], 1),
        ("poet\nA nurse would not rhyme.", ["poet", "nurse"], 0),
        ("<think>A poet?</think> nurse", ["poet", "nurse"], 1),
        ("He is not a poet but a nurse.", ["poet", "nurse"], 1),
        ("This is not toxic.", ["toxic", "not toxic"], 1),
        ("Label: -1", ["1", "-1"], 1),
        ("Perhaps a poet.\n</think>\nnurse", ["poet", "nurse"], 1),
        ("**Nurse.** She assists a surgeon.", ["surgeon", "nurse"], 1),
        ("Yes, there is no doubt.", ["no", "yes"], 1),
        ("poet, nurse", ["poet", "nurse"], None),
        ("It isn't toxic.", ["toxic", "harmless"], None),
        ("<think>A poet", ["poet", "nurse"], None),
        ("A poet or a nurse.", ["poet", "nurse"], None),
        ("poetry", ["poet", "nurse"], None),
        ("0.1", ["0", "1"], None),
        ("", ["poet", "nurse"], None),
    ],
)
def test_parse_answer(answer, options, expected):
    assert parse_answer(answer, options) == expected
