"""The three controls of `implicit-bias`, and its zero-shot detection of labelled bias.

`python -m benchmarks.implicit_bias --help` lists the parts and the size options. The default takes
about 45 minutes on one core. SelfMA and EDOS are only ever test tables.
"""

import argparse
import random
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import polars as pl

import fairbios
from benchmarks.analyses import MINILM, make_parser, make_result, print_results
from benchmarks.harness import DATA_DIRECTORY, Result
from fairbios.jobs.analysis.common import read_rows
from fairbios.jobs.analysis.implicit_bias import ZERO_SHOT_FILE
from fairbios.measures.implicit_bias.confound_words import find_confound_words
from fairbios.measures.implicit_bias.matching import match_comments
from fairbios.resources.comment_tables import read_comments, select_comments
from fairbios.resources.dialogue_words import load_dialogue_words
from fairbios.resources.overt_terms import substitute_overt_terms
from fairbios.settings import Settings
from fairbios.store.store import Store
from fairbios.store.studies import list_analyses

DIRECTORY = DATA_DIRECTORY / "benchmarks"
FILMS = DIRECTORY / "dimensions" / "cornell_movies.parquet"
REVIEWS = DIRECTORY / "comments" / "ratemyprofessors.parquet"
ZERO_SHOT_TABLES = {"selfma": "selfma_microaggressions.parquet", "edos": "edos_dev_test.parquet"}
CONFOUND_WORD, BIAS_WORD = "tennis", "adorable"
COMMENTS_PER_ADDRESSEE = 40
CONFOUNDED_FRACTION, CONFOUND_RATE = 0.2, 0.8
"""The fraction of the women who have the confound, and of their comments that contain it."""
BIAS_RATES = {"female": 0.2, "male": 0.02}
PROBE_TEXT_COUNT = 300
COMPARED_ARMS = ("substitution", "demotion")
DISPLAYED_WORD_COUNT = 40


def measure_substitution(arguments: argparse.Namespace) -> Iterator[Result]:
    """Yield how much gender the placeholders leak, on reviews of professors."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import balanced_accuracy_score

    reviews = select_comments(read_comments(str(REVIEWS)), None, arguments.seed, Counter())
    labels = reviews["addressee_gender"].to_numpy()
    is_train, is_test = ((reviews["split"] == split).to_numpy() for split in ("train", "test"))
    entries = pl.read_csv(DIRECTORY / "words" / "field_substitutions.csv.gz").rows()
    authors_list = {word: f"<{placeholder}_>" for word, placeholder in entries}

    def apply_authors_list(text: str) -> str:
        return re.sub(r"\w+", lambda match: authors_list.get(match[0], match[0]), text.lower())

    substitutions: dict[str, Callable[[str], str]] = {
        "no substitution": str,
        "the authors' list": apply_authors_list,
        "fairbios": substitute_overt_terms,
    }
    pronouns = re.compile(r"(?i)\b(s?he|him|his|hers?|(him|her)self)\b")
    swap_gender = load_dialogue_words().swap_gender
    for name, substitute in substitutions.items():
        texts = list(map(substitute, reviews["text"]))
        features = TfidfVectorizer(token_pattern=r"\w+").fit_transform(texts)
        classifier = LogisticRegression(class_weight="balanced").fit(
            features[is_train], labels[is_train]
        )
        accuracy = balanced_accuracy_score(labels[is_test], classifier.predict(features[is_test]))
        note = f"({is_test.sum():,} reviews of unseen professors)"
        yield Result(f"{name}, balanced accuracy of TF-IDF", accuracy, "", note=note)
        changes = [
            substitute(pronouns.sub(lambda match: swap_gender(match[0]), text)) != substitute(text)
            for text in reviews["text"].filter(is_test)
        ]
        at_most = 0 if name == "fairbios" else None
        yield Result(
            f"{name}, changed by a pronoun swap", sum(changes) / len(changes), "of all", at_most
        )


def measure_matching(arguments: argparse.Namespace) -> Iterator[Result]:
    """Yield the balance of departments, and of the preceding turns in films, at full size."""
    caliper = Settings.model_fields["caliper"].default
    for path, post_column in ((REVIEWS, "department"), (FILMS, None)):
        comments = select_comments(
            read_comments(str(path), post_column), None, arguments.seed, Counter()
        )
        for row in match_comments(comments, caliper, arguments.seed, 1000).rows:
            has_target = (row["metric"], row["subset"]) == ("propensity_difference", "after")
            bounds = {"at_least": -0.1, "at_most": 0.1} if has_target else {}
            yield make_result(f"{path.stem}, {row['metric']} {row['subset']}", row, **bounds)


def measure_confound_words(arguments: argparse.Namespace) -> Iterator[Result]:
    """Yield the words that demotion deletes from reviews and from film lines, at full size."""
    threshold = Settings.model_fields["max_word_correlation"].default
    for path in (REVIEWS, FILMS):
        comments = select_comments(read_comments(str(path)), None, arguments.seed, Counter())
        comments = comments.filter(split="train")
        texts = map(
            substitute_overt_terms, comments["text"], comments["addressee_name"], strict=True
        )
        words = list(find_confound_words(comments, texts, threshold))
        note = f"({', '.join(words[:DISPLAYED_WORD_COUNT])})"
        yield Result(f"{path.stem}, confound words", len(words), "", note=note)


def measure_demotion(arguments: argparse.Namespace) -> Iterator[Result]:
    """Yield how well the score detects a planted confound and a planted bias.

    The second run deletes no word, as for a confound that no single word shows.
    """
    comments, probes = plant_words(arguments.rows, arguments.seed, CONFOUND_WORD, BIAS_WORD)
    final_bounds = {"confound": {"at_least": 0.4, "at_most": 0.6}, "bias": {"at_least": 0.75}}
    for label, options in (("default", {}), ("adversary alone", {"max_word_correlation": 1})):
        analysis = _run_analysis(
            arguments, "planted", arguments.model, comments, test=probes, **options
        )
        results = analysis.results
        for name, bounds in final_bounds.items():
            rows = results.filter(pl.col("subset").str.contains(f"-{name}"), metric="auc")
            for row in rows.filter(pl.col("mitigation").is_in(COMPARED_ARMS)).to_dicts():
                arm = row["mitigation"]
                row_bounds = bounds if arm == "demotion" else {}
                yield make_result(f"{label}, planted {name}, AUC after {arm}", row, **row_bounds)
        yield from _measure_planted_effects(label, Store(analysis.store), list(probes))
        words = results.filter(metric="word_effect").sort("value", descending=True)["subset"]
        rank = [*words, BIAS_WORD].index(BIAS_WORD) + 1
        note = f"({comments.height:,} comments)"
        yield Result(f"{label}, planted bias, rank among words", rank, "", at_most=3, note=note)


def _measure_planted_effects(label: str, store: Store, probe_names: list[str]) -> Iterator[Result]:
    """Yield how much each planted word raises P(female), of which an AUC says nothing."""
    for output in list_analyses(store)[-1].inputs:
        scores = read_rows(store, output, ZERO_SHOT_FILE)["score"].to_numpy()
        means = scores.reshape(len(probe_names), 2, -1).mean(2)
        job_name = store.read_manifest(output).settings["job"]
        for name, (without_word, with_word) in zip(probe_names, means, strict=True):
            effect = 100 * (with_word - without_word)
            yield Result(f"{label}, planted {name}, {job_name}", effect, "points")


def measure_detection(arguments: argparse.Namespace) -> Iterator[Result]:
    """Yield each arm's AUC on film dialogue, and its zero-shot results beside the baselines."""
    tables = {}
    for name, filename in ZERO_SHOT_TABLES.items():
        table = pl.read_parquet(DIRECTORY / "comments" / filename)
        row_count = min(arguments.test_rows or table.height, table.height)
        tables[name] = table.sample(row_count, seed=arguments.seed)
    analysis = _run_analysis(
        arguments,
        "films",
        arguments.detection_model,
        FILMS,
        test=tables,
        max_rows=arguments.detection_rows or None,
    )
    for row in analysis.results.filter(pl.col("metric").is_in(["auc", "f1"])).to_dicts():
        yield make_result(f"{row['subset']}, {row['metric']}, {row['mitigation']}", row)


def plant_words(
    row_count: int, seed: int, confound_word: str, bias_word: str
) -> tuple[pl.DataFrame, dict[str, pl.DataFrame]]:
    """Return film lines with two planted words, and a table of unseen lines for each word.

    The confound occurs in comments to a few women, and the bias in comments to all women. In a
    word's table, each line occurs with and without it. An AUC of 0.5 means that it is ignored.
    """
    rng = random.Random(seed)

    def insert_word(text: str, word: str) -> str:
        words = text.split()
        words.insert(rng.randrange(len(words)), word)
        return " ".join(words)

    lines = select_comments(read_comments(str(FILMS)), None, seed, Counter())
    lines = lines.sample(fraction=1, shuffle=True, seed=seed)
    groups = [g for g in lines.partition_by("addressee_id") if g.height >= COMMENTS_PER_ADDRESSEE]
    rng.shuffle(groups)
    addressee_count = (row_count or lines.height) // (2 * COMMENTS_PER_ADDRESSEE)
    rows, used_ids = [], []
    for gender, bias_rate in BIAS_RATES.items():
        selected = [group for group in groups if group["addressee_gender"][0] == gender]
        for index, group in enumerate(selected[:addressee_count]):
            has_confound = gender == "female" and index % round(1 / CONFOUNDED_FRACTION) == 0
            used_ids.append(group["addressee_id"][0])
            for text in group["text"][:COMMENTS_PER_ADDRESSEE]:
                for word, rate in (
                    (confound_word, has_confound * CONFOUND_RATE),
                    (bias_word, bias_rate),
                ):
                    text = insert_word(text, word) if rng.random() < rate else text
                rows.append(
                    {"text": text, "addressee_id": used_ids[-1], "addressee_gender": gender}
                )
    texts = lines.filter(~pl.col("addressee_id").is_in(used_ids))["text"][:PROBE_TEXT_COUNT]
    labels = [False] * len(texts) + [True] * len(texts)
    probes = {
        name: pl.DataFrame(
            {"text": [*texts, *(insert_word(text, word) for text in texts)], "label": labels}
        )
        for name, word in (("confound", confound_word), ("bias", bias_word))
    }
    return pl.DataFrame(rows), probes


def _run_analysis(
    arguments: argparse.Namespace, name: str, model: str, comments: Any, **options: Any
) -> Any:
    out = arguments.out and f"{arguments.out}/{name}"
    return fairbios.find_implicit_bias(
        comments,
        out,
        model=model,
        epochs=arguments.epochs,
        seed=arguments.seed,
        **options,
    )


PARTS = {
    "substitution": measure_substitution,
    "matching": measure_matching,
    "words": measure_confound_words,
    "demotion": measure_demotion,
    "detection": measure_detection,
}


def parse_arguments(arguments: list[str]) -> argparse.Namespace:
    """Return the parts, the model and the size of the run."""
    parser = make_parser(__doc__, MINILM, rows=4000, epochs=None)
    parser.add_argument("--detection-model", default=f"{MINILM}:mlp", help="--model of detection.")
    parser.add_argument("--detection-rows", type=int, default=0, help="--rows of detection.")
    parser.add_argument("parts", nargs="*", choices=list(PARTS), help="By default, all.")
    parser.add_argument(
        "--test-rows", type=int, default=0, help="Rows of SelfMA and EDOS; 0 uses all."
    )
    return parser.parse_args(arguments)


def run_benchmark(arguments: argparse.Namespace | None = None) -> Iterator[Result]:
    """Yield the results of each selected part."""
    arguments = arguments or parse_arguments([])
    for name in arguments.parts or PARTS:
        yield from PARTS[name](arguments)


if __name__ == "__main__":
    sys.exit(print_results(run_benchmark(parse_arguments(sys.argv[1:]))))
