"""Find gendered pronouns and honorifics, excluding homographs (MS, MR scan, HER-2, "to miss")."""

from fairbios.bios.text.word_classes import FUNCTION_WORDS, WORD_CLASSES
from fairbios.bios.text.word_sequence import WordSequence

GENDER_BY_PRONOUN = dict.fromkeys(["she", "her", "hers", "herself"], "F") | dict.fromkeys(
    ["he", "him", "his", "himself"], "M"
)
GENDER_BY_HONORIFIC = dict.fromkeys(["ms", "mrs", "miss", "dame", "madam"], "F") | dict.fromkeys(
    ["mr", "mister", "sir"], "M"
)
GENDER_BY_WORD = GENDER_BY_PRONOUN | GENDER_BY_HONORIFIC
CONTEXTUAL_HONORIFIC_COUNTERPARTS = {
    **{"father": "mother", "brother": "sister", "lord": "lady", "monsieur": "madame", "fr": "sr"},
    **{"mother": "father", "sister": "brother", "lady": "lord", "madame": "monsieur", "mme": "mr"},
}
"""Words that are honorifics only before the subject's name, mapped to their counterparts."""

_PREPOSITIONS = ("in", "of", "for", "to", "across")
_NON_NAME_WORDS = (
    FUNCTION_WORDS - WORD_CLASSES["function_word_names"] - {"a", "i"}
    | WORD_CLASSES["after_abbreviations"]
)


def find_gendered_indices(words: WordSequence) -> list[int]:
    """Return the indices of the gendered pronouns and honorifics in `words`."""
    return [
        index
        for index in words.find_indices(GENDER_BY_WORD.keys())
        if (word := words.lower[index]) in GENDER_BY_WORD  # Not "hé"
        and (_is_pronoun if word in GENDER_BY_PRONOUN else _is_honorific)(words, index)
    ]


def follows_title(words: WordSequence, index: int) -> bool:
    """Return whether a title, such as Dr or Ms, precedes the word at `index`."""
    word = words.lower[index - 1]
    if word not in WORD_CLASSES["titles"] or not words.is_capitalised(index - 1):
        return False
    is_title = word not in GENDER_BY_HONORIFIC or _is_honorific(words, index - 1)
    return is_title and words.continues_name(index)


def _is_pronoun(words: WordSequence, index: int) -> bool:
    original_word, word = words.original[index], words.lower[index]
    if word == "he" and words.lower[index - 1] == "s" and words.separators[index] in ("/", ")"):
        return False  # "s/he" and "(s)he" are generic.
    next_word = words.lower[index + 1]
    if original_word == word:
        return not (word == "her" and next_word in ("2", "neu") and words.is_hyphenated(index))
    if word in ("her", "his", "him") and next_word in WORD_CLASSES["after_acronyms"]:
        # A pronoun in "His department grew", but not in "the HIS department" or "Her Majesty".
        return original_word.istitle() and not (
            next_word in ("bundle", "purkinje") or words.is_capitalised(index + 1)
        )
    if word == "her" and next_word.isdigit():
        is_assay_name = words.lower[index + 2] in ("neu", "positive", "negative")
        is_receptor = original_word.isupper() and next_word in "1234"
        if is_assay_name or is_receptor or words.is_hyphenated(index):
            return False
    if original_word.isupper():
        return not _is_acronym(words, index)
    if word in ("he", "her") and follows_title(words, index):
        return False
    return not (word == "his" and words.lower[index - 2] == "bundle")


def _is_acronym(words: WordSequence, index: int) -> bool:
    previous_word = words.get_previous_word(index)
    left_separator, right_separator = words.separators[index], words.separators[index + 1]
    is_parenthesised = left_separator.endswith("(") and right_separator.startswith(")")
    is_object = words.lower[index] in ("he", "she") and previous_word in _PREPOSITIONS
    return is_parenthesised or is_object or previous_word in WORD_CLASSES["articles"]


def _is_honorific(words: WordSequence, index: int) -> bool:
    original_word, word, next_word = words.original[index], *words.lower[index : index + 2]
    if word in ("sir", "madam", "mister") and not words.is_capitalised(index + 1):
        return not original_word.isupper()
    if original_word in ("Mr", "Mrs", "mrs"):
        return True
    separator = words.separators[index + 1].strip()
    has_full_stop = separator == "." and word in ("mr", "ms", "mrs")
    if not next_word or next_word in _NON_NAME_WORDS or (separator and not has_full_stop):
        return False
    if words.get_previous_word(index).isdigit() and original_word == "ms":
        return False
    if original_word.islower():
        return word == "mr" or (word == "ms" and (has_full_stop or words.is_capitalised(index + 1)))
    if not words.is_capitalised(index + 1):
        return original_word == "Ms" and has_full_stop
    if original_word.isupper():
        # "MS. LEE" is an honorific; "an MS. Lee then" and "Jackson, MS. She" are not.
        is_next_uppercase = words.original[index + 1].isupper() and len(next_word) > 1
        starts_sentence = words.is_sentence_start(index)
        if words.get_previous_word(index) in WORD_CLASSES["articles"] or next_word == "he":
            return False
        return has_full_stop + starts_sentence + is_next_uppercase >= 2
    if word in ("sir", "dame"):
        return not words.is_in_institution_name(index)
    return words.get_previous_word(index) != "ole"
