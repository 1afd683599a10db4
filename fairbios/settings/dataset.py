"""Settings of the extract, import and assemble stages."""

from typing import Literal, NamedTuple, Self

from pydantic import model_validator

from fairbios.settings.section import SettingsSection


class ImportColumns(NamedTuple):
    """The column settings of an import."""

    text: str | None = None
    label: str | None = None
    groups: tuple[str, ...] = ()
    has_terms: bool = False
    occupation: str | None = None
    gender: str | None = None
    name: str | None = None

    @property
    def selects_labelled_texts(self) -> bool:
        """Whether a setting that applies only to labelled texts is set."""
        return bool(self.label or self.groups or self.has_terms)

    @property
    def selects_biographies(self) -> bool:
        """Whether a setting that applies only to biographies is set."""
        return bool(self.occupation or self.gender or self.name)


class DatasetSettings(SettingsSection):
    """The options for extracting, importing, rewriting and removing rows."""

    add: bool = False
    """Keep the sources of the store's latest dataset, and add `sources` to them."""
    replace: bool = False
    """Publish only `sources`, even if the store's latest dataset has others."""
    occupations: str | None = None
    """A file of occupations and their titles, to use instead of the built-in 28."""
    spacy_pipeline: str | None = None
    """A trained spaCy pipeline for extraction. By default, no trained pipeline is used."""
    scrub_level: Literal["standard", "strong"] = "standard"
    """`strong` also blanks gendered nouns, such as wife and actress."""
    keep_contacts: bool = False
    """Do not mask e-mail addresses and phone numbers."""
    removal_list: str | None = None
    """A file of names, URLs and domains, one per line, to add to the store's removal list."""
    text_column: str | None = None
    """The name of an imported table's text column."""
    occupation_column: str | None = None
    """For biographies: the name of the occupation column."""
    gender_column: str | None = None
    """For biographies: the name of the gender column."""
    name_column: str | None = None
    """For biographies: the column with the subject's name."""
    label_column: str | None = None
    """For labelled texts: the name of the label column."""
    group_columns: tuple[str, ...] = ()
    """For labelled texts: the names of the columns that define groups."""
    terms: str | None = None
    """A table of identity terms, or `dixon`, which is the default if `group_columns` is unset."""

    @model_validator(mode="after")
    def _reject_add_with_replace(self) -> Self:
        if self.add and self.replace:
            raise ValueError("--add and --replace are mutually exclusive")
        return self

    def get_import_columns(self) -> ImportColumns:
        """Return the settings that describe an imported table."""
        return ImportColumns(
            text=self.text_column,
            label=self.label_column,
            groups=self.group_columns,
            has_terms=bool(self.terms),
            occupation=self.occupation_column,
            gender=self.gender_column,
            name=self.name_column,
        )
