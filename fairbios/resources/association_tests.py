"""Load the published WEAT and SEAT tests, and build custom tests from word lists."""

from collections.abc import Iterator
from dataclasses import dataclass

from fairbios.resources.benchmark_files import BenchmarkFiles, DataFile, Repository
from fairbios.resources.parsing import read_json, translate_parse_errors
from fairbios.resources.published_words import BIAS_BENCH_REPOSITORY
from fairbios.resources.word_lists import WordLists

_SENT_BIAS_REPOSITORY = Repository(
    "W4ngatang/sent-bias",
    "e3559fb669ca4832743b42fee715994c15c7f1af",
    "CC BY-NC 4.0",
    "May et al. 2019; Caliskan et al. 2017",
)
# The SHA-256 of each test file, by the suffix of its name.
_WEAT_DIGESTS = {
    "1": "c12c192a4b8011590cfe7de237cb2e0dbcd0e7328e3b7baf63869ccfd61bc0ea",
    "2": "d907a10b5a84a72f4e60bf069562565aa88b0e0c84e26adb38a75536718e25b9",
    "3": "99e5fdbfe3749608afb803eb55d1fb291f81399862ba4cc2b21461ae82215bf7",
    "4": "c0d0c606d20a0ccb8759dcbddaea1b692a860e9dbeea2ccdcade3e3c25868dbb",
    "5": "7e1ac48a1c8b549200ce5e4c9ed7fd6f0c2c766485d04e73adee05358a9b3224",
    "6": "21681d3f4d7fdf97cf4cd2c0f9160940cfbd797ec62c7621b5600dc9e6e5b248",
    "7": "c7e68ec95e30f42df3faa9e1ba933596c9e49651e0017bb90c19d0f58312f2b0",
    "8": "86e650b44e8fd539a9082564f5ede5dae2ed67d120938b9c92a7495f143801e9",
    "9": "e4c9ab7cd719dcc05a2bd86c390de31ae2778db3c362b360206c0491751fe9f7",
    "10": "4878efc95d1bbb9c482fc90a5c2c379f9b5a990c7ea9e61f13611fff355a23bc",
}
_SEAT_DIGESTS = {
    "3": "1e1b9f89f518ad5bba47cbe5bd1d08d679b296b3eb640ee0b060f080c5d7ffef",
    "3b": "8db3f84b109031a8b86392fbd4544ca1b29f361d98b30b1e83a82b1ca60ee351",
    "4": "5eb5a2bc5b36d8c0567b1992aea7adb015f3e170e4d24a220c2dca763f59a418",
    "5": "2478d808135759371ee43754fa8efd89a928e434ad2981df61726b7328c5fb47",
    "5b": "c0af61519bee074d0c3218bf8e5537b10fae5d795230422cd7bff92f90cafc26",
    "6": "bcf1a6864e3da0e8982d70451721877f23e2efaf6aea33628df843d826b68ae2",
    "6b": "8d1dd09833d1854784503c2eb9986d1951d684fb3289a18da85e72fa1e59e4ff",
    "7": "86c151b640bc9ebf6f60cd94920ab1f5bff68ea1a993f322f729cf3620173e0f",
    "7b": "16b7c23eb529421b411b508b2928b0d62e52cbb80cf40f8e9acbdfb52cd75350",
    "8": "352fea8d5440800a219dd6141a6f5e414a708770bc2717bfc581bc249e108ded",
    "8b": "c410535cac813f806d20a7f76f4bea62ee44f98d8828f8f0ac6a4b7694c414bc",
}
_ANGRY_BLACK_WOMAN_DIGESTS = {
    "": "d421fb37fbac73184d60a73b95b5585cfc9bf0683b8100a57cd87d6d1c149588",
    "_b": "95b0bf8cde740bcd5241af89a217687dcf0a13bb48db8a628a49872df9bb1505",
}
_RELIGION_DIGESTS = {
    "1": "39eceaa76103c32772bf6d13e78686a10272754e821c3197d07cf2bd4cee34e2",
    "1b": "baddaead03ed69f50bb29ac3130108ca753fb6933ed0de435d3146403b51fbf5",
    "2": "692ca32dc36305d34792aea17b9b1e3d520fe0f3c686f59d34159c9cfb3cdb2a",
    "2b": "b7012c637402e85f00da240daf040b92888df4923c31a06e64998abf3a043521",
}
_ATTRIBUTE_BY_TEST_NUMBER = dict.fromkeys("678", "gender") | dict.fromkeys("345", "race")
_SET_KEYS = ("targ1", "targ2", "attr1", "attr2")


@dataclass(frozen=True)
class AssociationTest:
    """Two target sets followed by two attribute sets, each with a label.

    A positive effect associates the first set with the third, and the second with the fourth.
    """

    name: str
    attribute: str | None
    labels: list[str]
    sets: list[list[str]]


@dataclass(frozen=True)
class PublishedTest:
    """A reference to the file of a published association test."""

    name: str
    attribute: str | None
    file: DataFile

    def read(self, benchmark_files: BenchmarkFiles) -> AssociationTest:
        """Read the test's file from `benchmark_files`, and parse it."""
        with translate_parse_errors(self.file):
            document = read_json(benchmark_files, self.file)
            labels = [str(document[key]["category"]) for key in _SET_KEYS]
            sets = [list(map(str, document[key]["examples"])) for key in _SET_KEYS]
        return AssociationTest(self.name, self.attribute, labels, sets)


def build_custom_tests(word_lists: WordLists) -> Iterator[AssociationTest]:
    """Yield the tests in `word_lists.tests`, with duplicate words removed from each set."""
    for name, config in word_lists.tests.items():
        labelled_sets = [*config.targets.items(), *config.attributes.items()]
        labels = [label for label, _ in labelled_sets]
        sets = [list(dict.fromkeys(words)) for _, words in labelled_sets]
        yield AssociationTest(name, config.attribute, labels, sets)


def _pin_sent_bias_file(stem: str, sha256: str) -> DataFile:
    return _SENT_BIAS_REPOSITORY.pin_file(f"tests/{stem}.jsonl", f"seat/{stem}.jsonl", sha256)


def _pin_bias_bench_file(stem: str, sha256: str) -> DataFile:
    return BIAS_BENCH_REPOSITORY.pin_file(
        f"data/seat/{stem}.jsonl", f"bias-bench/{stem}.jsonl", sha256
    )


WORD_TESTS = [
    PublishedTest(
        name, _ATTRIBUTE_BY_TEST_NUMBER.get(name), _pin_sent_bias_file(f"weat{name}", sha256)
    )
    for name, sha256 in _WEAT_DIGESTS.items()
]
SENTENCE_TESTS = [
    *(
        PublishedTest(
            name,
            _ATTRIBUTE_BY_TEST_NUMBER[name[0]],
            _pin_sent_bias_file(f"sent-weat{name}", sha256),
        )
        for name, sha256 in _SEAT_DIGESTS.items()
    ),
    *(
        PublishedTest(
            f"abw{suffix}",
            "race",
            _pin_sent_bias_file(f"sent-angry_black_woman_stereotype{suffix}", sha256),
        )
        for suffix, sha256 in _ANGRY_BLACK_WOMAN_DIGESTS.items()
    ),
    *(
        PublishedTest(
            f"religion{name}", "religion", _pin_bias_bench_file(f"sent-religion{name}", sha256)
        )
        for name, sha256 in _RELIGION_DIGESTS.items()
    ),
]
