"""Find what a résumé states outside its sentences: a name heading, fields and affiliations."""

import re

from fairbios.bios.rewriting.name_tagger import NON_NAME_WORDS, get_word_class
from fairbios.bios.text.word_classes import NAME_PARTICLES, WORD_CLASSES
from fairbios.bios.text.word_sequence import WordSequence

_MAX_HEADING_WORD_COUNT = 5
_HEADING_OPENERS = frozenset(
    ["curriculum", "vitae", "cv", "resume", "of", "full", "name", *WORD_CLASSES["titles"]]
)
_HEADING_SEPARATOR_PATTERN = re.compile("[\\n|•·–—(:]")
_PRONOUN = "(?:_|she|hers?|he|him|his|they|them|theirs?|[xz](?:e|ie|em|ir|yr)s?|hirs?)"
_STATED_GENDER_PATTERN = re.compile(
    rf"""(?P<label>\b(?:gender(?:\ identity)?|sex)[*_]*\ *[:=|\t–—-][\s*]*)
        (?:(?:cis|trans)(?:gender)?[ -]?)?
        (?:(?:fe)?male|(?:wo)?man|non-?\ ?binary|genderqueer|agender|[fmx_])(?!\w)
    | (?P<pronouns>(?<!\w){_PRONOUN}(?:\ ?/\ ?{_PRONOUN}(?!\w))+
        | (?<=\bpronouns:)\ *{_PRONOUN}(?:[ ,/]+{_PRONOUN}(?!\w))*(?!\w))""",
    re.IGNORECASE | re.VERBOSE,
)
_AFFILIATION_PATTERN = re.compile(
    r"\b(?-i:(?=[A-Z]))"  # The attribute's terms cover the lowercase words.
    r"(?:(?:wo)?m[ea]ns?|(?:girl|boy|mom|dad)s?|mothers|fathers|daughters|lad(?:y|ies)|gentlemen"
    r"|(?:fe)?male|(?:sister|brother)(?:s|hood)|sorority|fraternity|alumnae|y[wm]ca)\b"
    # Medicine and research are job content: "Women's Hospital", "Men's Health".
    r"(?!(?:['’]s?)?(?: (?:and|&) \w+(?:['’]s)?)? (?:hospital|health|clinic|medic|care|studies))",
    re.IGNORECASE,
)


def find_heading_indices(words: WordSequence) -> range:
    """Return the indices of a name that is the first line of the text, or follows "Name:"."""
    start = 0
    while words.folded[start] in _HEADING_OPENERS:
        start += 1
    for label_index in words.find_indices({"name"})[:1]:
        if ":" in words.separators[label_index + 1] and "\n" in words.separators[label_index]:
            start = label_index + 1
    if not _HEADING_SEPARATOR_PATTERN.search("".join(words.separators[start : start + 9])):
        return range(0)
    end = start + 1
    while end - start <= _MAX_HEADING_WORD_COUNT and words.continues_name(end):
        end += 1
    if not 1 < end - start <= _MAX_HEADING_WORD_COUNT:
        return range(0)
    # Degrees or contact details may follow on the same line.
    is_heading = (
        _HEADING_SEPARATOR_PATTERN.search(words.separators[end]) or words.separators[end] == ", "
    )
    if not (is_heading or ":" in words.separators[start]):
        return range(0)
    word_classes = [
        get_word_class(word)
        for word in words.folded[start:end]
        if len(word) > 1 and word not in NAME_PARTICLES
    ]
    ordinary_count = sum(key[1] == "0" and not key[3:].strip("f") for key in word_classes)
    has_first_name = bool(word_classes) and "F" in word_classes[0]
    is_name = (
        (words.is_uncased or (words.is_capitalised(start) and words.is_capitalised(end - 1)))
        and (words.lower[end - 1] not in NON_NAME_WORDS or words.lower[end - 1] == "hall")
        and ordinary_count <= has_first_name
    )
    return range(start, end) if is_name else range(0)


def scrub_stated_gender(text: str, placeholder: str) -> str:
    """Replace "Gender: F", stated pronouns and the gendered word of "Women's Chess Club"."""

    def replace_statement(match: re.Match[str]) -> str:
        if match["label"]:
            return match["label"] + placeholder
        # One form for all, because "_/_/_" and "_/_" would differ.
        return " " * match[0].startswith(" ") + f"{placeholder}/{placeholder}"

    return _AFFILIATION_PATTERN.sub(
        placeholder, _STATED_GENDER_PATTERN.sub(replace_statement, text)
    )
