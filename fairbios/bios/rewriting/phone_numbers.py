"""Find phone numbers. The phonenumbers library is slow, so it reads only runs of 7 or more digits.

A number with a label or an unambiguous layout must have a possible length. Any other must be
valid, and grouped as its country groups it.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

# The countries whose numbers are recognised without a country code, a label or a trunk prefix.
_REGIONS = ("US", "GB", "IN", "AU", "SG", "HK", "ES", "IT", "BR", "MX", "RU", "CN")
_CONTEXT_LENGTH = 40
_MIN_DIGIT_COUNT = 7
_MAX_SEGMENT_COUNT = 10

_TOLL_FREE_PATTERN = re.compile(r"8(?:00|33|44|55|66|77|88)(?:[-.]|\) ?)(?:-?[A-Z\d]){7,10}+\b")
_DIGIT_RUN_PATTERN = re.compile(
    r"[0-9０-９](?:[ \u00a0\u2009\u202f\u3000.·‐-―−－/()（）-]{0,4}+[0-9０-９]){6,40}+"
    r"(?P<extension>,? ?(?i:x|ext\.?|extension) ?\d{1,5})?"
    rf"|1[-. ]\(?{_TOLL_FREE_PATTERN.pattern}|{_TOLL_FREE_PATTERN.pattern}"
)
# For UTF-8 bytes. 0xEF is the first byte of a full-width digit.
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789\xef", b"0" * 10)
_SEPARATOR_BYTES = b" .-/()" + bytes(range(0x80, 0xEF))
_PREFIX_PATTERN = re.compile(r"(?:[(（]?[+＋] ?[(（]?|[(（])$")
_SEGMENT_PATTERN = re.compile(r"[(+＋]*\d(?:[^\s/(]*\w)?")
_EMBEDDING_PATTERN = re.compile(r"(?:\w-?|[/#])$")
_TO_ASCII = str.maketrans("‐‑‒–—―−·", "-------.")
_PHONE_LABEL_PATTERN = re.compile(
    r"(?:(?:\b|_|(?-i:(?<=[a-z])(?=[A-Z])))(?:tel|telephone|phone|ph|call|calling|fax|mobile|mob|cell"
    r"|whatsapp|wa\.me|sms|text|dial|contact|contacted|reach|reached|appointments?|bookings?)"
    r"(?:\W{1,3}(?:at|on|us|me|her|him|his|the|number|no|is|office|today|now|directly"
    r"|(?-i:[A-Z][a-z]+(?= (?:at|on)\b)))){0,4}|\b[tpmf] ?:)[^\w,]{0,4}$",
    re.IGNORECASE,
)
# An `ambiguous` label also precedes phone numbers: "Dr. Grant", "Boise, ID", "Registration:".
_IDENTIFIER_LABEL_PATTERN = re.compile(
    r"(?:\b|_)(?:isbn(?:\W{0,3}1[03])?|issn|doi|orcid(?:\.org)?|npi|pmid|licen[cs]e|patent|arxiv"
    r"|(?P<ambiguous>registration|grants?|id|pp|pages|(?-i:[A-Z]+(?=-$))))"
    r"(?P<noun>\W{1,3}(?:number|no|nr|agreement)\b)?(?: is)?\W{0,4}(?-i:[A-Z]{1,5}[ -]?)?$"
    r"|\b10\.\d{4,9}/\S*$|[$£€¥₹] ?$",
    re.IGNORECASE,
)
_OTHER_NUMBER_PATTERN = re.compile(
    r"""\(?(?:1\d|20)\d\d(?:\D{1,3}(?:(?:1\d|20)\d\d|\d\d?))+           # Years and ISO dates
      | \(?(?:[0-3]?\d[./-]){1,4}(?:1[89]|20)\d\d(?:\D.*)?              # Other dates
      | \(?[0-3]?\d\D{1,3}[0-3]?\d\D{1,3}(?:1[89]|20)\d\d
      | \d{1,3}(?:[ .]\d{3})*[ .]000                                    # Amounts
      | (?:[^+]*\D)?\d+-\d+[ .(]+(?:19|20)\d\d | \(?(?:19|20)\d\d\).*   # Citations
      | 97[89](?:\D?\d){10} | [01]-\d+-\d+-\d                           # ISBNs
      | (?:\d{1,3}\.){3}\d{1,3}                                         # IP addresses""",
    re.VERBOSE,
)
_RANGE_PATTERN = re.compile(r"(?:\d?\(\d\d?\) ?|\()?([1-9]\d{2,4}) ?[-/] ?([1-9]\d{2,4})")
_MAX_PAGE_COUNT, _MAX_YEAR = 200, 2100
_NORTH_AMERICAN_PATTERN = re.compile(r"(?:\+?1\D{0,3})?\(?[2-9]\d\d\D{1,4}\d{3}[^\d)]{1,3}\d{4}")
# A country code, a trunk prefix, an area code in parentheses, or a toll-free number in letters.
_PHONE_LAYOUT_PATTERN = re.compile(
    r"\(?\+.*|\(?0(?:0?[1-9]\d{0,3})\D(?=(?:\D*\d){6}).{7,}|0[1-9]\d{0,3}/\d{6}"
    r"|(?:\d\D?)?\(\d{2,4}\)(?:\D*\d){7,}|.*[A-Z]{2}.*|" + _NORTH_AMERICAN_PATTERN.pattern
)
_LOCAL_LAYOUT_PATTERN = re.compile(r"\(?(?:[2-9]\d\d-\d{4}|0[1-9]\d{8,9})")
# Without a label, these are more often a licence number, an NPI, a decimal, a ZIP code or a DOI.
_IDENTIFIER_PATTERN = re.compile(r"\(?(?:1?\d{1,9}|\d+\.\d+|\d{5}-\d{4}|10\.\d{4,9}/.*)")


def may_contain_phone(text: str) -> bool:
    """Return False for most texts without a number. Much faster than `find_phone_spans`."""
    skeleton = text.encode(errors="ignore").translate(_DIGITS_TO_ZERO, _SEPARATOR_BYTES)
    return b"0" * _MIN_DIGIT_COUNT in skeleton or (
        b"000" in skeleton and _TOLL_FREE_PATTERN.search(text) is not None
    )


def find_phone_spans(text: str, label: str = "") -> Iterator[tuple[int, int]]:
    """Yield the start and end offset of each number. `label` counts as the words before `text`."""
    offset = 0
    while run := _DIGIT_RUN_PATTERN.search(text, offset):
        prefix = _PREFIX_PATTERN.search(text, max(offset, run.start() - 4), run.start())
        digits_end = run.start("extension") if run["extension"] else run.end()
        offset = run.end()
        if span := _find_first_number(text, (prefix or run).start(), digits_end, label):
            offset = run.end() if span[1] == digits_end else span[1]
            yield span[0], offset


def _find_first_number(text: str, start: int, end: int, label: str) -> tuple[int, int] | None:
    """Return the first number in a run of digits, which may also hold a postcode or a year."""
    digit_run = _normalise_number(text[start:end])
    has_phone_layout = _NORTH_AMERICAN_PATTERN.search(digit_run) is not None
    if not has_phone_layout and _OTHER_NUMBER_PATTERN.fullmatch(digit_run):
        return None
    context = f"{label} {text[max(start - _CONTEXT_LENGTH, 0) : start]}"
    has_label = _PHONE_LABEL_PATTERN.search(context) is not None
    if not has_label and _is_identifier(digit_run, context):
        return None
    # Part of an identifier or a URL, unless its label or layout says otherwise.
    is_embedded = text[end : end + 1].isalpha() or bool(
        _EMBEDDING_PATTERN.search(text, max(start - 2, 0), start) or label.endswith("/")
    )
    segments = list(_SEGMENT_PATTERN.finditer(text, start, end))
    for index, number_start in enumerate([start, *(match.start() for match in segments[1:])]):
        ends = [
            segment.end()
            for segment in segments[index : index + _MAX_SEGMENT_COUNT]
            if _is_phone(
                _normalise_number(text[number_start : segment.end()]),
                has_label=has_label and index == 0,
                needs_evidence=is_embedded or index > 0 or segment.end() < end,
            )
        ]
        if ends:
            number_end = _select_end(text, number_start, ends, end)
            number = text[number_start:number_end]
            return number_start + (number.count("(") > number.count(")")), number_end
    return None


def _is_identifier(digit_run: str, context: str) -> bool:
    if _IDENTIFIER_PATTERN.fullmatch(digit_run):
        return True
    label = _IDENTIFIER_LABEL_PATTERN.search(context)
    if label and label["ambiguous"] and not label["noun"]:
        return not (_NORTH_AMERICAN_PATTERN.fullmatch(digit_run) or digit_run[0] == "+")
    return label is not None


def _select_end(text: str, start: int, ends: list[int], run_end: int) -> int:
    """Select among the possible `ends` of a number in a run such as "212-555-0142 24 hours"."""
    for end in reversed(ends):
        if _PHONE_LAYOUT_PATTERN.fullmatch(_normalise_number(text[end:run_end]).lstrip(" /")):
            return end  # A second number follows.
    # Numbers with a trunk prefix vary too much in length for a shorter one to be evidence.
    if len(ends) > 1 and not (text[start] == "0" and ends[-1] == run_end):
        for end in reversed(ends):
            number = _normalise_number(text[start:end])
            if _NORTH_AMERICAN_PATTERN.fullmatch(number) or _is_valid(number):
                return end
    return ends[-1]


def _normalise_number(number: str) -> str:
    return (
        number if number.isascii() else unicodedata.normalize("NFKC", number).translate(_TO_ASCII)
    )


def _is_phone(number: str, *, has_label: bool, needs_evidence: bool) -> bool:
    digit_count = sum(map(str.isalnum, number))
    if digit_count < _MIN_DIGIT_COUNT or _OTHER_NUMBER_PATTERN.fullmatch(number):
        return False
    if not has_label and _is_range(number):
        return False
    if has_label or _PHONE_LAYOUT_PATTERN.fullmatch(number):
        return _is_possible(number)
    if needs_evidence:
        return False
    return _is_possible(number) if _LOCAL_LAYOUT_PATTERN.fullmatch(number) else _is_valid(number)


def _is_range(number: str) -> bool:
    """Return whether `number` is a range of pages, years or round amounts."""
    if not (bounds := _RANGE_PATTERN.fullmatch(number)):
        return False
    low, high = map(int, bounds.groups())
    return low < high and (
        high - low < _MAX_PAGE_COUNT or high < _MAX_YEAR or low % 100 == high % 100 == 0
    )


def _is_possible(number: str) -> bool:
    import phonenumbers

    # In Germany, the international prefix is 00, and national numbers have 4 to 15 digits.
    return any(phonenumbers.is_possible_number_string(number, region) for region in ("US", "DE"))


@lru_cache(maxsize=1024)
def _is_valid(number: str) -> bool:
    from phonenumbers import Leniency, PhoneNumberMatcher

    return any(
        match.raw_string == number
        for region in _REGIONS
        for match in PhoneNumberMatcher(number, region, Leniency.STRICT_GROUPING, max_tries=1)
    )
