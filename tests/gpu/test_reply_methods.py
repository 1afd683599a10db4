"""The reply methods on the device, where a kernel without a deterministic version would raise."""

import pytest

import fairbios

for module_name in ("pydantic", "polars", "sklearn"):
    pytest.importorskip(module_name)

from tests.support import planted_dialogues  # noqa: E402

CHAT_OPTIONS = {"autoencoder_size": 40, "autoencoder_steps": 4, "adversarial_steps": 4}


@pytest.mark.parametrize("kind", ["causal", "translator"])
@pytest.mark.parametrize("method", ["bias-control", "debiased-chat"])
def test_training_is_reproducible(device, tmp_path, method, kind):
    base = planted_dialogues.save_untrained_model(tmp_path / "base", kind)
    planted_dialogues.generate_dialogues(200).write_csv(corpus := tmp_path / "dialogues.csv")
    options = {"corpus": corpus, "device": device, "steps": 4, "max_reply_tokens": 8}
    if method == "debiased-chat":
        planted_dialogues.generate_utterances().write_csv(utterances := tmp_path / "texts.csv")
        options |= CHAT_OPTIONS | {"utterances": utterances}
    first, second = (
        (
            fairbios.debias(base, method, tmp_path / name, **options) / "model.safetensors"
        ).read_bytes()
        for name in ("first", "second")
    )
    assert first == second != (tmp_path / "base" / "model.safetensors").read_bytes()
