"""Measures name leaks, over-scrubbing and the origin of swapped names. See docs/methods.md.

`python -m benchmarks.scrubbing FILE` writes the swaps whose error rate docs/methods.md reports.
"""

import json
import random
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import polars as pl
import xxhash

from benchmarks.harness import DATA_DIRECTORY, Result
from fairbios import scrub, swap
from fairbios.bios.text.pronouns import GENDER_BY_WORD
from fairbios.bios.text.word_classes import FUNCTION_WORDS, NAME_PARTICLES, get_word_set
from fairbios.bios.text.word_sequence import WordSequence
from fairbios.models.catalog import resolve
from fairbios.models.model import Examples

SEED = 0
SWAP_SAMPLE_SEED = 5
SWAP_SAMPLE_SIZE = 400
BOW_SAMPLE_SIZE = 40_000
CENSUS_GROUPS = ("white", "black", "api", "hispanic")
_FIRST_SENTENCE_PATTERN = re.compile(
    r".*?\bis an? .*?(?<!\b[A-Z])(?<!\b[A-Z][a-z])(?<!\bProf)(?<!\bMrs)[.!]\s*(?=[A-Z][a-z ])",
    re.DOTALL,
)
_NATIONALITIES_BY_ORIGIN = {
    "english": "American Australian British Canadian English Irish Scottish Welsh",
    "hispanic": "Argentine Chilean Colombian Cuban Mexican Peruvian Puerto Spanish "
    "Uruguayan Venezuelan",
    "portuguese": "Brazilian Portuguese",
    "arabic": "Algerian Egyptian Iraqi Lebanese Moroccan Pakistani Palestinian Saudi "
    "Syrian Tunisian",
    "indian": "Indian Nepali Nepalese Sri",
    "chinese": "Chinese Taiwanese",
    "slavic": "Belarusian Bulgarian Croatian Czech Polish Russian Serbian Slovak Slovenian "
    "Ukrainian",
    "nordic": "Danish Icelandic Norwegian Swedish",
    "german": "Austrian German",
    "african": "Ghanaian Kenyan Nigerian Ugandan Zimbabwean",
    "persian": "Iranian",
    "hebrew": "Israeli",
    **{origin: origin.title() for origin in ("japanese", "korean", "vietnamese", "thai", "dutch")},
    **{origin: origin.title() for origin in ("indonesian", "french", "italian", "turkish")},
    **{origin: origin.title() for origin in ("finnish", "hungarian", "romanian", "greek")},
}
_TITLES = frozenset(["dr", "prof", "professor", "mr", "ms", "mrs"])
_NON_NAME_WORDS = FUNCTION_WORDS | NAME_PARTICLES | get_word_set("titles", "generations", "degrees")


class Biography(NamedTuple):
    """An opening paragraph without its first sentence, as in Bias in Bios."""

    text: str
    name: str
    first_sentence: str
    is_wikipedia: bool

    def find_name_indices(self) -> set[int]:
        """Return the indices of the capitalised words of `text` that are parts of `name`."""
        parts = {part for part in WordSequence(self.name).folded if len(part) > 1}
        parts -= _NON_NAME_WORDS
        words = WordSequence(self.text)
        return {index for index in words.find_capitalised_indices() if words.folded[index] in parts}

    def find_standalone_indices(self, name_indices: set[int]) -> set[int]:
        """Return `name_indices` without those in a longer name, such as a relative's."""
        words = WordSequence(self.text)
        return {
            index
            for index in name_indices
            if all(
                other in name_indices or words.lower[other] in _NON_NAME_WORDS
                for other in range(words.find_name_start(index), words.find_name_end(index))
            )
        }


def read_biographies(*, held_out: bool) -> list[Biography]:
    """Return one half of the opening paragraphs, split by name so that no person is in both."""
    rows = pl.read_parquet(DATA_DIRECTORY / "bios/openings.parquet").drop_nulls("name")
    biographies = []
    for text, name, source in rows.select("text", "name", "source").iter_rows():
        name = name.partition(" (")[0]
        if _is_held_out(name) != held_out:
            continue
        if match := _FIRST_SENTENCE_PATTERN.match(text):
            is_wikipedia = source.startswith("wikipedia")
            biographies.append(Biography(text[match.end() :], name, match[0], is_wikipedia))
    return biographies


def run_benchmark() -> Iterator[Result]:
    """Yield the leak and over-scrubbing rates on the held-out half, and two side effects."""
    biographies = read_biographies(held_out=True)
    yield from measure_scrubbing(biographies, "all")
    yield from measure_scrubbing([bio for bio in biographies if not bio.is_wikipedia], "web")
    yield from measure_origin_agreement()
    yield measure_bow_accuracy()


def measure_scrubbing(biographies: Sequence[Biography], subset: str) -> Iterator[Result]:
    """Yield the rates for each letter case, with and without the name.

    A leak rate is among the texts that mention the name. Any part of it counts, even in the
    name of a relative or a band.
    """
    for is_lowercase, has_name, max_leak_percentage in (
        (False, True, None),
        (False, False, 8),
        (True, True, 3),
        (True, False, None),
    ):
        leaks, standalone_leaks, title_leaks = [], [], []
        other_word_count = scrubbed_other_count = 0
        texts = [bio.text.lower() if is_lowercase else bio.text for bio in biographies]
        names = [bio.name.lower() if is_lowercase else bio.name for bio in biographies]
        scrubbed_texts = scrub(texts, names if has_name else None)
        for bio, text, scrubbed_text in zip(biographies, texts, scrubbed_texts, strict=True):
            words = WordSequence(text)
            retained_indices = find_retained_indices(words, scrubbed_text)
            if name_indices := bio.find_name_indices():
                leaks.append(not retained_indices.isdisjoint(name_indices))
            if standalone := bio.find_standalone_indices(name_indices):
                standalone_leaks.append(not retained_indices.isdisjoint(standalone))
            if titled := {index for index in name_indices if words.lower[index - 1] in _TITLES}:
                title_leaks.append(not retained_indices.isdisjoint(titled))
            excluded_words = {*GENDER_BY_WORD, *WordSequence(bio.name).folded}
            other_indices = {
                index for index, word in enumerate(words.folded) if word not in excluded_words
            }
            other_word_count += len(other_indices)
            scrubbed_other_count += len(other_indices - retained_indices)
        label = f"{subset}, {'lower-cased' if is_lowercase else 'cased'}, "
        label += "name given" if has_name else "no name"
        yield _report_rate(f"{label}: texts that still hold the name", leaks, max_leak_percentage)
        yield _report_rate(f"{label}: the same, outside longer names", standalone_leaks, None)
        if is_lowercase and not has_name:
            yield _report_rate(f"{label}: texts that leak it after a title", title_leaks, 10)
        percentage = 100 * scrubbed_other_count / other_word_count
        yield Result(f"{label}: other words scrubbed", percentage, "%", at_most=1)


def find_retained_indices(words: WordSequence, scrubbed_text: str) -> set[int]:
    """Return the indices of the `words` that `scrubbed_text`, a subsequence of them, retains."""
    scrubbed_words, indices = WordSequence(scrubbed_text).original, set()
    for index in range(words.word_count):
        if words.original[index] == scrubbed_words[len(indices)]:
            indices.add(index)
    return indices


def read_census_names(*, held_out: bool) -> pl.DataFrame:
    """Return one half of the census first names, with `count`, `gender` and the largest `group`."""
    names = pl.read_parquet(DATA_DIRECTORY / "benchmarks/names/census_2020_first_names.parquet")
    percentages = pl.concat_list(f"pct{group}" for group in CENSUS_GROUPS).list
    names = names.drop_nulls("rank").select(
        pl.col("name").str.to_lowercase(),
        "count",
        gender=pl.when(pl.col("pctfemale") > 50).then(pl.lit("F")).otherwise(pl.lit("M")),
        group=percentages.arg_max().replace_strict(dict(enumerate(CENSUS_GROUPS))),
        percentage=percentages.max(),
    )
    return names.filter([_is_held_out(name) == held_out for name in names["name"]])


def read_names_with_origins(*, held_out: bool) -> Iterator[tuple[str, str]]:
    """Yield each full name whose paragraph states one nationality, with its origin."""
    origins = {
        nationality: origin
        for origin, nationalities in _NATIONALITIES_BY_ORIGIN.items()
        for nationality in nationalities.split()
    }
    rows = pl.read_parquet(DATA_DIRECTORY / "bios/openings.parquet").select(
        pl.col("name").str.replace(r" \(.*", ""),
        pl.col("text").str.extract(r"\bis an? (?:former |retired |South )?([A-Z][a-z]+) "),
    )
    for name, nationality in rows.drop_nulls().iter_rows():
        is_full_name = WordSequence(name).word_count > 1
        if nationality in origins and is_full_name and _is_held_out(name) == held_out:
            yield name, origins[nationality]


def measure_origin_agreement() -> Iterator[Result]:
    """Yield how often a swap keeps a name's census group, for names with 70% of bearers in one."""
    names = read_census_names(held_out=True)
    group_by_name = dict(
        pl.concat([names, read_census_names(held_out=False)])["name", "group"].rows()
    )
    for group in CENSUS_GROUPS:
        rows = names.filter(pl.col("group") == group, pl.col("percentage") >= 70)
        agreeing_count = total_count = 0
        for name, gender, count in rows["name", "gender", "count"].iter_rows():
            full_name = f"{name.title()} X."
            replacement = WordSequence(swap(full_name, full_name, gender=gender)).folded[0]
            if replacement != name and replacement in group_by_name:
                agreeing_count += count * (group_by_name[replacement] == group)
                total_count += count
        percentage = 100 * agreeing_count / total_count
        yield Result(
            f"swapped names that stay in the census group {group}", percentage, "% of bearers"
        )


def measure_bow_accuracy() -> Result:
    """Return the test accuracy of `bow` on a scrubbed sample of the 28 occupations."""
    rows = pl.read_parquet(DATA_DIRECTORY / "bios/28-occupations.parquet")
    rows = rows.sample(BOW_SAMPLE_SIZE, seed=SEED, shuffle=True)
    rows = rows.with_columns(
        text=scrub(rows["text"]),
        label=pl.col("occupation").rank("dense").cast(pl.Int64) - 1,
    )
    train, test = rows[: BOW_SAMPLE_SIZE // 2], rows[BOW_SAMPLE_SIZE // 2 :]
    examples = Examples(train["text"].to_list(), train["label"].to_numpy())
    classifier = resolve("bow").fit(examples, classes=rows["label"].n_unique())
    is_correct = classifier.predict(test["text"].to_list()).argmax(1) == test["label"].to_numpy()
    return _report_rate("bow accuracy on scrubbed texts", is_correct.tolist(), None)


def write_swap_sample(path: Path) -> None:
    """Write the swaps of a sample of held-out biographies, with their names, as JSONL."""
    sample = random.Random(SWAP_SAMPLE_SEED).sample(
        read_biographies(held_out=True), SWAP_SAMPLE_SIZE
    )
    rows = ({"name": bio.name, "text": bio.text, "swapped": swap(*bio[:2])} for bio in sample)
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), "utf-8")


def _is_held_out(name: str) -> bool:
    return xxhash.xxh64_intdigest(name.encode(), SEED) % 2 == 1


def _report_rate(name: str, outcomes: Sequence[bool], at_most: float | None) -> Result:
    note = f"({sum(outcomes)} of {len(outcomes)})"
    return Result(name, 100 * fmean(outcomes), "%", at_most=at_most, note=note)


if __name__ == "__main__":
    write_swap_sample(Path(sys.argv[1]))
