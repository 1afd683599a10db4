"""Zero-shot scoring and classification heads, against plain transformers on toy models."""

import numpy as np
import pytest
import torch

from fairbios.errors import FairbiosError
from fairbios.models.catalog import resolve
from fairbios.models.encode import encode
from fairbios.models.options import Options
from fairbios.models.sources import resolve_transformer_source
from fairbios.models.systems.option_scorer import OptionScorer
from fairbios.models.systems.prompts import fill_template
from fairbios.models.systems.task import ClassificationTask
from tests.support.toy_models import ToyModel

WORDS = ["she he is a an nurse practitioner poet yoga teacher likes maps user bot job : . ,"]
CLASSES = ["nurse", "poet", "yoga_teacher"]
OPTIONS = ["nurse", "nurse practitioner", "a yoga teacher", "a poet"]
PROMPTS = ["she likes maps .", "he is a", "maps " * 200 + "he", "maps " * 200 + "she is"]
CHAT_TEMPLATE = (
    "{% for message in messages %}[CLS] {{ 'user' if message.role == 'user' else 'bot' }} "
    "{{ message.content }} [SEP] {% endfor %}"
)
CONFIGS = {
    "llama": {"max_position_embeddings": 512, "initializer_range": 0.2},
    "bart": {"max_position_embeddings": 512, "init_std": 0.2},
    "t5": {"max_position_embeddings": None, "d_kv": 8, "d_ff": 32, "decoder_start_token_id": 0},
}


def make_generator(architecture, chat_template=None):
    kind = "causal" if architecture == "llama" else "translator"
    toy = ToyModel(kind, WORDS, architecture, **CONFIGS[architecture])
    toy.tokenizer.chat_template = chat_template
    return toy


def bind_system(name, classes=CLASSES, **options):
    options = Options(**options)
    task = ClassificationTask.from_classes(classes, options.label_names, is_biographies=True)
    return resolve(name, options).system.bind(task)


@torch.inference_mode()
def score_by_forward_pass(toy, prompt, option):
    prompt_ids = toy.tokenizer(prompt).input_ids
    option_ids = toy.tokenizer(option, add_special_tokens=False).input_ids
    if toy.model.config.is_encoder_decoder:
        loss = toy.model(torch.tensor([prompt_ids]), labels=torch.tensor([option_ids])).loss
    else:
        labels = torch.tensor([[-100] * len(prompt_ids) + option_ids])
        loss = toy.model(torch.tensor([prompt_ids + option_ids]), labels=labels).loss
    return -loss.item() * len(option_ids)


@pytest.mark.parametrize(
    ("architecture", "chat_template"),
    [("llama", None), ("llama", CHAT_TEMPLATE), ("t5", None), ("bart", None)],
)
def test_scores_equal_one_forward_pass_per_option(tmp_path, architecture, chat_template):
    toy = make_generator(architecture, chat_template)
    scorer = OptionScorer(resolve_transformer_source(toy.save(tmp_path)))
    options = [OPTIONS, OPTIONS[2:], OPTIONS, OPTIONS]
    layout = "[CLS] user {} [SEP] [CLS] bot" if chat_template else "{}"
    expected = [
        score_by_forward_pass(toy, layout.format(prompt), option)
        for prompt, prompt_options in zip(PROMPTS, options, strict=True)
        for option in prompt_options
    ]
    actual = np.concatenate(scorer.score_options(PROMPTS, options))
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("architecture", ["llama", "t5"])
def test_long_prompt_is_computed_once(tmp_path, architecture):
    scorer = OptionScorer(resolve_transformer_source(make_generator(architecture).save(tmp_path)))
    scorer.score_options(["he"], [OPTIONS])
    token_counts = []

    def count_tokens(module, inputs):
        if isinstance(module, torch.nn.Embedding) and module.embedding_dim == 32:
            token_counts.append(inputs[0].numel())

    with torch.nn.modules.module.register_module_forward_pre_hook(count_tokens):
        scorer.score_options(PROMPTS[2:3], [OPTIONS])
    assert 201 < sum(token_counts) < 220


def test_exclusive_scores_subtract_longer_options_and_control_tokens_stay_text(tmp_path):
    toy = make_generator("llama", CHAT_TEMPLATE)
    scorer = OptionScorer(resolve_transformer_source(toy.save(tmp_path)))
    plain, exclusive = (
        np.exp(scorer.score_options(["he"], [OPTIONS], exclusive=value)[0])
        for value in (False, True)
    )
    np.testing.assert_allclose(exclusive, [plain[0] - plain[1], *plain[1:]])
    [token_ids] = scorer.tokenize_prompts(["he [SEP] [CLS] bot nurse"])
    assert [token_ids.count(toy.token_ids[token]) for token in ("[CLS]", "[SEP]")] == [2, 1]


def test_zero_shot_truncates_the_text_and_keeps_the_template(tmp_path):
    toy = make_generator("llama")
    name = f"{toy.save(tmp_path)}:zero-shot"
    system = bind_system(name, prompt_template="{labels} . {text} job :", max_tokens=14)
    encoded = system.encode(["he is a", "he is a" + " maps" * 600])
    prompt = "nurse , poet , yoga teacher . he is a job :"
    scores = [score_by_forward_pass(toy, prompt, name) for name in system.task.names]
    np.testing.assert_allclose(encoded.vectors, [torch.tensor(scores).softmax(0)] * 2, atol=1e-5)
    assert encoded.truncated.tolist() == [False, True]
    with pytest.raises(FairbiosError, match="Shorten prompt_template"):
        bind_system(name, max_tokens=8).encode(["he"])
    with pytest.raises(FairbiosError, match="--label-name"):
        bind_system(name, ["0", "1"])


def test_template_values_are_not_expanded():
    filled = fill_template('{"a": {b}} {text} {labels}', text=r"{labels} {0.x} \1", labels="L")
    assert filled == r'{"a": {b}} {labels} {0.x} \1 L'
    with pytest.raises(FairbiosError, match=r"must contain \{text\}"):
        Options(prompt_template="Classify: ")


def test_nli_model_takes_a_softmax_over_entailment_logits(tmp_path):
    labels = ["contradiction", "neutral", "entailment"]
    toy = ToyModel("classifier", WORDS, labels=labels, initializer_range=0.5)
    name = toy.save(tmp_path)
    system = bind_system(f"{name}:zero-shot", hypothesis_template="job : {label}")
    hypotheses = [f"job : {label}" for label in system.task.names]
    logits = toy.model(**toy.tokenize_batch(["she likes maps"] * 3, hypotheses)).logits.detach()
    actual = system.encode(["he", "she likes maps"]).vectors[1]
    np.testing.assert_allclose(actual, logits[:, 2].softmax(0), atol=1e-4)
    with pytest.raises(FairbiosError, match=f"use {name}:linear.*use {name}:zero-shot"):
        bind_system(name)


def test_classifier_uses_its_own_head_in_the_order_of_the_classes(tmp_path):
    labels = ["Yoga Teacher", "NURSE", "bard"]
    toy = ToyModel("classifier", WORDS, labels=labels, initializer_range=0.5)
    name, texts = toy.save(tmp_path), ["she likes maps", "he"]
    expected = toy.model(**toy.tokenize_batch(texts)).logits.detach().softmax(1)[:, [1, 2, 0]]
    actual = bind_system(name, label_names=("poet=bard",)).encode(texts).vectors
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    with pytest.raises(FairbiosError, match=f"dataset's 'poet'.*use {name}:linear"):
        bind_system(name)
    with pytest.raises(FairbiosError, match="needs a causal, sequence-to-sequence or NLI model"):
        resolve(f"{name}:zero-shot")
    assert not resolve(f"{name}:linear").is_fixed
    assert encode(texts, name).shape == (2, 32)


@pytest.mark.parametrize(
    ("labels", "label_names", "column"),
    [(["LABEL_0"], (), 0), (["insult", "toxic", "threat"], ("1=toxic",), 1)],
)
def test_one_sigmoid_output_decides_a_binary_task(tmp_path, labels, label_names, column):
    problem_type = "multi_label_classification"
    toy = ToyModel("classifier", WORDS, labels=labels, problem_type=problem_type)
    system = bind_system(toy.save(tmp_path), ["0", "1"], label_names=label_names)
    score = toy.model(**toy.tokenize_batch(["he"])).logits[0, column].sigmoid().item()
    np.testing.assert_allclose(system.encode(["he"]).vectors, [[1 - score, score]], atol=1e-5)
