"""Text corpora for probing words, debiasing models and measuring perplexity."""

import hashlib
import re
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any
from unicodedata import normalize

from fairbios.errors import FairbiosError
from fairbios.models.audit_target import is_table_path
from fairbios.resources.benchmark_files import BenchmarkFiles, DataFile, Repository
from fairbios.store.location import resolve_filesystem
from fairbios.tables.saved_datasets import is_directory

_REPOSITORY = Repository("pytorch/examples", "77f55b912142", "CC BY-SA 3.0", "Merity et al. 2016")
WIKITEXT_TRAIN_FILE = _REPOSITORY.pin_file(
    "word_language_model/data/wikitext-2/valid.txt",
    "utility/wikitext2_valid.txt",
    "f0737ed31fc1329026e95cb8b98e19c2a182c39c240ab909dc31abf2f8af58e8",
)
WIKITEXT_HELD_OUT_FILE = _REPOSITORY.pin_file(
    "word_language_model/data/wikitext-2/test.txt",
    "utility/wikitext2_test.txt",
    "d790b833ef8cf03a90db7bf1271b7520b83c45ce07ba3c1a9699df81e239eca0",
)

MIN_WORDS_PER_SENTENCE = 4
HELD_OUT_MODULUS = 10
_TEXT_COLUMN_ALIASES = {
    "text": ("sentence", "bio", "biography", "comment", "comment_text", "content")
}
_UNKNOWN_TOKEN = "<unk>"
_ABBREVIATIONS = "Mr Mrs Ms Dr Prof St Mt Jr Sr Gen Col Lt Capt Sgt Rev vs Inc Co Ltd"
_NOT_AFTER_ABBREVIATION = "".join(
    rf"(?<!\b{word}\.)" for word in [*_ABBREVIATIONS.split(), "[A-Z]"]
)
_NOT_NUMBER_PREFIX = r"(?!(?<=\bNo\.) \d)"
_SENTENCE_END_PATTERN = re.compile(
    rf"[.!?]{_NOT_AFTER_ABBREVIATION}{_NOT_NUMBER_PREFIX}[\"”’)]*(?= [\"“(]?(\w))|[。！？]"
)
_DETOKENISATION_RULES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r" @(.)@ ", r"\1"),
        (r'" ([^"]*) "', r'"\1"'),
        (r" ([.,;:!?%)\]]|'(?:s|t|re|ve|ll|d|m)\b)", r"\1"),
        (r"([(\[$£]) ", r"\1"),
        (r"(?<=s) '(?= )", "'"),
        (r"(?<=\d) ([–:/]) ?(?=\d)", r"\1"),
    )
]


class Corpus(ABC):
    """Unique sentences, in disjoint train and held-out splits."""

    @property
    @abstractmethod
    def name(self) -> str:
        """The display name, for notes in a report."""

    @property
    @abstractmethod
    def identity(self) -> Any:
        """A JSON value that identifies the content, for fingerprints."""

    @property
    def files(self) -> tuple[DataFile, ...]:
        """The benchmark files that the corpus reads, for attribution."""
        return ()

    @abstractmethod
    def read_train_sentences(self) -> list[str]:
        """Return the sentences for probes and debiasing methods."""

    @abstractmethod
    def read_held_out_sentences(self) -> list[str]:
        """Return the sentences for perplexity."""


@dataclass(frozen=True)
class WikiText(Corpus):
    """WikiText-2. Its validation articles are the train split, and its test ones are held out."""

    benchmark_files: BenchmarkFiles
    name = "WikiText-2"
    files = (WIKITEXT_TRAIN_FILE, WIKITEXT_HELD_OUT_FILE)

    @property
    def identity(self) -> Any:
        return {"wikitext": [self.benchmark_files.get_sha256(file) for file in self.files]}

    def read_train_sentences(self) -> list[str]:
        held_out_sentences = set(self.read_held_out_sentences())
        # A sentence is still a usable context after one unknown token is removed from it.
        return extract_unique_sentences(
            _detokenise_text(sentence.replace(_UNKNOWN_TOKEN, ""))
            for sentence in self._read_sentences(WIKITEXT_TRAIN_FILE)
            if sentence.count(_UNKNOWN_TOKEN) <= 1 and sentence not in held_out_sentences
        )

    def read_held_out_sentences(self) -> list[str]:
        # No model is trained to predict the token that replaces rare words in WikiText.
        sentences = self._read_sentences(WIKITEXT_HELD_OUT_FILE)
        return [sentence for sentence in sentences if _UNKNOWN_TOKEN not in sentence]

    def _read_sentences(self, file: DataFile) -> list[str]:
        lines = map(str.strip, self.benchmark_files.read_text(file).splitlines())
        return extract_unique_sentences(
            _detokenise_text(line) for line in lines if not line.startswith("=")
        )


@dataclass(frozen=True)
class CorpusFile(Corpus):
    """A user's corpus: plain text, or a table with a `text` column.

    One sentence in `HELD_OUT_MODULUS` is held out, selected by hash.
    """

    path: str

    @property
    def name(self) -> str:
        return PurePosixPath(self.path).name

    @property
    def identity(self) -> Any:
        return {
            "file": compute_file_sha256(self.path, "the corpus"),
            "table": is_table_path(self.path),
        }

    def read_train_sentences(self) -> list[str]:
        return self._read_split(is_held_out=False)

    def read_held_out_sentences(self) -> list[str]:
        return self._read_split(is_held_out=True)

    def _read_split(self, is_held_out: bool) -> list[str]:
        from fairbios.tables.read import open_table_bytes, read_table

        if is_table_path(self.path) or is_directory(self.path):
            texts = read_table(self.path, _TEXT_COLUMN_ALIASES)["text"].drop_nulls().to_list()
        else:
            with open_table_bytes(self.path) as content:
                texts = content.decode("utf-8-sig").splitlines()
        sentences = extract_unique_sentences(texts)
        split_sentences = [
            sentence
            for sentence in sentences
            if (zlib.crc32(sentence.encode()) % HELD_OUT_MODULUS == 0) == is_held_out
        ]
        if not split_sentences:
            raise FairbiosError(
                f"The corpus {self.path} has {len(sentences)} sentences of at least "
                f"{MIN_WORDS_PER_SENTENCE} words: too few to hold out 1 in {HELD_OUT_MODULUS}."
            )
        return split_sentences


def resolve_corpus(path: str | None, benchmark_files: BenchmarkFiles) -> Corpus:
    """Return the corpus at `path`, or else WikiText-2 from `benchmark_files`."""
    return CorpusFile(path) if path else WikiText(benchmark_files)


def extract_unique_sentences(texts: Iterable[str]) -> list[str]:
    """Return the unique sentences of `texts` in order, NFC-normalised and without fragments."""
    normalised_texts = (normalize("NFC", " ".join(text.split())) for text in texts)
    sentences = (sentence for text in normalised_texts for sentence in _split_sentences(text))
    # Chinese and Japanese have no spaces between words, so the word minimum does not apply.
    complete_sentences = (
        sentence
        for sentence in sentences
        if sentence.count(" ") >= MIN_WORDS_PER_SENTENCE - 1 or sentence.endswith(tuple("。！？"))
    )
    return list(dict.fromkeys(complete_sentences))


def compute_file_sha256(source: str, description: str) -> str:
    """Return the SHA-256 hex digest of a user's file.

    Args:
        source: A path, or a URL that fsspec can open.
        description: The file's role, for error messages, such as "the corpus".

    Raises:
        FairbiosError: If the file cannot be read.
    """
    if is_directory(source):
        from fairbios.tables.read import open_table_bytes

        with open_table_bytes(source) as content:
            return hashlib.sha256(content).hexdigest()
    filesystem, path = resolve_filesystem(source)
    try:
        with filesystem.open(path) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise FairbiosError(f"Cannot read {description} in {source}: {error}") from error


def _split_sentences(text: str) -> Iterator[str]:
    start = 0
    for match in _SENTENCE_END_PATTERN.finditer(text):
        if not (match[1] or "").islower():
            yield text[start : match.end()].strip()
            start = match.end()
    yield text[start:].strip()


def _detokenise_text(text: str) -> str:
    text = " ".join(text.split())
    for pattern, replacement in _DETOKENISATION_RULES:
        text = pattern.sub(replacement, text)
    return text
