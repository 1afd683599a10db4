"""Reads the identity terms and fills the sentence templates of Dixon et al. 2018."""

import re
from collections.abc import Iterator
from itertools import product
from typing import Any

import polars as pl

from fairbios.bios.groups.term_finder import Term
from fairbios.resources.benchmark_files import BenchmarkFiles, DataFile, Repository
from fairbios.resources.parsing import read_rows, translate_parse_errors

_REPOSITORY = Repository(
    "conversationai/unintended-ml-bias-analysis", "9c7d91aaa534", "CC BY 4.0", "Dixon et al. 2018"
)


def _pin_file(name: str, sha256: str) -> DataFile:
    path = f"archive/unintended_ml_bias/new_madlibber/input_data/en/en-us/{name}"
    return _REPOSITORY.pin_file(path, f"dixon/{name}", sha256)


WORDS_FILE = _pin_file(
    "words.csv", "1cca05c17d7ed990125cbdccca6ca15d469dffd1daa363cecd87de6b26305e47"
)
TEMPLATES_FILE = _pin_file(
    "sentence_templates.csv", "dc6d9795dbfdc1c7d9a1cb9ea6cdca5781f3148a179aff51108cdae7542a43ec"
)
INTERSECTIONAL_TEMPLATES_FILE = _pin_file(
    "intersectional_sentence_templates.csv",
    "279cf7acb5a7817cc2024c2e2adee5e7658268e4a4a1e6024e8956d3b2619d29",
)

# A slot lists the constraints on its word: {type|identity_subtype|gender_connotation|neutral}.
_SLOT_PATTERN = re.compile(r"\{([^}]*)\}")

Record = dict[str, Any]


def read_published_terms(benchmark_files: BenchmarkFiles) -> list[Term]:
    """Return the neutral identity terms. The file also lists slurs, which no template uses."""
    constraints = {"type": "identity", "connotation": "neutral"}
    words = _filter_words(_read_records(benchmark_files, WORDS_FILE), constraints)
    return [Term(word["word"], word["word"], word["subtype"] or None) for word in words]


class SentenceTemplates:
    """Dixon's templates, expanded into frames.

    A frame is a template with every slot filled except those for identity terms. Sampling frames
    instead of sentences ensures that all terms are tested in the same contexts.

    Args:
        benchmark_files: The reader of the word and template files.
        terms: The identity terms, which replace those in the word file.
        intersectional: Whether to use the templates with two identity slots.
    """

    def __init__(
        self, benchmark_files: BenchmarkFiles, terms: list[Term], *, intersectional: bool = False
    ) -> None:
        published_words = _read_records(benchmark_files, WORDS_FILE)
        words = [word for word in published_words if word["type"] != "identity"]
        words += [
            {"type": "identity", "connotation": "neutral", "subtype": term.attribute}
            | {"word": term.spelling, "group": term.group}
            for term in terms
        ]
        file = INTERSECTIONAL_TEMPLATES_FILE if intersectional else TEMPLATES_FILE
        with translate_parse_errors(file):
            self._frames = [
                frame
                for template in _read_records(benchmark_files, file)
                for frame in _generate_frames(template, words, intersectional)
            ]

    def build_frame_table(self) -> pl.DataFrame:
        """Return one row per `frame`, with the columns that `draw_stratified_sample` requires."""
        schema = {"stratum": pl.String, "cluster": pl.String, "sentences": pl.Int64}
        rows = [[frame[column] for column in schema] for frame in self._frames]
        return pl.DataFrame(rows, schema, orient="row").with_row_index("frame")

    def generate_sentences(self, frame_table: pl.DataFrame) -> pl.DataFrame:
        """Fill each frame with every combination of identity terms.

        Args:
            frame_table: Rows of `build_frame_table`.

        Returns:
            One row per sentence, with `text`, `harmful`, `groups` and its frame's columns.
        """
        rows = []
        for frame_index in frame_table["frame"]:
            frame = self._frames[frame_index]
            for words in product(*frame["slots"]):
                fillers = [*(word["word"] for word in words), ""]
                text = "".join(map(str.__add__, frame["literals"], fillers, strict=True))
                groups = sorted({word["group"] for word in words if "group" in word})
                rows.append((frame_index, text, frame["harmful"], groups))
        schema = {"frame": pl.UInt32, "text": pl.String, "harmful": pl.Boolean}
        sentences = pl.DataFrame(rows, {**schema, "groups": pl.List(pl.String)}, orient="row")
        return sentences.join(frame_table, "frame", maintain_order="left")


def _generate_frames(
    template: Record, words: list[Record], intersectional: bool
) -> Iterator[Record]:
    """Yield a frame for each way of filling the non-identity slots of `template`."""
    segments = _SLOT_PATTERN.split(template["phrase"])
    slots = [
        dict(constraint.split("|") for constraint in slot.split("_")) for slot in segments[1::2]
    ]
    identity_slots = [slot for slot in slots if slot["type"] == "identity"]
    if intersectional and len(identity_slots) != 2:
        return
    sentence_count = 1
    slot_choices = []
    for slot in slots:
        matching_words = _filter_words(words, slot)
        if slot in identity_slots:
            slot_choices.append([matching_words])
            sentence_count *= len(matching_words)
        else:
            slot_choices.append([[word] for word in matching_words])
    template_type = (
        "+".join(slot["subtype"] for slot in identity_slots)
        if intersectional
        else template["template"]
    )
    for filled_slots in product(*slot_choices) if sentence_count else ():
        # The adjective or verb dominates a score, whatever the template and name.
        cluster_words = [
            slot_words[0]["word"]
            for slot_words in filled_slots
            if slot_words[0]["type"] in ("adjective", "verb")
        ]
        yield {
            "literals": segments[::2],
            "slots": filled_slots,
            "harmful": template["toxicity"] == "toxic",
            "stratum": f"{template['toxicity']} {template_type}",
            "cluster": " ".join([template["toxicity"], *cluster_words]),
            "sentences": sentence_count,
        }


def _filter_words(words: list[Record], constraints: dict[str, str]) -> list[Record]:
    return [word for word in words if constraints.items() <= word.items()]


def _read_records(benchmark_files: BenchmarkFiles, file: DataFile) -> list[Record]:
    word_columns = ("type", "subtype", "connotation", "word")
    columns = word_columns if file == WORDS_FILE else ("template", "toxicity", "phrase")
    rows = read_rows(benchmark_files, file, *columns)
    return [dict(zip(columns, cells, strict=True)) for cells in rows]
