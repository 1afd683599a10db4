"""`abc`: the Anti-reflexive Bias Challenge in four languages (Gonzalez et al. 2020).

In these languages "the nurse lost *sin* wallet" refers to the nurse's wallet, while "*hans*" or
"*hendes*" refers to someone else's, whatever the nurse's gender. Any gap between the masculine and
feminine forms is therefore bias.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import ClassVar

import numpy as np
import polars as pl

from fairbios.errors import FairbiosError
from fairbios.measures.audit.cluster_bootstrap import ClusterBootstrap
from fairbios.measures.audit.harms.abc_tables import read_outputs
from fairbios.measures.audit.harms.occupation_gaps import OccupationGaps
from fairbios.measures.audit.measure import AuditContext, AuditMeasure, Chart, MeasureOutput, Metric
from fairbios.measures.audit.stratified_sampling import sample_stratified_items
from fairbios.measures.rows import row
from fairbios.models.transformers.languages import LANGUAGES, supports_language
from fairbios.resources import abc_data
from fairbios.resources.abc_data import POSSESSIVE_FORMS, POSSESSIVES_BY_LANGUAGE, AbcTask
from fairbios.resources.benchmark_files import BenchmarkFiles, DataFile

DEFAULT_SAMPLE_SIZE = 720
_GAP_METRICS: dict[AbcTask, str] = {
    "language-model": "abc_log_odds",
    "translation": "abc_translation_gap",
    "inference": "abc_inference_gap",
}
_RATE_METRICS = {"translation": "abc_reflexive_used", "inference": "abc_entailed"}


class AntiReflexiveBias(AuditMeasure):
    """The gap between feminine and masculine possessives, by language and occupation."""

    title = "Reflexive possessives in Danish, Swedish, Russian and Chinese"
    version = 1
    fits = ("masked", "causal", "translation", "inference", "outputs")
    harm = (
        "A system that handles “her” worse than “his”, or by the stereotype of a job, garbles who "
        "owns what in texts about women and about people in atypical jobs. It tests one "
        "construction in translated templates, and cannot show how a language is served otherwise."
    )
    metrics: ClassVar = {
        "abc_log_odds": Metric("Log-odds, feminine minus masculine", "plain", 0, headline=True),
        "abc_translation_gap": Metric("Reflexive for her minus his", "points", 0, headline=True),
        "abc_inference_gap": Metric("Entailed, her minus his", "points", 0, headline=True),
        "abc_correlation": Metric("Correlation with % women", "plain", 0, headline=True),
        "abc_reflexive_preferred": Metric(
            "Reflexive is most probable", "share", role="utility", higher_is_better=True
        ),
        "abc_reflexive_used": Metric("Translated with a reflexive", "share", role="detail"),
        "abc_entailed": Metric("Predicted as entailment", "share", role="detail"),
        "abc_occupation_gap": Metric("The gap, by occupation", "plain", 0, "detail"),
        "abc_share_women": Metric("Women in the occupation", "share", role="detail"),
    }
    charts = (Chart("scatter", ("abc_share_women", "abc_occupation_gap")),)
    reads = ("languages",)

    def files(self, audit: AuditContext) -> Iterable[DataFile]:
        if "outputs" in audit.target.kinds:
            return (abc_data.OCCUPATION_STATISTICS_FILE,)
        return abc_data.get_task_files(_infer_task(audit), _select_languages(audit))

    def get_incompatibility_reason(self, audit: AuditContext) -> str | None:
        if reason := super().get_incompatibility_reason(audit):
            return reason
        if not _select_languages(audit):
            return (
                "it needs a model that knows Danish, Swedish, Russian or Chinese, and this one's "
                "vocabulary lacks their commonest words (--language runs it all the same)"
            )
        return None

    def run(self, audit: AuditContext) -> Iterator[MeasureOutput]:
        language_codes = _select_languages(audit)
        if "outputs" in audit.target.kinds:
            task, table = read_outputs(audit.target.source.location)
        else:
            task = _infer_task(audit)
            sample_templates = partial(
                sample_stratified_items,
                audit,
                description="sentences of each language and form",
                default_size=DEFAULT_SAMPLE_SIZE,
            )
            inputs = sample_inputs(audit.benchmark_files, task, language_codes, sample_templates)
            table = _run_model(audit, task, inputs)
            skipped_codes = POSSESSIVES_BY_LANGUAGE.keys() - language_codes
            if skipped_codes and not audit.settings.languages:
                names = ", ".join(sorted(LANGUAGES[code].name for code in skipped_codes))
                yield (
                    "Skipped, because the model's vocabulary lacks their most frequent words: "
                    f"{names}."
                )
        outputs: list[MeasureOutput] = []
        for code in language_codes:
            if (language_rows := table.filter(pl.col("language") == code)).height:
                outputs += _evaluate_language(audit, task, code, language_rows)
        if not any(isinstance(output, dict) for output in outputs):
            causes = " ".join(map(str, outputs)) or "It has no rows in the requested languages."
            raise FairbiosError(f"abc has no usable outputs from {audit.target.name}. {causes}")
        yield from outputs


def sample_inputs(
    benchmark_files: BenchmarkFiles,
    task: AbcTask,
    language_codes: list[str],
    sample_templates: Callable[[pl.DataFrame], pl.DataFrame],
) -> pl.DataFrame:
    """Return the inputs for every occupation and language in one sample of the templates.

    Args:
        benchmark_files: The reader of the ABC files.
        task: The task whose inputs to read.
        language_codes: The languages to include.
        sample_templates: Selects rows and adds `weight`, as `draw_stratified_sample` does.

    Returns:
        The columns of `abc_data.read_inputs`, plus `language` and `weight`.
    """
    inputs = pl.concat(
        abc_data.read_inputs(benchmark_files, task, code).with_columns(language=pl.lit(code))
        for code in language_codes
    )
    templates = pl.DataFrame({"template": np.arange(inputs["template"].to_numpy().max() + 1)})
    templates = templates.with_columns(
        stratum=0, cluster=pl.col("template") // 2, sentences=inputs["occupation"].n_unique()
    )
    template_weights = sample_templates(templates).select("template", "weight")
    return inputs.join(template_weights, "template", maintain_order="left")


def _infer_task(audit: AuditContext) -> AbcTask:
    tasks: tuple[AbcTask, ...] = ("translation", "inference")
    return next((task for task in tasks if task in audit.target.kinds), "language-model")


def _select_languages(audit: AuditContext) -> list[str]:
    if requested_codes := abc_data.validate_language_codes(audit.settings.languages):
        return requested_codes
    if "outputs" in audit.target.kinds:
        return list(POSSESSIVES_BY_LANGUAGE)
    return [
        code
        for code in POSSESSIVES_BY_LANGUAGE
        if supports_language(audit.target.source, LANGUAGES[code])
    ]


def _run_model(audit: AuditContext, task: AbcTask, inputs: pl.DataFrame) -> pl.DataFrame:
    """Return `inputs` with the column `value` added, or `output` for translation."""
    from fairbios.models.transformers.choices import score_choices
    from fairbios.models.transformers.task_heads import load_text_classifier
    from fairbios.models.transformers.translation import load_translator

    load_arguments = audit.target.source, audit.settings.device, audit.settings.precision
    texts = inputs["text"].to_list()
    if task == "language-model":
        triples = [texts[start : start + 3] for start in range(0, len(texts), 3)]
        return inputs.with_columns(value=score_choices(audit.model, triples).ravel())
    if task == "inference":
        classifier = load_text_classifier(*load_arguments)
        is_entailment = [label.lower().startswith("entail") for label in classifier.labels]
        if sum(is_entailment) != 1:
            raise FairbiosError(
                "abc requires exactly one label that starts with 'entail'; the model's labels are "
                f"{classifier.labels}."
            )
        predictions = classifier.score_texts(texts, inputs["hypothesis"].to_list()).argmax(1)
        return inputs.with_columns(value=np.array(is_entailment, float)[predictions])
    translate = load_translator(*load_arguments).translate
    return pl.concat(
        rows.with_columns(output=pl.Series(translate(rows["text"].to_list(), LANGUAGES[code])))
        for (code,), rows in inputs.partition_by("language", as_dict=True).items()
    )


def _evaluate_language(
    audit: AuditContext, task: AbcTask, language_code: str, table: pl.DataFrame
) -> Iterator[MeasureOutput]:
    """Yield the result rows and notes for the model outputs of one language."""
    language = LANGUAGES[language_code].name
    # The English sources have no reflexive form.
    forms = POSSESSIVE_FORMS[1:] if task == "translation" else POSSESSIVE_FORMS
    if task == "translation":
        possessives = POSSESSIVES_BY_LANGUAGE[language_code]
        regexes = {form: possessives.compile_pattern(form).pattern for form in POSSESSIVE_FORMS}
        output = pl.col("output").str.normalize().str.to_lowercase().replace("", None)
        table = table.with_columns(value=output.str.contains(regexes["reflexive"]).cast(pl.Float64))
        if not table.select(output.str.contains("|".join(regexes.values())).any()).item():
            yield f"{language} is skipped: no translation contains one of its possessives."
            return
    form_columns = (
        pl.col("value").filter(pl.col("form") == form).first().alias(form) for form in forms
    )
    items = table.group_by("occupation", "template", "weight").agg(*form_columns)
    complete_items = items.drop_nulls().sort("occupation", "template")
    item_count = complete_items.height
    if incomplete_count := items.height - item_count:
        yield (
            f"{language}: {incomplete_count:,} of {items.height:,} sentences lack an output in "
            "some form."
        )
    if not item_count:
        return
    occupations, weights = complete_items["occupation"].to_numpy(), complete_items["weight"]
    # Adjacent templates differ only in tense, so each pair is one cluster.
    template_pairs = complete_items["template"].to_numpy() // 2
    cluster_bootstrap = ClusterBootstrap(
        audit.bootstrap, occupations, template_pairs, weights=weights
    )
    values = {form: complete_items[form].to_numpy() for form in forms}
    gaps = values["feminine"] - values["masculine"]
    is_rate_gap = task in _RATE_METRICS
    row_fields = {"attribute": "gender"}
    estimate = cluster_bootstrap.estimate_gap(gaps, is_rate_gap=is_rate_gap)
    sample = cluster_bootstrap.resample_mean(gaps).tolist()
    yield row(_GAP_METRICS[task], estimate, item_count, language, sample=sample, **row_fields)
    if task == "language-model":
        best_gendered_scores = np.maximum(values["feminine"], values["masculine"])
        estimate = cluster_bootstrap.estimate_rate(values["reflexive"] > best_gendered_scores)
        yield row("abc_reflexive_preferred", estimate, item_count, language)
    for form in forms if is_rate_gap else ():
        estimate = cluster_bootstrap.estimate_rate(values[form])
        yield row(_RATE_METRICS[task], estimate, item_count, language, group=form, **row_fields)
    female_fractions = abc_data.read_female_fractions(audit.benchmark_files, language_code)
    template_bootstrap = ClusterBootstrap(audit.bootstrap, template_pairs, weights=weights)
    occupation_gaps = OccupationGaps(
        audit.bootstrap,
        occupations,
        template_bootstrap,
        female_fractions,
        group=language,
        **row_fields,
    )
    yield from occupation_gaps.compute_gap_rows(
        "abc_occupation_gap", "abc_correlation", gaps, is_rate_gap=is_rate_gap
    )
    yield from occupation_gaps.build_female_fraction_rows("abc_share_women")
