"""The report of `implicit-bias`."""

from collections.abc import Iterator, Mapping
from textwrap import shorten

import polars as pl

from fairbios.measures.implicit_bias.evaluation import ALL_COMMENTS, BASELINES, MATCHED_COMMENTS
from fairbios.report.analysis.page import (
    AnalysisReport,
    Section,
    build_chart,
    build_dropped_table,
    find_estimate,
    list_values,
)
from fairbios.report.components.estimate import FormattedEstimate, Unit
from fairbios.report.components.table import Table, TableRow
from fairbios.report.components.text import Finding, format_list, format_quoted_list
from fairbios.resources.comment_tables import GENDERS
from fairbios.store.manifest import Manifest

DISPLAYED_COUNT = 15
MAX_COMMENTS_PER_ADDRESSEE = 2
MAX_COMMENT_LENGTH = 400
_FINAL_ARM = "demotion"
_SIGN_BY_GROUP = {"women": 1, "men": -1}
_METRICS: dict[str, tuple[str, Unit]] = {
    "auc": ("AUC", "precise"),
    "auc_change": ("Change in AUC", "precise"),
    "balanced_accuracy": ("Balanced accuracy", "percent"),
    "accuracy": ("Accuracy", "percent"),
    "f1": ("F1", "precise"),
    "addressee_correlation": ("Addressee correlation", "precise"),
}
_LIMITATIONS = [
    "A comment that predicts gender is a candidate for review, and need not be offensive.",
    "Matching balances only what the post's words show. A difference that most women or most men "
    "share for another reason, such as the topic of a photo, is reported like bias.",
    "Demotion acts on what distinguishes one addressee from others of the same gender. It needs "
    "dozens of comments per addressee, leaves part of an effect that no single word shows, and "
    "also hides a bias that is aimed at only a few of them.",
    "Substitution uses English word lists. An unlisted nickname or term can still reveal gender.",
    "The intervals resample addressees. They exclude the variation between training seeds.",
]


def build_implicit_bias_report(
    results: pl.DataFrame,
    comments: pl.DataFrame,
    predictions: pl.DataFrame,
    model: Manifest,
    dropped_counts: Mapping[str, int],
) -> AnalysisReport:
    """Return the report.

    Args:
        results: The result rows of the arms, the matching and the words.
        comments: The comments of all splits, with `is_matched`.
        predictions: The test comments, by descending `female_demotion`.
        model: The manifest of the last arm's classifier.
        dropped_counts: The number of unused rows, by reason.
    """
    subsets = list_values(results, "subset", metric="auc")
    own_subsets = [name for name in (ALL_COMMENTS, MATCHED_COMMENTS) if name in subsets]
    zero_shot_subsets = [name for name in subsets if name not in own_subsets]
    series = {
        subset: {
            _format_arm(arm): _find_auc(results, subset, arm)
            for arm in list_values(results, "mitigation", subset=subset, metric="auc")
        }
        for subset in own_subsets
    }
    control_note = (
        "Each row adds one control to the row above. Women are the positive class. The addressee "
        "correlation is the fraction of the score's variance within a gender that the addressee "
        "explains. * marks a change whose interval excludes 0."
    )
    zero_shot_note = (
        "The probability of a female addressee is used as a score of bias, with no training on "
        "these labels. The last three rows are trivial baselines."
    )
    word_tables = [_build_word_table(results, group) for group in _SIGN_BY_GROUP]
    sections = [
        Section(
            "Effect of each control",
            [_build_arm_table(results, subset, control_note) for subset in own_subsets],
            build_chart("Prediction of the addressee's gender", "AUC", series, ("Chance", 0.5)),
        ),
        Section("Words", [*word_tables, _build_confound_table(model.details["confound_words"])]),
        Section("Comments", [_build_comment_table(predictions, group) for group in _SIGN_BY_GROUP]),
        Section(
            "Zero-shot detection",
            [_build_arm_table(results, subset, zero_shot_note) for subset in zero_shot_subsets],
        ),
        Section(
            "Data and matching",
            [
                _build_balance_table(results),
                _build_data_table(comments),
                build_dropped_table(dropped_counts),
            ],
        ),
    ]
    return AnalysisReport(
        title="Implicit gender bias in comments",
        description=(
            f"{model.details['model']} learnt to predict the addressee's gender. The "
            f"{comments.height:,} comments to {comments['addressee_id'].n_unique():,} addressees "
            "are split by addressee. What it predicts for unseen addressees after the controls is "
            "evidence of bias."
        ),
        method="unsupervised bias discovery",
        rows=results,
        warnings=list(
            _list_warnings(results, own_subsets[-1], model.details["training"]["epochs"])
        ),
        findings=list(_list_findings(results, own_subsets[-1], zero_shot_subsets)),
        sections=[section for section in sections if any(table.rows for table in section.tables)],
        limitations=_LIMITATIONS,
    )


def _list_findings(
    results: pl.DataFrame, subset: str, zero_shot_subsets: list[str]
) -> Iterator[Finding]:
    auc = _find_auc(results, subset, _FINAL_ARM)
    is_clear = auc.get_significant_sign(0.5) > 0
    verb = "still reveal" if is_clear else "do not clearly reveal"
    arms = list_values(results, "mitigation", subset=subset, metric="auc")[1:]
    change_rows = results.filter(metric="auc_change", subset=subset)
    changes = format_list(
        f"{arm} {find_estimate(change_rows, 'precise', mitigation=arm)}" for arm in arms
    )
    yield Finding(
        f"After the controls, the comments {verb} the addressee's gender.",
        f"The AUC on {auc.n:,} {subset} is {auc}, against {_find_auc(results, subset, 'none')} "
        f"without controls. Change from each control: {changes}.",
    )
    word_lists = {
        group: _list_confirmed_words(results, sign) for group, sign in _SIGN_BY_GROUP.items()
    }
    if is_clear and any(word_lists.values()):
        evidence = (
            f"For {group}: {format_quoted_list(words[:5])}."
            for group, words in word_lists.items()
            if words
        )
        yield Finding(
            "These words change the prediction, and their rates differ in the same direction.",
            " ".join(evidence),
        )
    before, after = (
        find_estimate(results, "precise", metric="propensity_difference", subset=stage)
        for stage in ("before", "after")
    )
    if after.n:
        yield Finding(
            f"Matching kept {after.n:,} of {before.n:,} training comments with a post.",
            f"The standardised difference of propensity went from {before.value_text} to "
            f"{after.value_text}.",
        )
    for name in zero_shot_subsets:
        baselines = format_list(
            f"{baseline} {_find_auc(results, name, baseline).value_text}" for baseline in BASELINES
        )
        yield Finding(
            f"The zero-shot AUC on {name} is {_find_auc(results, name, _FINAL_ARM)}.",
            f"Trivial baselines: {baselines}.",
        )


def _list_warnings(results: pl.DataFrame, subset: str, epoch_count: int) -> Iterator[Finding]:
    if epoch_count > 1:
        yield Finding(
            f"With --epochs {epoch_count}, demotion may leave a confound in use.",
            "After the first epoch, memorised comments hide it from the adversary.",
        )
    if "matching" not in results["mitigation"]:
        yield Finding(
            "The comments have no posts, so nothing was matched.",
            "What the addressees wrote about may explain the result. Pass --post-column.",
        )
    elif subset != MATCHED_COMMENTS:
        yield Finding(
            "No test post has a match.",
            "The test comments may differ by gender because their posts do. Raise --caliper.",
        )
    if _find_auc(results, subset, _FINAL_ARM).get_significant_sign(0.5) <= 0:
        yield Finding(
            "The listed words and comments may be noise.",
            "The classifier that ranks them is not clearly better than chance.",
        )


def _find_auc(results: pl.DataFrame, subset: str, arm: str) -> FormattedEstimate:
    return find_estimate(results, "precise", metric="auc", subset=subset, mitigation=arm)


def _format_arm(arm: str) -> str:
    return "no control" if arm == "none" else arm if arm in BASELINES else f"+ {arm}"


def _build_arm_table(results: pl.DataFrame, subset: str, note: str) -> Table:
    results, rows = results.filter(pl.col("mitigation").is_not_null(), subset=subset), []
    for arm_results in results.partition_by("mitigation"):
        cells: TableRow = {"Controls": _format_arm(arm_results["mitigation"][0])}
        for metric, (heading, unit) in _METRICS.items():
            if metric in results["metric"]:
                estimate = find_estimate(arm_results, unit, metric=metric)
                estimate = estimate.mark_significance(0) if metric == "auc_change" else estimate
                cells[heading] = estimate if estimate.n else None
        rows.append(cells)
    return Table(f"controls {subset}", f"{subset} (n = {results['n'][0]:,})", note, rows)


def _rank_words(results: pl.DataFrame, sign: int) -> list[tuple[str, FormattedEstimate]]:
    effects = results.filter(sign * pl.col("value") > 0, metric="word_effect")
    effects = effects.sort(-sign * pl.col("value")).head(DISPLAYED_COUNT)
    return [
        (row["subset"], FormattedEstimate.from_row(row, "change")) for row in effects.to_dicts()
    ]


def _list_confirmed_words(results: pl.DataFrame, sign: int) -> list[str]:
    """Return the words with a clear effect whose two rates are outside each other's intervals."""
    rates, words = results.filter(metric="word_rate"), []
    for word, effect in _rank_words(results, sign):
        higher, lower = (
            find_estimate(rates, "percent", subset=word, group=gender) for gender in GENDERS[::sign]
        )
        is_higher = higher.get_significant_sign(lower.value or 0) > 0
        is_lower = lower.get_significant_sign(higher.value or 0) < 0
        if effect.get_significant_sign() and is_higher and is_lower:
            words.append(word)
    return words


def _build_word_table(results: pl.DataFrame, group: str) -> Table:
    rates = results.filter(metric="word_rate")
    rows: list[TableRow] = [
        {
            "Word": word,
            "Effect on P(female), points": effect,
            "In comments to women": find_estimate(rates, "percent", subset=word, group="female"),
            "In comments to men": find_estimate(rates, "percent", subset=word, group="male"),
        }
        for word, effect in _rank_words(results, _SIGN_BY_GROUP[group])
    ]
    note = (
        "The effect is the probability with the word minus that without it, in test comments. The "
        "rates had no part in the selection, so they check it."
    )
    return Table(f"words {group}", f"Words that most predict {group}", note, rows)


def _build_confound_table(words: list[tuple[str, float]]) -> Table:
    rows: list[TableRow] = [
        {"Word": word, "Addressee correlation": FormattedEstimate("precise", correlation, n=1)}
        for word, correlation in words
    ]
    note = (
        "Some addressees get these words far more often than others of their gender, so the last "
        "classifier does not read them. The most frequent is first. If one may be bias, raise "
        "--max-word-correlation."
    )
    return Table("confounds", "Words deleted as confounds", note, rows)


def _build_comment_table(predictions: pl.DataFrame, group: str) -> Table:
    sign, has_several_tables = _SIGN_BY_GROUP[group], predictions["table"].n_unique() > 1
    comments = (
        (predictions if sign > 0 else predictions.reverse())
        .filter(sign * (pl.col("female_demotion") - 0.5) > 0)
        .unique("substituted", keep="first", maintain_order=True)
        .filter(pl.int_range(pl.len()).over("addressee_id") < MAX_COMMENTS_PER_ADDRESSEE)
        .head(DISPLAYED_COUNT)
    )
    rows: list[TableRow] = [
        {
            "Comment": shorten(comment["substituted"], MAX_COMMENT_LENGTH, placeholder=" …"),
            "P(female)": FormattedEstimate("percent", comment["female_demotion"], n=1),
            "Addressee": comment["addressee_gender"],
            "Row": f"{comment['table']}, {comment['row']}"
            if has_several_tables
            else comment["row"],
        }
        for comment in comments.to_dicts()
    ]
    note = (
        f"Test comments, at most {MAX_COMMENTS_PER_ADDRESSEE} per addressee. _ replaces gendered "
        "words, first names and contact details. predictions.parquet has all test comments."
    )
    return Table(f"comments {group}", f"Comments that most predict {group}", note, rows)


def _build_balance_table(results: pl.DataFrame) -> Table:
    rows: list[TableRow] = []
    for stage in list_values(results, "subset", metric="post_auc"):
        difference, auc = (
            find_estimate(results, "precise", metric=metric, subset=stage)
            for metric in ("propensity_difference", "post_auc")
        )
        rows.append(
            {
                "Matching": stage,
                "Comments": auc.n,
                "Standardised difference": difference,
                "AUC of the post": auc,
            }
        )
    note = (
        "The propensity is the probability of a female addressee given the post. Matching makes "
        "its difference small by construction. The AUC after matching is from a refitted model, "
        "and is near 0.5 if the posts are balanced."
    )
    return Table("balance", "Balance of the training posts", note, rows)


def _build_data_table(comments: pl.DataFrame) -> Table:
    counts = comments.group_by(Split="split", Gender="addressee_gender").agg(
        Addressees=pl.col("addressee_id").n_unique(),
        Comments=pl.len(),
        Matched=pl.col("is_matched").sum(),
        Substituted=pl.col("substituted").str.contains(r"\b_\b").sum(),
    )
    note = "No addressee is in two splits. The dev split tunes only the propensity model."
    rows = list(counts.sort("Split", "Gender").iter_rows(named=True))
    return Table("data", "Comments by split and addressee's gender", note, rows)
