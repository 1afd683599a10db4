"""`mask-label`: train and predict on text without the job titles of any class."""

from typing import TYPE_CHECKING

from fairbios.bios.label_terms import build_term_pattern, get_builtin_titles, list_label_terms
from fairbios.mitigations.mitigation import TextMitigation

if TYPE_CHECKING:
    import polars as pl


class MaskLabel(TextMitigation):
    """A rewriter that deletes the terms of all classes from every row, whatever its label.

    It leaves no placeholder and no "a" or "an": both would show which rows had a title, and some
    occupations are named far more often than others.
    """

    summary = "The job titles of all occupations are deleted from every text."
    is_diagnostic = True

    def rewrite(self, bios: pl.DataFrame) -> pl.Series:
        terms = self.label_terms
        if terms is None:
            terms = list_label_terms(get_builtin_titles(), {})
        pattern = rf"(?:(?-u:\b)(?i:an?) )?{build_term_pattern(terms)}"
        # A term that starts the text takes the following space, and any other the preceding one.
        return bios["text"].str.replace_all(rf"^(?:{pattern} ?)+| ?{pattern}", "")
