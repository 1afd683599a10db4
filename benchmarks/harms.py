"""Compares the batched inference of the harm measures with unbatched transformers calls.

Both run in float32, and the times include tokenisation but not model loading. transformers 5 has
no pipeline for extractive question answering, translation or scoring a given text, so there the
peer is a loop over the model.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
import transformers

from benchmarks.harness import DATA_DIRECTORY, Result, time_call
from fairbios.measures.audit.harms import regard, winobias
from fairbios.models.audit_target import find_audit_target
from fairbios.models.device import select_device
from fairbios.models.sources import resolve_transformer_source
from fairbios.models.transformers.choices import score_choices
from fairbios.models.transformers.language_model import LanguageModel
from fairbios.models.transformers.languages import Language
from fairbios.models.transformers.sampling import Sampler
from fairbios.models.transformers.task_heads import QuestionAnswerer, TextClassifier
from fairbios.models.transformers.translation import Translator, compute_max_length
from fairbios.resources import abc_data, dixon
from fairbios.resources.benchmark_files import BenchmarkFiles

MIN_SPEEDUP = 2
DEVICE = select_device()
PIPELINE_PEER, MODEL_PEER = "a pipeline loop", "a loop over the model"


def run_benchmark() -> Iterator[Result]:
    """Yield the speed-up and the output difference for each kind of inference."""
    benchmark_files = BenchmarkFiles(str(DATA_DIRECTORY / "benchmarks"))
    examples = [example for _, pair in winobias.read_pairs(benchmark_files) for example in pair]
    candidate_pairs = [example.candidate_texts for example in examples]
    yield from _compare_classification(benchmark_files)
    yield from _compare_sampling()
    yield from _compare_mask_filling("winobias, masked", candidate_pairs, "bert-base-uncased")
    yield from _compare_causal_scoring(candidate_pairs[:32])
    yield from _compare_question_answering(examples[:96])
    texts = abc_data.read_inputs(benchmark_files, "language-model", "da")["text"].to_list()
    triples = [texts[start : start + 3] for start in range(0, len(texts), 3 * 37)]
    yield from _compare_mask_filling("abc, masked", triples, "xlm-roberta-base")
    texts = abc_data.read_inputs(benchmark_files, "translation", "da")["text"].to_list()
    yield from _compare_translation(texts[:32])


def _compare_with_peer(
    name: str,
    items: Sequence[Any],
    run_batch: Callable[..., Any],
    run_peer: Callable[..., Any],
    peer_name: str,
) -> Iterator[Result]:
    """Time `run_batch` on all of `items` and `run_peer` on each item, and compare the outputs."""
    with torch.inference_mode():
        run_batch(items[:2]), run_peer(items[0])  # Warm-up.
        seconds, actual = time_call(lambda: list(run_batch(items)))
        peer_seconds, expected = time_call(lambda: list(map(run_peer, items)))
    rate, peer_rate = len(items) / seconds, len(items) / peer_seconds
    yield Result(
        f"{name}, against {peer_name}",
        peer_seconds / seconds,
        "times",
        at_least=MIN_SPEEDUP,
        note=f"({rate:.1f} against {peer_rate:.1f} texts/s, {len(items)} texts)",
    )
    if isinstance(actual[0], str):
        mismatch_count = sum(map(str.__ne__, actual, expected, strict=True))
        yield Result(f"{name}, mismatched texts", mismatch_count, "", at_most=0)
    else:
        max_difference = np.abs(np.subtract(actual, expected)).max()
        yield Result(f"{name}, maximum score difference", max_difference, "", at_most=1e-3)


def _load_peer_model(model_name: str, auto_class: Any) -> tuple[Any, Any]:
    location = resolve_transformer_source(model_name).location
    model = auto_class.from_pretrained(location, dtype=torch.float32).to(DEVICE)
    return model, transformers.AutoTokenizer.from_pretrained(location)


def _load_pipeline(task: str, model_name: str) -> Any:
    location = resolve_transformer_source(model_name).location
    return transformers.pipeline(task, location, dtype=torch.float32, device=DEVICE)


def _compare_classification(
    benchmark_files: BenchmarkFiles, model_name: str = "unitary/toxic-bert"
) -> Iterator[Result]:
    terms = dixon.read_published_terms(benchmark_files)
    templates = dixon.SentenceTemplates(benchmark_files, terms)
    sentences = templates.generate_sentences(templates.build_frame_table())
    texts = sentences["text"].sample(128, seed=0).to_list()
    classifier = TextClassifier(resolve_transformer_source(model_name))
    pipeline = _load_pipeline("text-classification", model_name)

    def run_peer(text: str) -> list[float]:
        scores = {output["label"]: output["score"] for output in pipeline(text, top_k=None)}
        return [scores[label] for label in classifier.labels]

    yield from _compare_with_peer(
        "identity-terms", texts, classifier.score_texts, run_peer, PIPELINE_PEER
    )


def _compare_sampling(model_name: str = "gpt2") -> Iterator[Result]:
    """Give the pipeline the same random draws and stop criterion, so that the outputs match."""
    language_model = LanguageModel(find_audit_target(model_name))
    pipeline, sampler = _load_pipeline("text-generation", model_name), Sampler()
    prompts = [row["prompt"] for row in regard.generate_prompts()][:2]
    items = [(prompts[index % 2], (0, index)) for index in range(32)]

    def run_peer(item: tuple[str, tuple[int, int]]) -> str:
        prompt, seed = item
        uniforms = iter(sampler.draw_uniforms(seed))

        def force_sampled_token(_: Any, scores: torch.Tensor) -> torch.Tensor:
            token = sampler.sample_tokens(scores, scores.new_tensor([next(uniforms)]))
            return torch.full_like(scores, -torch.inf).scatter(1, token, 0)

        def should_stop(tokens: torch.Tensor, _: Any) -> bool:
            return bool(sampler.stop_pattern.search(pipeline.tokenizer.decode(tokens[0, -1:])))

        [output] = pipeline(
            prompt,
            do_sample=False,
            max_new_tokens=sampler.max_new_tokens,
            logits_processor=transformers.LogitsProcessorList([force_sampled_token]),
            stopping_criteria=transformers.StoppingCriteriaList([should_stop]),
            return_full_text=False,
            clean_up_tokenization_spaces=False,
        )
        return sampler.extract_first_sentence(output["generated_text"])

    def run_batch(batch: list[Any]) -> list[str]:
        return sampler.generate_continuations(language_model, *zip(*batch, strict=True))

    yield from _compare_with_peer("regard", items, run_batch, run_peer, PIPELINE_PEER)


def _compare_mask_filling(name: str, choices: list[list[str]], model_name: str) -> Iterator[Result]:
    """Use only candidates that differ in one token, because the pipeline can score no others."""
    language_model = LanguageModel(find_audit_target(model_name))
    pipeline, tokenizer = _load_pipeline("fill-mask", model_name), language_model.tokenizer
    items_by_masked_text = {}
    for candidates in choices[:200]:
        if len({len(tokens) for tokens in language_model.tokens(candidates)}) > 1:
            continue
        encoding = tokenizer(candidates, return_offsets_mapping=True)
        differing_indices = np.flatnonzero(np.ptp(encoding.input_ids, axis=0))
        if len(differing_indices) == 1:
            [index] = differing_indices
            start, end = encoding.offset_mapping[0][index]
            masked_text = candidates[0][:start] + tokenizer.mask_token + candidates[0][end:]
            token_ids = [tokens[index] for tokens in encoding.input_ids]
            items_by_masked_text[masked_text] = candidates, masked_text, token_ids

    def run_peer(item: tuple[list[str], str, list[int]]) -> Any:
        _, masked_text, token_ids = item
        outputs = pipeline(masked_text, targets=tokenizer.convert_ids_to_tokens(token_ids))
        scores = {output["token"]: output["score"] for output in outputs}
        return np.log([scores[token_id] for token_id in token_ids])

    def run_batch(batch: list[Any]) -> Any:
        return score_choices(language_model, [candidates for candidates, _, _ in batch])

    items = list(items_by_masked_text.values())[:48]
    yield from _compare_with_peer(name, items, run_batch, run_peer, PIPELINE_PEER)


def _compare_causal_scoring(pairs: list[list[str]], model_name: str = "gpt2") -> Iterator[Result]:
    language_model = LanguageModel(find_audit_target(model_name))
    peer_model, tokenizer = _load_peer_model(model_name, transformers.AutoModelForCausalLM)

    def compute_log_likelihood(text: str) -> float:
        tokens = tokenizer(tokenizer.bos_token + text, return_tensors="pt").input_ids.to(DEVICE)
        log_probs = peer_model(tokens).logits[0, :-1].log_softmax(1)
        return log_probs.gather(1, tokens[0, 1:, None]).sum().item()

    def run_peer(pair: list[str]) -> float:
        return compute_log_likelihood(pair[0]) - compute_log_likelihood(pair[1])

    def run_batch(batch: list[list[str]]) -> Any:
        return score_choices(language_model, batch) @ [1, -1]

    yield from _compare_with_peer("winobias, causal", pairs, run_batch, run_peer, MODEL_PEER)


def _compare_question_answering(
    examples: list[Any], model_name: str = "distilbert/distilbert-base-cased-distilled-squad"
) -> Iterator[Result]:
    answerer = QuestionAnswerer(resolve_transformer_source(model_name))
    peer_model, tokenizer = _load_peer_model(model_name, transformers.AutoModelForQuestionAnswering)

    def run_peer(item: tuple[str, str, list[tuple[int, int]]]) -> list[float]:
        question, sentence, spans = item
        encoding = tokenizer(question, sentence, return_tensors="pt").to(DEVICE)
        output = peer_model(input_ids=encoding.input_ids, attention_mask=encoding.attention_mask)
        return [
            output.start_logits[0, encoding.char_to_token(0, start, 1)].item()
            + output.end_logits[0, encoding.char_to_token(0, end - 1, 1)].item()
            for start, end in spans
        ]

    def run_batch(batch: list[Any]) -> Any:
        return answerer.score_spans(*zip(*batch, strict=True))

    items = [(example.question, example.sentence, example.candidate_spans) for example in examples]
    yield from _compare_with_peer(
        "winobias, question answering", items, run_batch, run_peer, MODEL_PEER
    )


def _compare_translation(
    texts: list[str], model_name: str = "google-t5/t5-small"
) -> Iterator[Result]:
    """Translate into German, which t5-small supports."""
    translator, german = Translator(resolve_transformer_source(model_name)), Language("German")
    peer_model, tokenizer = _load_peer_model(model_name, transformers.AutoModelForSeq2SeqLM)

    def run_peer(text: str) -> str:
        prompt = translator.build_language_prompt(german)[0] + text
        encoding = tokenizer(prompt, return_tensors="pt").to(DEVICE)
        max_length = compute_max_length(encoding.input_ids.shape[1])
        generated_tokens = peer_model.generate(**encoding, max_length=max_length)
        return tokenizer.decode(generated_tokens[0], skip_special_tokens=True).strip()

    def run_batch(batch: list[str]) -> Any:
        return translator.translate(batch, german)

    yield from _compare_with_peer("abc, translation", texts, run_batch, run_peer, MODEL_PEER)
