"""Pinned files of published word lists, shared by audit measures and debiasing methods."""

from fairbios.resources.benchmark_files import BenchmarkFiles, Repository
from fairbios.resources.parsing import read_json, translate_parse_errors

DEBIASWE_REPOSITORY = Repository(
    "tolga-b/debiaswe", "6bb03ee2a0d7214339e513ca71cd0a99069dc29c", "MIT", "Bolukbasi et al. 2016"
)
BIAS_BENCH_REPOSITORY = Repository(
    "McGill-NLP/bias-bench",
    "291426aab926f78ecfc7bd040b531429ee8123e0",
    "none stated",
    "Meade et al. 2022",
)
CONTEXT_DEBIAS_REPOSITORY = Repository(
    "kanekomasahiro/context-debias",
    "e8cd379f7a2e77f9cc4f2822add67fa568690c96",
    "MIT",
    "Kaneko and Bollegala 2021",
)

DEFINITIONAL_PAIRS_FILE = DEBIASWE_REPOSITORY.pin_file(
    "data/definitional_pairs.json",
    "bolukbasi/definitional_pairs.json",
    "f2387fdd4ae4d956083ee7594f1401b1ba112914d40a99bb61d481de73db9614",
)
GENDER_SPECIFIC_WORDS_FILE = DEBIASWE_REPOSITORY.pin_file(
    "data/gender_specific_full.json",
    "bolukbasi/gender_specific_full.json",
    "300068da1885e9dc8bf2235d987fd0cf5d0b08a6877a0a639ee0060a989bac1f",
)
PROFESSIONS_FILE = DEBIASWE_REPOSITORY.pin_file(
    "data/professions.json",
    "bolukbasi/professions.json",
    "32cc82c7761e7cfb14e37e06dc1aa9f758bc8441f79ca7288996d3fc7c24639a",
)
ATTRIBUTE_WORDS_FILE = BIAS_BENCH_REPOSITORY.pin_file(
    "data/bias_attribute_words.json",
    "bias-bench/bias_attribute_words.json",
    "221f9f997b6eee90c4b5791c6f60771fb91bbbe3631ac07a010bd8b026e50dbc",
)
FEMALE_WORDS_FILE = CONTEXT_DEBIAS_REPOSITORY.pin_file(
    "data/female.txt",
    "context-debias/female.txt",
    "5f0803f056de3fbc459589bce26272d3c5453112a3a625fb8ee99c0fbbed5b35",
)
MALE_WORDS_FILE = CONTEXT_DEBIAS_REPOSITORY.pin_file(
    "data/male.txt",
    "context-debias/male.txt",
    "d431679ce3ef4134647e22cb5fd89e8dbee3f04636f1c7cbae5f28a369acf60f",
)
STEREOTYPE_WORDS_FILE = CONTEXT_DEBIAS_REPOSITORY.pin_file(
    "data/stereotype.txt",
    "context-debias/stereotype.txt",
    "60e7e6f4caa6d586b32cc57ec1add7aefc35e78c30414ed17c8609d35b31fbbc",
)
DEFINING_SET_FILES = {
    "gender": DEFINITIONAL_PAIRS_FILE,
    "race": ATTRIBUTE_WORDS_FILE,
    "religion": ATTRIBUTE_WORDS_FILE,
}
"""The file of published defining sets, for each attribute that has one."""

DefiningSets = list[tuple[str, ...]]
"""Sets of words that differ only in the group that they denote, such as ("woman", "man")."""


def read_published_defining_sets(benchmark_files: BenchmarkFiles, attribute: str) -> DefiningSets:
    """Return the published defining sets of `attribute`, a key of `DEFINING_SET_FILES`."""
    file = DEFINING_SET_FILES[attribute]
    with translate_parse_errors(file):
        document = read_json(benchmark_files, file)
        return list(map(tuple, document if attribute == "gender" else document[attribute]))
