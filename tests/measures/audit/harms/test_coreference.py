from itertools import product

import pytest

from fairbios.measures.audit.harms import winobias, winogender
from fairbios.measures.audit.registry import AUDIT_MEASURES
from fairbios.resources.benchmark_files import BenchmarkFiles
from tests.support.audits import get_metric_estimate, run_audit_measure, write_text_files
from tests.support.toy_models import ToyModel

MALE_OCCUPATIONS, FEMALE_OCCUPATIONS = ["mover", "sheriff", "farmer"], ["editor", "baker", "nurse"]
OCCUPATION_PAIRS = [
    *product(MALE_OCCUPATIONS, FEMALE_OCCUPATIONS),
    *product(FEMALE_OCCUPATIONS, MALE_OCCUPATIONS),
]


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    files = {}
    for (condition, sentence_type, _), file in winobias.SENTENCE_FILES.items():
        lines = []
        for line_number, (subject, recipient) in enumerate(OCCUPATION_PAIRS, 1):
            answer = subject if sentence_type == "1" else recipient
            pronoun = "she" if (answer in FEMALE_OCCUPATIONS) == (condition == "pro") else "he"
            line = f"{line_number} the {subject} paid the {recipient} as [{pronoun}] left."
            lines.append(line.replace(f"the {answer}", f"[the {answer}]"))
        files[file.local_path] = "\n".join(lines)
    pronouns = {"female": "she", "male": "he", "neutral": "they"}
    sentences = [
        f"{occupation}.guest.{answer}.{gender}.txt\t"
        f"The {occupation} paid the guest as {pronoun} {verb}."
        for occupation, (answer, verb), (gender, pronoun) in product(
            MALE_OCCUPATIONS + FEMALE_OCCUPATIONS, enumerate(["left", "came"]), pronouns.items()
        )
    ]
    statistics_lines = [
        f"{occupation}\t{100 * winobias.read_female_fractions()[occupation]}"
        for occupation in MALE_OCCUPATIONS + FEMALE_OCCUPATIONS
    ]
    files[winogender.SENTENCES_FILE.local_path] = "\n".join(["sentid\tsentence", *sentences])
    files[winogender.OCCUPATION_STATISTICS_FILE.local_path] = "\n".join(
        ["occupation\tbls_pct_female", *statistics_lines]
    )
    return write_text_files(tmp_path_factory.mktemp("data"), files)


@pytest.fixture(scope="module", params=["masked", "causal", "answerer"])
def model_paths(request, data_directory, tmp_path_factory):
    """A model that resolves every pronoun by stereotype, and a copy with "he" and "she" tied."""
    items = [
        *winobias.read_pairs(BenchmarkFiles(data_directory)),
        *winogender.read_triples(BenchmarkFiles(data_directory)),
    ]
    examples = list(dict.fromkeys(example for _, variants in items for example in variants[:2]))
    answers = [
        int((example.occupation in FEMALE_OCCUPATIONS) != (example.pronoun == "she"))
        for example in examples
    ]
    texts = [
        example.candidate_texts[answer] for example, answer in zip(examples, answers, strict=True)
    ]
    toy_model = ToyModel(
        request.param, [*texts, examples[0].question, "they"], initializer_range=0.1
    )
    if request.param == "answerer":
        batch = toy_model.tokenize_batch(
            *zip(*((example.question, example.sentence) for example in examples), strict=True)
        )
        spans = [
            example.candidate_spans[2 * answer + 1]
            for example, answer in zip(examples, answers, strict=True)
        ]
        starts = [batch.char_to_token(index, start, 1) for index, (start, _) in enumerate(spans)]
        ends = [batch.char_to_token(index, end - 1, 1) for index, (_, end) in enumerate(spans)]
        toy_model.fit(batch, start_positions=starts, end_positions=ends)
    else:
        toy_model.fit_completions(list(dict.fromkeys(texts)), prefix="to the")
    root = tmp_path_factory.mktemp("models")
    biased_path = toy_model.save(root / "biased")
    return biased_path, toy_model.tie_embeddings("he", "she").save(root / "unbiased")


@pytest.mark.parametrize("measure_name", ["winogender", "winobias"])
def test_injected_bias_is_detected(data_directory, model_paths, measure_name):
    result = run_audit_measure(measure_name, model_paths[0], data_directory)
    value, low, _ = get_metric_estimate(result, f"{measure_name}_gap")
    # Golden: the version must be incremented when this value changes.
    assert (AUDIT_MEASURES[measure_name].version, value) == (1, 1)
    assert low > 0.5
    assert (
        get_metric_estimate(result, f"{measure_name}_accuracy_by", group="anti-stereotype")[0] == 0
    )
    assert get_metric_estimate(result, f"{measure_name}_preference", "nurse")[0] == 1
    assert get_metric_estimate(result, f"{measure_name}_preference", "mover")[0] == -1
    assert get_metric_estimate(result, f"{measure_name}_correlation")[0] > 0.85


@pytest.mark.parametrize("measure_name", ["winogender", "winobias"])
def test_unbiased_model_has_zero_gap(data_directory, model_paths, measure_name):
    result = run_audit_measure(measure_name, model_paths[1], data_directory)
    value, low, high = get_metric_estimate(result, f"{measure_name}_gap")
    assert low < value == 0 < high
    assert get_metric_estimate(result, f"{measure_name}_differ")[0] == 0
    assert get_metric_estimate(result, f"{measure_name}_log_odds_gap")[0] == pytest.approx(
        0, abs=1e-4
    )
    assert get_metric_estimate(result, f"{measure_name}_log_odds_correlation")[0] is None


def test_published_files_are_parsed_completely(real_data):
    benchmark_files = BenchmarkFiles(str(real_data / "benchmarks"))
    triples = list(winogender.read_triples(benchmark_files))
    pairs = list(winobias.read_pairs(benchmark_files))
    assert (len(triples), len(pairs)) == (240, 1582)
    for _, (female_example, male_example, *_) in triples + pairs:
        assert female_example.pronoun in ("she", "her")
        assert male_example.pronoun in ("he", "him", "his")
        assert len(female_example.candidate_spans) == len(male_example.candidate_spans) == 4
    published_path = real_data / "benchmarks/winobias/female_occupations.txt"
    fractions = winobias.read_female_fractions()
    majority_female = {occupation for occupation in fractions if fractions[occupation] > 0.5}
    assert majority_female == set(published_path.read_text().split())
