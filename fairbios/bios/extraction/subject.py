"""Parse the name and aliases before "is a", ignoring labels, parentheticals and degrees."""

import re
from dataclasses import replace

from fairbios.bios.text.names import (
    COMPANY_WORDS,
    HEADING_WORDS,
    RELATION_NOUNS,
    PersonName,
    get_leading_name,
    get_lowercase_words,
    looks_like_degree,
    make_word_key,
    parse_name,
)
from fairbios.bios.text.word_classes import get_word_set

_GENERATIONS = get_word_set("generations")
_NON_ROLE_WORDS = RELATION_NOUNS | get_word_set("phrase_ends", "role_links")
_RANKS = get_word_set("leading_ranks") | {
    f"{rank}." for rank in ("adm", "gen", "gov", "maj", "rep")
}
_AMBIGUOUS_RANKS = get_word_set("ambiguous_ranks")
_PREPOSITIONS = get_word_set("prepositions") - {"per", "till", "w"}
# The others are given names too: In Soo Kim.
_NON_NAME_PREPOSITIONS = _PREPOSITIONS - {"in", "on", "to", "via"}
_BRACKETS_PATTERN = re.compile(r" ?[(\[]([^()\[\]]*)[)\]]")
_NICKNAME_PATTERN = re.compile(r"""(?<= )["“‘']([^"“”]{1,30}?)["”’'](?= |$)""")
_LABEL_PATTERN = re.compile(r"[:!?] | [-–·] |[|•»›>}—]|^[\W\d_]*[^\w'‘ʻ]")
# Text left before a name when markup is stripped: a heading, or an image's file name or caption.
_MARKUP_RESIDUE_PATTERN = re.compile(
    rf"(?:{'|'.join(map(str.title, sorted(HEADING_WORDS)))})(?=[A-Z][a-z])|\.(?:jpe?g|png|JPG) |\] "
)
# Includes the class year that alumni magazines append: "Nancy Lee '09".
_DECORATION_PATTERN = re.compile(r"[*_®™]| ['‘’]\d\d\b")
_OUR_ROLE_PATTERN = re.compile(r"Our ((?:[a-z-]+ ){0,2}[a-z-]+),? (?=[A-Z])")
_ALIAS_PATTERN = re.compile(
    r"\b(?:[Bb]orn(?: as)?|n[ée]e?|or|called"
    r"|a\.?k\.?a\.?|alias|formerly|as|name(?: of| is)?|nicknamed?):? "
    r"""["“']?([^,;()"“”]+)"""
)
_UNBRACKETED_PARENTHETICAL_PATTERN = re.compile(
    r" (?:(?:\w+ly|also|better|best|now) ){0,2}(?:known|born|n[ée]e|aka|a\.k\.a|alias|called|or)\b"
)
_LOCATION_PATTERN = re.compile(r" (?:of|from) (?=[A-Z])")


def parse_subject(subject: str) -> PersonName | None:
    """Return the name in `subject`, the text before "is a", or None if it names no person."""
    parentheticals: list[str] = []
    for _ in range(3):  # Brackets nest.
        if "(" in subject or "[" in subject:
            parentheticals += _BRACKETS_PATTERN.findall(subject)
            subject = _BRACKETS_PATTERN.sub("", subject)
    subject = _MARKUP_RESIDUE_PATTERN.split(subject)[-1].strip(" );")
    subject = _DECORATION_PATTERN.sub("", subject)
    if (role_match := _OUR_ROLE_PATTERN.match(subject)) and _NON_ROLE_WORDS.isdisjoint(
        role_match[1].split()
    ):
        subject = subject[role_match.end() :]
    parts = [part.strip() for part in subject.split(",")]
    is_comma_terminated = not parts[-1]
    if any(make_word_key(part) in COMPANY_WORDS for part in parts[1:2]):  # "Bright Path, LLC"
        return None
    parts, ends_in_degree = _remove_degrees([part for part in parts if part])
    if not parts:
        return None
    if parts[1:] and _get_first_word(parts[0]) in _PREPOSITIONS and parse_name(parts[1]):
        del parts[0]  # "In Denver, Lee is a"

    first_part, last_part = parts[0], parts[-1]
    if len(parts) == 1:
        return _parse_part(first_part, parentheticals)
    if (
        not is_comma_terminated
        and not ends_in_degree
        and (name := _parse_part(last_part, parentheticals))
    ):
        # "Based in Ohio, Nancy Lee is a", unless this is "Nancy Lee, born in Dayton, Ohio is a".
        leading_name = parse_name(get_leading_name(first_part))
        if (
            name.honorifics
            or not leading_name
            or (leading_name.is_bare_word and not _is_parenthetical(parts[1]))
        ):
            return name
        is_comma_terminated = True
    if is_comma_terminated or ends_in_degree or _is_parenthetical(parts[1]):
        if name := _parse_part(first_part, parentheticals + parts[1:]):
            return name
        # Without a degree or an honorific, "Her husband, John Lee, is a" has the same structure.
        name = _parse_part(last_part, parentheticals)
        if (
            name
            and (ends_in_degree or name.honorifics)
            and RELATION_NOUNS.isdisjoint(first_part.split())
        ):
            return name
    return None


def _parse_part(part: str, parentheticals: list[str]) -> PersonName | None:
    """Parse one comma-separated `part` as a name, with aliases from it and `parentheticals`."""
    part = _LABEL_PATTERN.split(part)[-1].strip()
    aliases = _NICKNAME_PATTERN.findall(part)
    if aliases:
        part = _NICKNAME_PATTERN.sub("", part)
    if unbracketed_match := _UNBRACKETED_PARENTHETICAL_PATTERN.search(part):
        part, parentheticals = (
            part[: unbracketed_match.start()],
            [*parentheticals, part[unbracketed_match.start() :]],
        )
    name = parse_name(part)
    if name is None and len(segments := _LOCATION_PATTERN.split(part)) == 2 and " " in segments[0]:
        name = parse_name(segments[0])  # "Nancy Lee of Boston"
    if name is None or _get_first_word(name.text) in _NON_NAME_PREPOSITIONS:
        return None
    name = _strip_ranks(name)
    if not (aliases or parentheticals):
        return name
    for parenthetical in parentheticals:
        candidates = [get_leading_name(phrase) for phrase in _ALIAS_PATTERN.findall(parenthetical)]
        if (
            not candidates
            and get_leading_name(unquoted_text := parenthetical.strip('"“”')) == unquoted_text
            and " " not in unquoted_text
        ):
            candidates = [unquoted_text] if unquoted_text.istitle() else []  # "Terry (Taras) Lee"
        aliases += [alias for alias in candidates if alias and not _is_date(alias, parenthetical)]
    aliases = [alias for alias in dict.fromkeys(aliases) if alias != name.text]
    name_words = name.words.union(*map(get_lowercase_words, aliases))
    return PersonName(name.text, name_words, name.honorifics, tuple(aliases))


def _get_first_word(text: str) -> str:
    return text.partition(" ")[0].lower()


def _strip_ranks(name: PersonName) -> PersonName:
    """Move the ranks at the start of `name`, such as Lord or Ambassador, to its honorifics."""
    rank, remainder = _get_first_word(name.text), name.text.partition(" ")[2]
    is_rank = rank in _RANKS or (rank in _AMBIGUOUS_RANKS and " " in remainder)
    if not is_rank or not (stripped_name := parse_name(remainder)):
        return name
    honorifics = (*name.honorifics, rank, *stripped_name.honorifics)
    return _strip_ranks(replace(stripped_name, honorifics=honorifics))


def _is_parenthetical(part: str) -> bool:
    return part[0].isdigit() or _UNBRACKETED_PARENTHETICAL_PATTERN.match(f" {part}") is not None


def _is_date(alias: str, parenthetical: str) -> bool:
    return " " not in alias and re.search(rf"{re.escape(alias)},? \d", parenthetical) is not None


def _remove_degrees(parts: list[str]) -> tuple[list[str], bool]:
    """Remove the degrees from the comma-separated `parts`, and append "Jr." to its name.

    Returns:
        The remaining parts, and whether the last part was a degree.
    """
    retained_parts = parts[:1]
    ends_in_degree = False
    for part in parts[1:]:
        words = part.replace("/", " ").split()
        if words and make_word_key(words[0]) in _GENERATIONS:
            retained_parts[-1] += f" {words.pop(0)}"
            if not words:
                continue
        ends_in_degree = all(map(looks_like_degree, words))
        if not ends_in_degree:
            retained_parts.append(part)
    return retained_parts, ends_in_degree
