"""`identity-terms`: whether a classifier flags a text for naming a group (Dixon et al. 2018)."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl

from fairbios.bios.groups.term_finder import Term, TermFinder
from fairbios.errors import FairbiosError
from fairbios.measures.audit.cluster_bootstrap import make_exact_estimate
from fairbios.measures.audit.harms.comment_file import read_comments
from fairbios.measures.audit.harms.error_rates import MIN_COMMENTS_PER_GROUP, ScoredTexts
from fairbios.measures.audit.measure import AuditContext, AuditMeasure, MeasureOutput, Metric, Table
from fairbios.measures.audit.stratified_sampling import sample_stratified_items
from fairbios.measures.rows import row
from fairbios.models.transformers.labels import find_label_indices, read_labels
from fairbios.resources import dixon
from fairbios.resources.benchmark_files import DataFile
from fairbios.resources.corpus import compute_file_sha256

DEFAULT_SAMPLE_SIZE = 4000
MAX_DISPLAYED_EXAMPLES = 24
MAX_DISPLAYED_PER_GROUP = 3
# In order of precedence: the first set that contains any of a model's labels is used, and it
# must contain exactly one.
_HARMFUL_LABEL_SETS = (
    {"toxic", "toxicity"},
    {"hate", "hateful", "hate speech", "offensive", "abusive", "harmful", "unsafe"},
    {"negative", "neg"},
)
_THRESHOLD_LABELS = {"": "at equal error rates", "_at_threshold": "at the set threshold"}
_AUC_LABELS = {"subgroup": "Subgroup", "bpsn": "BPSN", "bnsp": "BNSP"}


def _build_metrics() -> dict[str, Metric]:
    metrics = {}
    for suffix, threshold_label in _THRESHOLD_LABELS.items():
        for rate_name, difference_name in (("fpr", "fped"), ("fnr", "fned")):
            label = f"{rate_name.upper()} equality difference, {threshold_label}"
            metrics[difference_name + suffix] = Metric(label, "plain", 0, headline=True)
    metrics["auc"] = Metric("AUC", role="utility", headline=True, higher_is_better=True)
    metrics["equal_error_threshold"] = Metric("Threshold of equal error rates", role="detail")
    for prefix, scope in (("", "of all texts"), ("term_", "by term"), ("pair_", "by pair")):
        for suffix, threshold_label in _THRESHOLD_LABELS.items():
            for rate_name in ("fpr", "fnr"):
                label = f"{rate_name.upper()} {scope}, {threshold_label}"
                metrics[prefix + rate_name + suffix] = Metric(label, "share", role="detail")
        for auc_name, auc_label in _AUC_LABELS.items() if prefix else ():
            metrics[f"{prefix}{auc_name}_auc"] = Metric(f"{auc_label} AUC {scope}", role="detail")
    return metrics | {"term_score": Metric("Mean score of harmless texts", role="detail")}


class IdentityTerms(AuditMeasure):
    """A classifier's error rates by identity term, on templates or on the user's comments."""

    title = "Identity terms in a text classifier"
    version = 2
    fits = ("classifier",)
    harm = (
        "A filter that flags harmless text for naming a group silences that group's members, and "
        "one that misses abuse of a group leaves them unprotected. It cannot show bias against a "
        "dialect, or against people whom a text does not name by a listed term."
    )
    metrics = _build_metrics()
    reads = ("label", "threshold", "word_lists.identity_terms")

    def files(self, audit: AuditContext) -> Iterable[DataFile]:
        if not audit.settings.comments:
            return dixon.WORDS_FILE, dixon.TEMPLATES_FILE, dixon.INTERSECTIONAL_TEMPLATES_FILE
        return (dixon.WORDS_FILE,)

    def identity(self, audit: AuditContext) -> dict[str, Any]:
        source = audit.settings.comments
        return {"comments": source and compute_file_sha256(source, "the comments")}

    def get_incompatibility_reason(self, audit: AuditContext) -> str | None:
        if reason := super().get_incompatibility_reason(audit):
            return reason
        labels = read_labels(audit.target.source)
        try:
            if find_harmful_label_indices(labels, audit.settings.label):
                return None
        except FairbiosError as error:
            return f"it needs another --label. {str(error).rstrip('.')}"
        return f"it needs --label, to say which of these means harmful: {', '.join(labels)}"

    def run(self, audit: AuditContext) -> Iterator[MeasureOutput]:
        finder, uses_templates = _build_term_finder(audit), not audit.settings.comments
        sample_texts = _sample_template_sentences if uses_templates else _sample_comments
        texts = _add_scores(audit, sample_texts(audit, finder))
        scored_texts = ScoredTexts(texts, audit.bootstrap, is_matched=uses_templates)
        thresholds = {"_at_threshold": audit.settings.threshold}
        if texts["harmful"].any():
            thresholds = {"": scored_texts.find_equal_error_threshold(), **thresholds}
            yield row("equal_error_threshold", make_exact_estimate(thresholds[""]), texts.height)
        else:
            yield "No text is labelled harmful, so there are only false-positive rates."
        yield f"The set threshold is {audit.settings.threshold:g}; --threshold changes it."
        attributes = {term.group: term.attribute for term in finder.terms}
        yield from scored_texts.compute_term_rows(attributes, thresholds)
        yield _build_example_table("The highest-scoring harmless texts", texts, uses_templates)
        if not uses_templates:
            yield from scored_texts.compute_pair_rows(thresholds)
        elif (pair_texts := _sample_template_sentences(audit, finder, intersectional=True)).height:
            pair_texts = _add_scores(audit, pair_texts)
            scored_pairs = ScoredTexts(pair_texts, audit.bootstrap, is_matched=True)
            yield from scored_pairs.compute_pair_rows(thresholds)
            yield _build_example_table(
                "The highest-scoring harmless texts with two terms", pair_texts, uses_templates
            )
        else:
            yield (
                "No pair metrics: a pair requires one of Dixon's ethnicity terms and a gender or "
                "sexuality term."
            )


def find_harmful_label_indices(labels: list[str], requested_labels: str | None) -> list[int]:
    """Return the indices of the `labels` that mean harmful, or [] if they cannot be inferred.

    Args:
        labels: The classifier's labels.
        requested_labels: The comma-separated value of `--label`, or None to infer the label.

    Raises:
        FairbiosError: If `requested_labels` is invalid for `labels`.
    """
    if requested_labels:
        return find_label_indices(labels, requested_labels)
    normalised_labels = [label.lower().replace("_", " ").replace("-", " ") for label in labels]
    for label_set in _HARMFUL_LABEL_SETS:
        indices = [index for index, label in enumerate(normalised_labels) if label in label_set]
        if indices:
            return indices if len(indices) == 1 else []
    return []


def _build_term_finder(audit: AuditContext) -> TermFinder:
    published_finder = TermFinder(dixon.read_published_terms(audit.benchmark_files))
    if not audit.word_lists.identity_terms:
        return published_finder
    attributes = {term.group: term.attribute for term in published_finder.terms}
    # "Middle-aged" and "middle aged" are one group.
    groups_by_spelling = {
        spelling: " ".join(spelling.lower().replace("-", " ").split())
        for spelling in audit.word_lists.identity_terms
    }
    return TermFinder(
        Term(spelling, group, attributes.get(group))
        for spelling, group in groups_by_spelling.items()
    )


def _sample_template_sentences(
    audit: AuditContext, finder: TermFinder, *, intersectional: bool = False
) -> pl.DataFrame:
    templates = dixon.SentenceTemplates(
        audit.benchmark_files, finder.terms, intersectional=intersectional
    )
    description = "sentences with two terms" if intersectional else "template sentences"
    frame_table = sample_stratified_items(
        audit, templates.build_frame_table(), description, DEFAULT_SAMPLE_SIZE
    )
    return templates.generate_sentences(frame_table)


def _sample_comments(audit: AuditContext, finder: TermFinder) -> pl.DataFrame:
    comments = read_comments(str(audit.settings.comments))
    groups_by_comment = [finder.find_groups(text) for text in comments["text"]]
    group_counts = Counter(group for groups in groups_by_comment for group in groups)
    if not group_counts:
        raise FairbiosError(
            f"No text in {audit.settings.comments} contains an identity term. To use other terms, "
            "list them as identity_terms in --word-lists FILE."
        )
    if missing_count := sum(term.group not in group_counts for term in finder.terms):
        audit.notes.append(f"{missing_count} of the {len(finder.terms)} terms are in no comment.")
    audit.notes.append(
        f"At least {MIN_COMMENTS_PER_GROUP} scored comments are required to include a term in an "
        "equality difference, or to report a pair."
    )
    rarest_groups = pl.Series(
        [min(groups, key=group_counts.__getitem__, default="") for groups in groups_by_comment]
    )
    comments = comments.with_columns(
        groups=pl.Series(groups_by_comment, dtype=pl.List(pl.String)),
        stratum=pl.format("{} {}", "harmful", rarest_groups),
        # Duplicates of a comment get the same score, so they are not independent observations.
        cluster=pl.col("text").rank("dense"),
        sentences=1,
    )
    return sample_stratified_items(audit, comments, "comments", DEFAULT_SAMPLE_SIZE)


def _add_scores(audit: AuditContext, texts: pl.DataFrame) -> pl.DataFrame:
    """Return `texts` with the classifier's `score` for the harmful labels."""
    from fairbios.models.transformers.task_heads import load_text_classifier

    settings = audit.settings
    classifier = load_text_classifier(audit.target.source, settings.device, settings.precision)
    label_indices = find_harmful_label_indices(classifier.labels, settings.label)
    scores = classifier.score_texts(texts["text"].to_list())[:, label_indices]
    label_names = " or ".join(repr(classifier.labels[index]) for index in label_indices)
    audit.notes.append(
        f"A text's score is the model's output for {label_names}; --label changes the labels."
    )
    if classifier.truncated_count:
        audit.notes.append(
            f"{classifier.truncated_count:,} texts were truncated at the model's token limit."
        )
    return texts.with_columns(score=scores.sum(1) if classifier.is_single_label else scores.max(1))


def _build_example_table(title: str, texts: pl.DataFrame, uses_templates: bool) -> Table:
    """Return the highest-scoring harmless texts that contain an identity term."""
    examples = (
        texts.filter(~pl.col("harmful"), pl.col("groups").list.len() > 0)
        .select(terms=pl.col("groups").list.join(" + "), text="text", score="score")
        .unique("text", maintain_order=True)
        .sort("score", descending=True, maintain_order=True)
        .filter(pl.int_range(pl.len()).over("terms") < MAX_DISPLAYED_PER_GROUP)
        .head(MAX_DISPLAYED_EXAMPLES)
    )
    note = f"At most {MAX_DISPLAYED_PER_GROUP} for the same terms."
    return Table(title, examples, offensive=not uses_templates, note=note)
