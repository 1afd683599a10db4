"""Warns of texts that a fixed system truncated, gave no class, or may have been trained on."""

from collections import Counter
from collections.abc import Iterator

from fairbios.measures.statistics.training_overlap import compute_overlap_z_score
from fairbios.report.components.text import Finding, format_list
from fairbios.report.study.results import ArmResults, StudyResults

# A one-sided p-value of 0.001.
MAX_OVERLAP_Z_SCORE = 3.09


def build_system_warnings(study: StudyResults) -> Iterator[Finding]:
    """Yield the warnings about each fixed system of `study`."""
    seed_count = len(study.details.get("seeds", [0]))
    for results in study.model_results:
        counts_by_arm = {arm.mitigation: _sum_counts(arm, seed_count) for arm in results.arms}
        baseline = counts_by_arm["none"]
        total = f"{baseline['evaluated']:,} evaluated texts"
        if any(c["unparseable"] or c["unparseable_swapped"] for c in counts_by_arm.values()):
            other_counts = [
                f"{counts['unparseable']:,} with {name}"
                for name, counts in counts_by_arm.items()
                if counts["unparseable"] != baseline["unparseable"]
            ]
            yield Finding(
                f"{results.model} has unparseable answers: {baseline['unparseable']:,} of {total}, "
                f"and {baseline['unparseable_swapped']:,} of their counterfactuals.",
                "These state no class of the dataset, and count as incorrect. A gap is small if "
                "few answers are correct."
                + (f" In other arms: {format_list(other_counts)}." if other_counts else ""),
            )
        if baseline["truncated"]:
            yield Finding(
                f"{results.model} read only the start of {baseline['truncated']:,} of {total}.",
                "They exceed its token limit.",
            )
        yield from _build_overlap_warnings(results.model, baseline, bool(study.settings["folds"]))


def _build_overlap_warnings(model: str, counts: Counter[str], has_folds: bool) -> Iterator[Finding]:
    """Yield a warning if the study relies on rows that the system seems to be trained on."""
    correct_counts, row_counts = (
        [counts[f"{split}_split_{name}"] for split in ("train", "other")]
        for name in ("correct", "rows")
    )
    if compute_overlap_z_score(correct_counts, row_counts) > MAX_OVERLAP_Z_SCORE:
        consequence = (
            "The folds evaluate those rows, so accuracy is overstated and gaps are understated. "
            "Omit --folds."
            if has_folds
            else "The baseline’s results are unaffected, but arms were selected and decision rules "
            "fitted on those rows. Import a dev split that it was not trained on."
        )
        yield Finding(
            f"{model} appears to have been trained on the train split.",
            f"Its accuracy is {correct_counts[0] / row_counts[0]:.1%} there, and "
            f"{correct_counts[1] / row_counts[1]:.1%} on the other rows. {consequence}",
        )


def _sum_counts(arm: ArmResults, seed_count: int) -> Counter[str]:
    """Return the counts over the folds of the first seed, which are empty for a trained model."""
    fits = arm.record["training"]
    counts: Counter[str] = Counter()
    for fit in fits[: len(fits) // seed_count]:
        counts.update(fit.get("system", {}))
    return counts
