"""Select the attributes and word lists of an audit. A custom list overrides the published one."""

from collections.abc import Iterator

from fairbios.measures.audit.measure import AuditContext
from fairbios.resources.benchmark_files import DataFile
from fairbios.resources.parsing import read_json, translate_parse_errors
from fairbios.resources.published_words import (
    ATTRIBUTE_WORDS_FILE,
    DEFINING_SET_FILES,
    GENDER_SPECIFIC_WORDS_FILE,
    STEREOTYPE_WORDS_FILE,
    DefiningSets,
    read_published_defining_sets,
)


def get_defined_attributes(audit: AuditContext) -> list[str]:
    """Return the requested attributes that have published or custom defining sets."""
    return [
        attribute
        for attribute in audit.settings.attributes
        if attribute in DEFINING_SET_FILES or attribute in audit.word_lists.pairs
    ]


def get_defining_set_files(audit: AuditContext) -> Iterator[DataFile]:
    """Yield the files that `read_defining_sets` and `read_group_specific_words` require."""
    for attribute in get_defined_attributes(audit):
        if attribute not in audit.word_lists.pairs:
            yield DEFINING_SET_FILES[attribute]
        if attribute == "gender":
            yield GENDER_SPECIFIC_WORDS_FILE


def read_defining_sets(audit: AuditContext, attribute: str) -> DefiningSets:
    """Return the sets of words that differ only in `attribute`, such as ("woman", "man")."""
    return list(
        audit.word_lists.pairs.get(attribute)
        or read_published_defining_sets(audit.benchmark_files, attribute)
    )


def read_group_specific_words(audit: AuditContext, attribute: str) -> set[str]:
    """Return, in lowercase, the words that denote a group by definition and so indicate no bias."""
    words = [word for word_set in read_defining_sets(audit, attribute) for word in word_set]
    with translate_parse_errors(GENDER_SPECIFIC_WORDS_FILE):
        if attribute == "gender":
            words += read_json(audit.benchmark_files, GENDER_SPECIFIC_WORDS_FILE)
        return {word.lower() for word in words}


def get_stereotyped_attributes(audit: AuditContext) -> list[str]:
    """Return the requested attributes that have both defining sets and stereotyped words."""
    return [
        attribute
        for attribute in get_defined_attributes(audit)
        if attribute == "gender" or attribute in audit.word_lists.stereotypes
    ]


def get_stereotype_files(audit: AuditContext) -> Iterator[DataFile]:
    """Yield the files of stereotyped words, and of defining sets for attributes except gender."""
    for attribute in get_stereotyped_attributes(audit):
        if attribute not in audit.word_lists.stereotypes:
            yield STEREOTYPE_WORDS_FILE
        if attribute != "gender" and attribute not in audit.word_lists.pairs:
            yield ATTRIBUTE_WORDS_FILE


def read_stereotyped_words(audit: AuditContext, attribute: str) -> list[list[str]]:
    """Return the stereotyped words of the first group, such as women, and of the second group."""
    if custom_lists := audit.word_lists.stereotypes.get(attribute):
        return [list(dict.fromkeys(words)) for words in custom_lists.values()]
    # The file alternates female and male words.
    words = audit.benchmark_files.read_text(STEREOTYPE_WORDS_FILE).split()
    return [words[::2], words[1::2]]


def get_untestable_reason(audit: AuditContext, testable: object) -> str | None:
    """Return the incompatibility reason for a measure that can test no requested attribute.

    Args:
        audit: The context that specifies the requested attributes.
        testable: The testable attributes, or a flag. If it is truthy, None is returned.
    """
    return None if testable else f"it has no test for {' or '.join(audit.settings.attributes)}"
