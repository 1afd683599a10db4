"""Find candidate paragraphs: a possible name, "is a(n)", and a third-person pronoun or honorific.

A scan is expensive to repeat, so this rule favours recall and is independent of occupations and
genders.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain

import pcre2

from fairbios.crawl.html.lines import SPACE_CHARACTERS, Line, LineReader

MAX_PARAGRAPH_LENGTH = 20_000

# "He" is omitted because it is also a surname.
NON_NAME_WORDS = ("It", "This", "There", "That", "She", "Here", "What", "Which", "Below", "Each")
IS_A_PATTERN = re.compile(
    rf"is(?<![^{SPACE_CHARACTERS}]is)[{SPACE_CHARACTERS}]++an?(?![^{SPACE_CHARACTERS}])"
)
HE_SURNAME_PATTERN = re.compile(r"(?:^| )(?:[^\Wa-z\d]\S*\w|[A-Z]\.) He\Z")
THIRD_PERSON_PATTERN = pcre2.compile(
    rb"\b(?:[Ss]?[Hh]e|[Hh](?:is|im|ers?|imself|erself)|[Tt]he(?:y|m|ir)|S?HE|HIS|HIM|HER"
    rb"|M(?:rs?|s|x|iss|adame?)|Dr|Prof|Sir|Dame)\b"
)
# Characters before "is a" that are searched for the name, an honorific or "(she/her)".
LOOKBEHIND_LENGTH = 200
SENTENCE_TERMINATORS = (".", "!", "?", ":")
CLOSING_PUNCTUATION = "\"')]”’»"


def find_candidates(
    line_reader: LineReader, offsets: Iterable[int], counts: Counter[str]
) -> Iterator[tuple[str, str]]:
    """Yield each candidate paragraph that contains one of `offsets`, with the next paragraph.

    Args:
        line_reader: The page's lines.
        offsets: Ascending byte offsets of possible matches, from `BytePrefilter`.
        counts: Updated with the number of paragraphs that exceed `MAX_PARAGRAPH_LENGTH`.
    """
    read_offset = 0
    for offset in line_reader.filter_text_offsets(offsets):
        if offset < read_offset:
            continue
        paragraphs = _read_paragraphs_near(line_reader, read_offset, offset)
        current = next(paragraphs, None)
        while current:
            paragraph, read_offset = current
            opening_offset = find_opening_offset(paragraph, counts)
            if opening_offset is None and read_offset > offset:
                break
            current = next(paragraphs, None)
            following = current[0] if current else ""
            if opening_offset is not None and (
                candidate := make_candidate(paragraph, opening_offset, following)
            ):
                yield candidate
            if read_offset > offset:
                break
        else:
            return


def make_candidate(paragraph: str, opening_offset: int, following: str) -> tuple[str, str] | None:
    """Return both paragraphs with normalised whitespace, or None without a third-person term.

    The term must occur in `paragraph[opening_offset:]` or in `following`. A `following` that
    exceeds `MAX_PARAGRAPH_LENGTH` is treated as empty.
    """
    if len(following) > MAX_PARAGRAPH_LENGTH:
        following = ""
    context = f"{paragraph[opening_offset:]} {following}"
    if THIRD_PERSON_PATTERN.search(context.encode(errors="replace")):
        return _normalise_whitespace(paragraph), _normalise_whitespace(following)
    return None


def join_paragraphs(lines: Iterable[Line]) -> Iterator[Line]:
    """Join lines that break inside a sentence, and yield each paragraph with its end offset."""
    paragraph_lines: list[str] = []
    end_offset = 0
    for line, line_end_offset in lines:
        if paragraph_lines and not _is_continuation(paragraph_lines, line):
            yield " ".join(paragraph_lines), end_offset
            paragraph_lines = []
        paragraph_lines.append(line)
        end_offset = line_end_offset
    if paragraph_lines:
        yield " ".join(paragraph_lines), end_offset


def find_opening_offset(paragraph: str, counts: Counter[str]) -> int | None:
    """Return the offset `LOOKBEHIND_LENGTH` before the first "is a(n)" that follows a name.

    Returns None if there is no such match, or if `paragraph` exceeds `MAX_PARAGRAPH_LENGTH`, which
    increments `counts["long_paragraphs"]`.
    """
    for match in IS_A_PATTERN.finditer(paragraph):
        if match.end() < len(paragraph) and _follows_name(paragraph, match.start()):
            if len(paragraph) <= MAX_PARAGRAPH_LENGTH:
                return max(0, match.start() - LOOKBEHIND_LENGTH)
            counts["long_paragraphs"] += 1
            break
    return None


def _normalise_whitespace(text: str) -> str:
    """Collapse whitespace, including zero-width spaces, and remove soft hyphens."""
    return " ".join(text.replace("\xad", "").replace("\u200b", " ").replace("\ufeff", " ").split())


def _read_paragraphs_near(line_reader: LineReader, min_offset: int, offset: int) -> Iterator[Line]:
    """Return the paragraphs from one that starts between `min_offset` and `offset`, inclusive."""
    lookbehind_bytes = 0
    while True:
        start = line_reader.find_line_start(min_offset, max(min_offset, offset - lookbehind_bytes))
        paragraphs = join_paragraphs(line_reader.read(start))
        first = next(paragraphs, None)
        # A paragraph that starts in lower case may continue an earlier line.
        if start == min_offset or (first and not first[0][0].islower()):
            return chain([first] if first else [], paragraphs)
        lookbehind_bytes = 8 * max(lookbehind_bytes, offset - start, 32)


def _is_continuation(previous_lines: list[str], line: str) -> bool:
    """Return whether the break before `line` is inside a sentence, as after a name in a heading."""
    last_line = previous_lines[-1]
    if line[0].islower():
        is_terminated = last_line.rstrip(CLOSING_PUNCTUATION).endswith(SENTENCE_TERMINATORS)
        return not is_terminated or line == "is" or bool(IS_A_PATTERN.match(line))
    if not last_line.endswith(("a", "an")) or last_line[-4:].split()[-1] not in ("a", "an"):
        return False
    suffix = " ".join(previous_line[-LOOKBEHIND_LENGTH:] for previous_line in previous_lines[-3:])
    return any(
        match.end() == len(suffix) and _follows_name(suffix, match.start())
        for match in IS_A_PATTERN.finditer(suffix)
    )


def _follows_name(text: str, offset: int) -> bool:
    """Return whether the word before `offset` may end a name.

    Only `NON_NAME_WORDS` and words of lower-case letters are rejected, so "al-Farsi",
    "(born 1970)" and "62," are accepted.
    """
    words = text[max(0, offset - LOOKBEHIND_LENGTH) : offset].rsplit(None, 2)[-2:]
    if not words:
        return offset > 0
    word = words[-1]
    if word == "He":
        return bool(HE_SURNAME_PATTERN.search(" ".join(words)))
    return word not in NON_NAME_WORDS and not (word.isalpha() and word.islower())
