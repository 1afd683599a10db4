"""Determine the name of a text's subject, from the supplied names and the tagger's scores."""

from collections import Counter
from collections.abc import Sequence
from math import exp, inf, log, log1p

from fairbios.bios.rewriting import first_names, name_tagger
from fairbios.bios.rewriting.name_tagger import NON_NAME_WORDS, SHORT_TITLES
from fairbios.bios.rewriting.resumes import find_heading_indices
from fairbios.bios.rewriting.subject_name import ROLES, SubjectName
from fairbios.bios.text.pronouns import follows_title
from fairbios.bios.text.word_classes import FUNCTION_WORDS, NAME_PARTICLES, WORD_CLASSES
from fairbios.bios.text.word_sequence import WORD_JOINERS, WordSequence

# A leaked name costs more than a scrubbed word, and a wrong swap more than either.
_MIN_SCRUB_LOGIT = -2.85
_MIN_UNCASED_SCRUB_LOGIT = -2.65
_MIN_SWAP_LOGIT = 0.5
_MIN_CLAUSE_SUBJECT_SWAP_LOGIT = -2.0
_MIN_CERTAIN_GIVEN_NAME_LOGIT = 5.0
_MIN_UNLISTED_GIVEN_NAME_LOGIT = 0.8
_MAX_SPAN_RADIUS = 5
_UNAMBIGUOUS_TITLES = SHORT_TITLES - {"miss"}  # "Miss World"
_NON_SURNAMES = NON_NAME_WORDS - WORD_CLASSES["function_word_names"] - {"hall"}
_COMPETITOR_WEIGHT = 0.5


def score_names(texts: Sequence[tuple[WordSequence, SubjectName, str | None]]) -> None:
    """Set the `logits` of each subject in `texts`, which are (words, subject, gender).

    With a full name supplied, only the ambiguous words are scored: its parts that are also
    dictionary words, and other first names.
    """
    lexicon, index_lists = first_names.load_name_lexicon(), []
    features: list[name_tagger.Features] = []
    vocabularies = {False: lexicon.common_first_names, True: lexicon.dictionary_words}
    for words, subject, gender in texts:
        parts, folded = subject.get_parts(), words.folded
        indices = candidates = name_tagger.find_candidates(words, parts)
        if subject.has_full_name():
            indices = [i for i in indices if folded[i] in vocabularies[folded[i] in parts]]
        index_lists.append(indices)
        if indices:
            features += name_tagger.iterate_features(words, gender, candidates, indices)
    logits = iter(name_tagger.compute_name_logits(features) if features else ())
    for (_, subject, _), indices in zip(texts, index_lists, strict=True):
        subject.logits = dict(zip(indices, logits, strict=False))


def add_inferred_names(words: WordSequence, subject: SubjectName, gender: str | None) -> None:
    """Add to `subject` the names that its `logits` indicate."""
    logits, has_full_name = subject.logits, subject.has_full_name()
    if not has_full_name:
        # The word after a title, and a name in a heading, are names whatever their scores.
        for index in (index + 1 for index in words.find_indices(_UNAMBIGUOUS_TITLES)):
            is_name = words.lower[index] not in _NON_SURNAMES
            if is_name and words.is_capitalised(index) and follows_title(words, index):
                logits[index] = max(logits.get(index, 0), 0)
        logits |= dict.fromkeys(find_heading_indices(words), 2 * _MIN_SWAP_LOGIT)
    best_logit, best_index = max(zip(logits.values(), logits, strict=True), default=(-inf, 0))
    min_logit = _MIN_UNCASED_SCRUB_LOGIT if words.is_uncased else _MIN_SCRUB_LOGIT
    if best_logit < min_logit:
        return
    # A text has one subject, so the best name lowers the odds of all others.
    penalty = _COMPETITOR_WEIGHT * log1p(exp(best_logit))
    best_word, counts = words.folded[best_index], Counter(map(words.folded.__getitem__, logits))
    spans = {
        index: _find_name_span(words, index)
        for index, logit in logits.items()
        if logit - penalty > min_logit or words.folded[index] == best_word
    }
    # A full name shows which of its words is the given name, so it precedes their other uses.
    for index in sorted(spans, key=lambda index: (len(spans[index]) == 1, -logits[index])):
        span = spans[index]
        parts = words.folded[span.start : span.stop]
        is_best_name, is_titled = best_word in parts, follows_title(words, span[0])
        if subject.remaining_parts.issuperset(parts) or (
            words.lower[span[0] - 1] in SHORT_TITLES and words.is_in_institution_name(span[0])
        ):
            continue
        logit = logits[index] - penalty * (not is_best_name)
        is_likely_subject = logits[index] > _MIN_SWAP_LOGIT or (
            logit > _MIN_CLAUSE_SUBJECT_SWAP_LOGIT
            and (is_best_name or parts[0] in first_names.load_name_lexicon().common_first_names)
            and (is_titled or _is_clause_subject(words, span))
            and (len(span) > 1 or not words.original[index].isupper())  # "another IRA held"
        )
        if is_likely_subject and _add_name(subject, words, span, gender):
            continue
        for part_index, part in enumerate(() if has_full_name else parts, span.start):
            # The words of a name share their evidence. An error costs one word per occurrence.
            mean_logit = logit + (logits.get(part_index, logits[index]) - logits[index]) / 2
            if is_titled or mean_logit - log(counts[part] or 1) > min_logit:
                subject.ambiguous_parts.add(part)
    subject.given_names -= subject.remaining_parts


def _is_clause_subject(words: WordSequence, span: range) -> bool:
    word = words.get_previous_word(span[0])
    if words.is_possessive(span[-1]):
        is_object = word == "the" or (len(span) > 1 and bool(word))
        return not (is_object or words.is_capitalised(span[-1] + 2))
    starts_clause = word not in FUNCTION_WORDS or word in WORD_CLASSES["clause_openers"]
    return starts_clause and name_tagger.precedes_predicate(words, span[-1])


def _find_name_span(words: WordSequence, index: int) -> range:
    """Return the indices of the name that includes `index`, without titles and ordinary words."""
    start = last = index
    while index - start < _MAX_SPAN_RADIUS and _is_name_word(words, start - 1):
        if words.lower[start - 1] in ROLES or not words.continues_name(start):
            break
        start -= 1
    for next_index in range(index + 1, index + _MAX_SPAN_RADIUS):
        if not (_is_name_word(words, next_index) and words.continues_name(next_index)):
            break
        last = next_index if words.is_capitalised(next_index) else last
    return range(start, last + 1)


def _is_name_word(words: WordSequence, index: int) -> bool:
    word = words.folded[index]
    if words.original[index] == words.lower[index] or (word in NON_NAME_WORDS and len(word) > 1):
        return word in NAME_PARTICLES and word not in NON_NAME_WORDS and len(word) > 1
    if word in ("a", "i"):
        return words.separators[index + 1][:1] == "." or words.is_capitalised(index + 1)
    word_class = name_tagger.get_word_class(word)
    is_common_name = "F" in word_class or "S" in word_class
    return word_class[1] != "0" or is_common_name or len(word) == 1 or word in NAME_PARTICLES


def _add_name(subject: SubjectName, words: WordSequence, span: range, gender: str | None) -> bool:
    """Add the name at `span` to `subject`, or return False if its role or owner is ambiguous."""
    lexicon, parts = first_names.load_name_lexicon(), words.folded[span.start : span.stop]
    first_part, given_name_logit = parts[0], first_names.compute_given_name_logit(parts[0])
    is_certain = given_name_logit > _MIN_CERTAIN_GIVEN_NAME_LOGIT
    is_single_name = all(words.separators[index] in WORD_JOINERS for index in span[1:])
    has_role = words.lower[span[0] - 1] in ROLES and words.is_capitalised(span[0] - 1)
    has_role, is_male = has_role and words.continues_name(span[0]), gender == "M"
    # "Dr. Thomas" and "De Luca" are surnames, and "Dr. Amy" is not.
    is_surname = first_part in NAME_PARTICLES and not is_certain
    if is_single_name:
        is_surname = has_role and (first_part in lexicon.surnames or not is_certain or is_male)
    if is_surname:
        if is_subject := not subject.remaining_parts:
            subject.remaining_parts.update(parts)
        return is_subject
    is_common = first_part in lexicon.common_first_names
    may_be_surname = not is_common or (is_single_name and first_part in lexicon.common_surnames)
    if (
        first_part in subject.remaining_parts
        or (subject.is_supplied and may_be_surname)
        or (first_part in ROLES and not is_single_name)  # Dean Farrow
        or (gender and lexicon.genders.get(first_part) not in (gender, None))
        or _is_other_person(words, span, gender)
    ):
        return False
    if is_single_name:
        # A further given name, such as Liz for Elizabeth, is used without an introduction.
        is_further_name = is_common and words.folded.index(first_part) == span[0]
        is_only_name = subject.given_names.isdisjoint(words.folded)
        is_further_name = is_further_name and (is_only_name or words.is_sentence_start(span[0]))
        min_logit = 0 if first_part in lexicon.genders else _MIN_UNLISTED_GIVEN_NAME_LOGIT
        if given_name_logit < min_logit or (subject.given_names and not is_further_name):
            return False
    elif (subject.remaining_parts and parts[-1] not in subject.remaining_parts) or (
        subject.is_supplied and subject.given_names and not _is_clause_subject(words, span)
    ):
        return False
    has_no_surname = first_names.compute_given_name_logit(parts[-1]) > _MIN_CERTAIN_GIVEN_NAME_LOGIT
    if is_single_name or (gender == "F" and is_certain and has_no_surname):  # Mary Ann
        subject.given_names.update(parts)
    else:
        subject.add_full_name(words, span)
    return True


def _is_other_person(words: WordSequence, span: range, gender: str | None) -> bool:
    """Return True for "Ann Cho hired him" in a man's text, "son of Bo" and "her son, Tom, is"."""
    third_word, second_word, first_word = (words.lower[span[0] - offset] for offset in (3, 2, 1))
    if gender == "M" and words.get_next_word(span.stop) == "him":
        return name_tagger.precedes_predicate(words, span[-1])
    if first_word in SHORT_TITLES and second_word in ("with", "under", "by", "alongside"):
        return "appointment" not in words.lower[max(span[0] - 8, 0) : span[0]]
    if words.folded[span[0]] in first_names.load_name_lexicon().dictionary_words and (
        first_word not in ROLES and words.find_name_start(span[0]) < span[0]
    ):
        return not words.is_sentence_start(span[0] - 1)  # "Fine Art"
    if second_word in ("his", "her") and not words.is_sentence_start(span[0]):
        is_fronted = third_word in WORD_CLASSES["prepositions"] or third_word.endswith("ing")
        return not (is_fronted and words.separators[span[0]] == ", ")
    return first_word == "of" and second_word in WORD_CLASSES["blood_relatives"]
