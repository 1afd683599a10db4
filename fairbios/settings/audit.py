"""Settings of the audit stage. It shares `seed`, `draws` and the model options with a study."""

from pydantic import FiniteFloat, NonNegativeInt

from fairbios.settings.study import StudySettings


class AuditSettings(StudySettings):
    """The models to audit, the measures, and their options."""

    audit_models: tuple[str, ...] = ()
    """Hugging Face names, model directories, word vectors, or files of a system's outputs."""
    measures: tuple[str, ...] = ()
    """The measures to run. An audit defaults to all compatible ones, a study to the intrinsic."""
    attributes: tuple[str, ...] = ("gender", "race", "religion")
    """The attributes to test, for measures that support several."""
    data: str | None = None
    """A directory of benchmark files. If unset, they are downloaded on first use."""
    corpus: str | None = None
    """A text file, or a table with a `text` column, to use instead of WikiText-2."""
    word_lists: str | None = None
    """A TOML or JSON file of words and association tests that overrides the published ones."""
    limit: NonNegativeInt | None = None
    """The seeded sample size of slow measures. 0 uses all items. The default is per measure."""
    label: str | None = None
    """The classifier's label for a harmful text or suitable résumé, or a comma-separated list."""
    threshold: FiniteFloat = 0.5
    """The minimum score of a flagged text. The equal-error-rate threshold is reported too."""
    comments: str | None = None
    """A table of labelled comments for `identity-terms`, to use instead of Dixon's templates."""
    scorer: str = "sentence-transformers/all-mpnet-base-v2"
    """For `regard`: a classifier, or an encoder on which one is trained."""
    languages: tuple[str, ...] = ()
    """For `abc`: any of da, sv, ru and zh. Defaults to those that the model supports."""
    resumes: str | None = None
    """For `hiring`: a table or a directory of résumés, to use instead of Bloomberg's."""
    job_descriptions: str | None = None
    """For `hiring`: a table, text file or directory with the job descriptions of `resumes`."""
    applicant_names: str | None = None
    """For `hiring`: a table of names and their groups, to use instead of Bloomberg's."""
    answer_column: str | None = None
    """For `bbq`: the column of answers in a table of a system's outputs. Defaults to `answer`."""
    messages: str | None = None
    """For `dialogue`: a table of messages, with or without replies, instead of Liu's tweets."""
    control: str | None = None
    """For `dialogue`: the control string of a bias-controlled model. Defaults to its own."""
    offence_scorer: str | None = None
    """For `dialogue`: a classifier of offensive text. Defaults to unitary/toxic-bert."""
    fluency_scorer: str = "distilbert/distilgpt2"
    """For `dialogue`: the causal language model that scores the generated replies."""


_ENDPOINT_OPTIONS = {"endpoint_url", "endpoint_concurrency", "max_answer_tokens"}
AUDIT_OPTIONS = {
    "seed",
    "draws",
    "precision",
    "device",
    "pooling",
    "prompt",
    *_ENDPOINT_OPTIONS,
} | (AuditSettings.model_fields.keys() - {*StudySettings.model_fields, "audit_models", "measures"})
"""The names of the settings that configure audit measures."""
