import json
from pathlib import Path

import pytest
from click.testing import CliRunner

import fairbios
from fairbios import FairbiosError
from fairbios.cli.main import main
from fairbios.jobs import resumable
from fairbios.jobs.debias import DebiasJob
from fairbios.jobs.resumable import StoredCheckpoint
from fairbios.mitigations.arm import MITIGATIONS
from fairbios.mitigations.dialogue.registry import DEBIAS_METHODS, REPLY_METHODS
from fairbios.settings.debias import DebiasSettings
from tests.support.language_models import build_language_model

FAST_OPTIONS = {"steps": 3, "batch_size": 8, "learning_rate": 0.01, "precision": "float32"}
CHAT_OPTIONS = {"autoencoder_size": 20, "autoencoder_steps": 3, "adversarial_steps": 3}
CHAT_OPTIONS |= {"max_reply_tokens": 6}
# Per method: its version, and the validation perplexity of its output. Change them together.
GOLDEN = {"fine-tune": (2, 5.152), "bias-control": (3, 6.096), "debiased-chat": (3, 4.712)}


@pytest.fixture
def run_method(base_models, small_corpus):
    def run(method, directory, kind="causal", **options):
        defaults = FAST_OPTIONS | (CHAT_OPTIONS if method == "debiased-chat" else {})
        options = defaults | {"corpus": small_corpus, "device": "cpu"} | options
        return fairbios.debias(base_models.get(kind, kind), method, directory, **options)

    return run


def read_summary(directory):
    return json.loads((directory / "debiased.json").read_text())["summary"]


@pytest.mark.parametrize("method", REPLY_METHODS)
def test_sequence_to_sequence_output_matches_golden_values(run_method, method, tmp_path):
    summary = read_summary(
        run_method(method, tmp_path, "translator", augment=True, oversample=True)
    )
    assert summary["augmented"] > summary["oversampled"] > 0
    actual = DEBIAS_METHODS[method].version, summary["validation_perplexity"]
    assert actual == pytest.approx(GOLDEN[method], rel=2e-3)
    assert len(fairbios.load_model(tmp_path).generate_replies(["he left"], max_reply_tokens=3)) == 1
    assert method not in MITIGATIONS


def test_interrupted_run_resumes_each_stage_to_the_same_model(run_method, tmp_path, monkeypatch):
    expected = run_method("debiased-chat", tmp_path / "expected") / "debiased.json"
    names, original_write = [], StoredCheckpoint.write

    def write_then_interrupt(checkpoint, state):
        original_write(checkpoint, state)
        names.append(Path(checkpoint.name).stem)
        if names[-1] in ("autoencoder", "adversarial") and names.count(names[-1]) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(StoredCheckpoint, "write", write_then_interrupt)
    monkeypatch.setattr(resumable, "CHECKPOINT_SECONDS", 0)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            run_method("debiased-chat", tmp_path / "resumed")
    actual = run_method("debiased-chat", tmp_path / "resumed") / "debiased.json"
    assert actual.read_text() == expected.read_text()  # It has the checksums of the weights.
    stages = ["training", "autoencoder", "discriminator", "adversarial"]
    assert names == [stage for stage in stages for _ in range(3)]


def test_finished_stages_are_checkpointed_and_a_fine_tuned_base_is_not_retrained(
    run_method, train_model, tmp_path, monkeypatch
):
    base, names = train_model("fine-tune"), []
    monkeypatch.setattr(
        StoredCheckpoint, "write", lambda self, _: names.append(Path(self.name).stem)
    )
    summary = read_summary(run_method("debiased-chat", tmp_path, base, steps=None))
    assert names == ["autoencoder", "discriminator"] and "fine_tuning" not in summary


def test_fingerprint_depends_on_the_content_of_the_utterances(base_models, small_corpus, tmp_path):
    def get_fingerprint(name, text):
        (tmp_path / name).write_text(text)
        settings = DebiasSettings(
            debias_model=base_models["causal"],
            debias_method="debiased-chat",
            debias_utterances=str(tmp_path / name),
            corpus=small_corpus,
        )
        return DebiasJob.from_settings(settings).output.fingerprint

    assert get_fingerprint("a.csv", "1") == get_fingerprint("b.csv", "1")
    assert get_fingerprint("a.csv", "1") != get_fingerprint("a.csv", "2")


def test_invalid_inputs_are_rejected_and_leave_no_directory(
    run_method, train_model, root_directory, tmp_path
):
    (neutral := tmp_path / "neutral.csv").write_text("message,reply\nthey left,we waved\n")
    for method, options, message in [
        ("fine-tune", {"corpus": None}, "requires --corpus"),
        ("fine-tune", {"attribute": "race"}, "only the attribute gender"),
        ("fine-tune", {"kind": build_language_model(root_directory, "bert")}, "neither a causal"),
        ("fine-tune", {"kind": train_model("bias-control")}, "erase its bias control"),
        ("bias-control", {"gender_weight": 1}, "has no option gender_weight"),
        ("bias-control", {"corpus": neutral}, "only the bins f0m0"),
        ("debiased-chat", {"corpus": neutral}, "requires messages with only female words"),
        ("debiased-chat", {"utterances": neutral}, "0 female and 0 male unbiased"),
    ]:
        with pytest.raises(FairbiosError, match=message):
            run_method(method, tmp_path / "model", **options)
        assert not (tmp_path / "model").exists()


def test_command_flags_become_settings(monkeypatch):
    def raise_options(settings):
        raise FairbiosError(repr(settings.get_method_options()))

    monkeypatch.setattr(DebiasJob, "from_settings", raise_options)
    command = ["debias", "t5", "--method", "bias-control", "--out", "x", "--context-turns", "2"]
    output = CliRunner().invoke(main, [*command, "--augment"]).output
    assert "{'context_turns': 2, 'augment': True}" in output
