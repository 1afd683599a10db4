"""Disambiguate "her" (object or determiner) and "his" (determiner or standalone pronoun)."""

from fairbios.bios.text.word_classes import (
    FUNCTION_WORDS,
    WORD_CLASSES,
    build_verb_forms,
    get_word_set,
)
from fairbios.bios.text.word_sequence import WordSequence

_DITRANSITIVE_VERBS = build_verb_forms("ditransitive_verbs")
_BENEFACTIVE_VERBS = build_verb_forms("benefactive_verbs")
_CAUSATIVE_VERBS = build_verb_forms("causative_verbs")
_COMPLEX_TRANSITIVE_VERBS = build_verb_forms("complex_transitive_verbs")
_NAMING_VERBS = build_verb_forms("naming_verbs")
_MOTION_VERBS = build_verb_forms("motion_verbs")
_BARE_VERBS = get_word_set("unambiguous_verbs", "noun_verbs")
_CAUSED_VERBS = get_word_set("unambiguous_verbs", "caused_verbs")
_OBJECT_OPENERS = get_word_set("determiners", "pronouns") - {"that", "which"}
_MODALS = frozenset(["can", "will", "ll", "may", "might", "could", "would", "likely"])
_VERBAL_NOUNS = ("writing", "living", "calling", "teaching", "singing", "learning", "meeting")
_PUBLICATION_NOUNS = tuple(WORD_CLASSES["publications"])
_ORGANISATION_NOUNS = WORD_CLASSES["institutions"] | {"office"}
_COMMUNICATION_OBJECTS = get_word_set("abstract_objects", "utterances")
_COMPOUND_OPENERS = WORD_CLASSES["prepositions"] | {"a"}
_QUANTIFIERS = ("many", "several", "multiple", "numerous")
_RECORDINGS = ("video", "clip", "footage", "photo", "picture")
_ABSTRACT_SUFFIXES = ("ity", "ness", "ence", "dom", "ing")
_PHRASE_OPENERS = ("“", "‘", '"', "'", "(", "[", "$", "£", "€", "#", "*", "_")


def is_possessive_determiner(words: WordSequence, index: int) -> bool:
    """Return whether "her" or "his" at `index` determines a noun phrase, as in "her clinic"."""
    next_word, separator = words.lower[index + 1], words.separators[index + 1].strip()
    follows_slash = words.separators[index].strip() == "/"
    if follows_slash and words.lower[index - 1] in ("she", "him"):
        # Stated pronouns, "she/her" and "he/him/his", are in the order subject, object, possessive.
        return False
    if separator == "/" or next_word in ("or", "and"):  # "his or her", "her/his"
        paired_index = index + 1 if "/" in separator else index + 2
        if (word := words.lower[paired_index]) in {"his", "her", "him"} - {words.lower[index]}:
            return word != "him" and _precedes_noun_phrase(words, paired_index)
    if (follows_slash and words.lower[index - 1] == "he") or _precedes_compound(words, index):
        return True
    if not _precedes_noun_phrase(words, index):
        return False
    if words.lower[index] == "his" or _starts_sentence(words, index):
        return True
    return words.is_hyphenated(index + 1) or bool(separator) or not _is_complement(words, index)


def _precedes_compound(words: WordSequence, index: int) -> bool:
    """Return True for "his off time" and "her on stage presence", which lack their hyphens."""
    if words.get_next_word(index) not in _COMPOUND_OPENERS:
        return False
    for last_index in (index + 2, index + 3):
        compound = "-".join(words.lower[index + 1 : last_index + 1])
        if compound in WORD_CLASSES["compound_nouns"]:
            return words.get_previous_word(index) not in _DITRANSITIVE_VERBS
        is_modifier = compound in WORD_CLASSES["compound_modifiers"]
        if is_modifier and not _ends_noun_phrase(words, last_index):
            return not words.lower[last_index + 1].endswith(("ly", "ed"))
    # A standalone "his" is rare, except in "a friend of his" and "the choice is his".
    return (
        words.lower[index] == "his"
        and words.get_previous_word(index) not in ("of", "as", "than", *WORD_CLASSES["auxiliaries"])
        and not _ends_noun_phrase(words, index + 1)
    )


def _precedes_noun_phrase(words: WordSequence, index: int) -> bool:
    """Return whether the word after `index` can start a noun phrase."""
    next_word, separator = words.lower[index + 1], words.separators[index + 1].lstrip("]*_")
    previous_word, second_word = words.get_previous_word(index), words.get_next_word(index + 1)
    is_his = words.lower[index] == "his"
    if not next_word:
        return False
    if not separator.isspace():
        opens_phrase = separator[:1].isspace() and separator.lstrip().startswith(_PHRASE_OPENERS)
        is_parenthetical = "(" in separator and next_word in FUNCTION_WORDS
        is_nickname = not is_his and previous_word in _NAMING_VERBS
        return opens_phrase and not (is_parenthetical or is_nickname)
    if next_word in WORD_CLASSES["unambiguous_pasts"] and not words.is_capitalised(index + 1):
        return words.is_hyphenated(index + 1)
    ends_idiom = second_word in ("", "to", "for", "in", "on", "and")
    if next_word == "all" and ends_idiom and previous_word.startswith(("giv", "gave")):
        return True  # "gives her all"
    if next_word not in FUNCTION_WORDS or words.is_hyphenated(index + 1):
        return True
    if words.is_capitalised(index + 1) and next_word != "i" and words.original[index].islower():
        return True  # A title, a degree or a month: "her DO degree", "his May recital"
    if _starts_sentence(words, index):
        return next_word not in WORD_CLASSES["auxiliaries"] and next_word != "and"
    expects_noun = is_his or previous_word in WORD_CLASSES["prepositions"]
    if next_word in WORD_CLASSES["approximators"] and _is_number(second_word):
        return expects_noun or not previous_word
    is_modifier = next_word in WORD_CLASSES["before_adjectives"]
    return is_modifier and expects_noun and not _ends_noun_phrase(words, index + 1)


def _is_complement(words: WordSequence, index: int) -> bool:
    """Return whether the words after "her" complement the preceding verb: "made her happy"."""
    verb = words.get_previous_word(index)
    word, second_word = words.lower[index + 1], words.get_next_word(index + 1)
    ends_phrase = _ends_noun_phrase(words, index + 1)
    follows_be = words.lower[index - 2] in ("was", "been", "being", "is")
    is_passive = follows_be and not verb.endswith("ing")
    precedes_quantity = (word, second_word) == ("more", "than")
    if word == "own" or (precedes_quantity and _is_number(words.lower[index + 3])):
        return False
    precedes_name = words.is_capitalised(index + 1) and not words.is_capitalised(index)
    if verb in _NAMING_VERBS and precedes_name:
        # "call her Dr. Ray", not "call her Boston office"
        last_index = words.find_name_end(index + 1) - 1
        is_organisation = words.lower[last_index] in _ORGANISATION_NOUNS
        return _ends_noun_phrase(words, last_index) and not is_organisation
    if verb.startswith(("appoint", "elect")) and not is_passive and words.is_capitalised(index + 1):
        return True
    if verb == "of" and word.endswith("ing") and words.lower[index - 2].startswith(_RECORDINGS):
        return word not in WORD_CLASSES["ing_non_verbs"]
    if word == "first" and second_word == "to":
        return verb in _MOTION_VERBS
    if word in WORD_CLASSES["directions"]:
        return verb in _MOTION_VERBS and (ends_phrase or second_word == "home")
    if word in ("every", "last", "next", "one") and second_word in WORD_CLASSES["times"]:
        is_adverbial = word == "every" or verb not in WORD_CLASSES["prepositions"]
        return is_adverbial and _ends_noun_phrase(words, index + 2)
    is_count = (second_word == "times" and _is_number(word)) or (word == "one" and ends_phrase)
    if is_count or (word, second_word) == ("full", "circle"):
        return True
    if word == "best" and ends_phrase and verb.startswith(("know", "knew", "suit", "describ")):
        return True
    if _precedes_activity(words, index) or _precedes_duration(words, index):
        return True
    if word == "right":
        return second_word in ("away", "now", "there", "here", "back", "after", "before")
    is_helping_verb = verb.startswith(("help", "let"))
    if word in WORD_CLASSES["adverbs_or_modifiers"] or _is_adverb(word):
        return ends_phrase or _is_adverbial(words, index + 1, verb, is_helping_verb)
    if verb in _CAUSATIVE_VERBS and word in _BARE_VERBS:
        is_verb = word in _CAUSED_VERBS or second_word in _OBJECT_OPENERS
        if is_verb or verb.startswith("let") or (is_helping_verb and ends_phrase):
            return True
    if is_helping_verb and second_word in _OBJECT_OPENERS and not word.endswith("s"):
        return word not in WORD_CLASSES["people"]
    if word in WORD_CLASSES["unambiguous_verbs"] and ends_phrase:
        return word not in ("take", "stay", "find")
    if ends_phrase and word.endswith("ed") and word not in WORD_CLASSES["nouns_in_ed"]:
        return True
    if verb in _COMPLEX_TRANSITIVE_VERBS:
        if ends_phrase and word in WORD_CLASSES["object_complements"]:
            return not (word in ("head", "chair") and not verb.startswith(("nam", "appoint", "el")))
        if word.endswith("ing") and _is_participle(word, second_word):
            return True
    if is_passive:
        return False  # A passive verb has no indirect object: "was awarded her degree"
    if verb in _DITRANSITIVE_VERBS:
        return _precedes_direct_object(words, index)
    return verb in _BENEFACTIVE_VERBS and _precedes_reward(words, index)


def _is_adverbial(words: WordSequence, index: int, verb: str, is_helping_verb: bool) -> bool:
    """Return True for "knows her very well", False for "her most widely praised book"."""
    word, next_word = words.lower[index], words.get_next_word(index)
    takes_complement = verb in _COMPLEX_TRANSITIVE_VERBS
    if next_word in ("much", "well") or _is_adverb(next_word):
        ends_complement = takes_complement and _ends_noun_phrase(words, index + 2)
        return is_helping_verb or ends_complement or _ends_noun_phrase(words, index + 1)
    if is_helping_verb and next_word in _BARE_VERBS:
        return next_word in WORD_CLASSES["unambiguous_verbs"] or not word.endswith("ly")
    is_adjective = next_word in WORD_CLASSES["object_complements"] or next_word.endswith("ed")
    if takes_complement and is_adjective:
        return _ends_noun_phrase(words, index + 1)
    return verb in _DITRANSITIVE_VERBS and word in ("more", "less", "much")


def _precedes_activity(words: WordSequence, index: int) -> bool:
    """Return True for "you can find her hiking", False for "you can find her cooking blog"."""
    word = words.lower[index + 1]
    return (
        words.get_previous_word(index) in ("find", "catch", "spot")
        and word.endswith("ing")
        and word not in WORD_CLASSES["ing_non_verbs"]
        and not words.is_capitalised(index + 1)
        and (
            not _MODALS.isdisjoint(words.lower[max(index - 5, 0) : index])
            or words.get_next_word(index + 1) in ("out", "around", "at", "with")
        )
        and not words.get_next_word(index + 1).startswith(_PUBLICATION_NOUNS)
    )


def _precedes_duration(words: WordSequence, index: int) -> bool:
    """Return True for "it took her ten years to finish"."""
    unit_index = index + 1 + _is_number(words.lower[index + 1])
    return (
        words.get_previous_word(index) in ("take", "takes", "took", "taken")
        and words.lower[unit_index] in ("hours", "days", "weeks", "months", "years", "decades")
        and words.get_next_word(unit_index) in ("", "to", "before")
    )


def _precedes_direct_object(words: WordSequence, index: int) -> bool:
    """Return True for "gave her advice", False for "gave her students advice"."""
    verb, word = words.get_previous_word(index), words.lower[index + 1]
    # After the subject "she", the object would be "herself".
    has_same_subject = "she" in words.lower[max(index - 3, 0) : index - 1]
    if word in WORD_CLASSES["possessed_words"] or word.endswith("est") or has_same_subject:
        return False
    last_index = index + 1
    while last_index < index + 5 and not _ends_noun_phrase(words, last_index):
        last_index += 1
    word_after_phrase = words.get_next_word(last_index)
    if word_after_phrase in _OBJECT_OPENERS or words.is_possessive(last_index):
        return False
    if verb.startswith("ask") and word in ("advice", "permission", "support"):
        return False
    if verb.startswith(("tell", "told", "ask", "teach", "taught", "feed", "fed", "caus", "offer")):
        return words.lower[last_index] in _COMMUNICATION_OBJECTS
    has_recipient = last_index > index + 1 and word.endswith("s")
    if words.lower[last_index] in WORD_CLASSES["abstract_objects"]:
        is_dative = word_after_phrase == "to" and words.lower[last_index + 2] not in _BARE_VERBS
        return not (has_recipient or is_dative)
    # A singular count noun needs a determiner, so "her" is one in "gave her keynote address".
    head = words.lower[last_index]
    is_plural = head.endswith("s") and not head.endswith(("ss", "is", "us"))
    is_bare_noun = is_plural or head.endswith(_ABSTRACT_SUFFIXES) or _is_number(word)
    return is_bare_noun and word_after_phrase != "to" and not has_recipient


def _precedes_reward(words: WordSequence, index: int) -> bool:
    """Return True for "it earned her praise", False for "she brings her experience"."""
    verb, word = words.get_previous_word(index), words.lower[index + 1]
    if word in WORD_CLASSES["degree_modifiers"]:
        has_reward = words.get_next_word(index + 1) in WORD_CLASSES["abstract_objects"]
        has_reward = has_reward and words.get_next_word(index + 2) != "to"
    else:
        has_reward = word in _QUANTIFIERS or word in WORD_CLASSES["abstract_objects"]
    has_same_subject = "she" in words.lower[max(index - 4, 0) : index - 1]
    return has_reward and not (has_same_subject or verb.startswith(("bring", "provid", "show")))


def _is_participle(word: str, next_word: str) -> bool:
    stem = word[:-3]
    has_verb_stem = not _BARE_VERBS.isdisjoint((stem, stem + "e", stem[:-1]))
    ends_phrase = not next_word or next_word in FUNCTION_WORDS
    return has_verb_stem and ends_phrase and word not in _VERBAL_NOUNS


def _ends_noun_phrase(words: WordSequence, index: int) -> bool:
    """Return whether a noun phrase cannot continue after the word at `index`."""
    next_word = words.get_next_word(index)
    is_boundary = next_word in FUNCTION_WORDS if next_word else not words.is_hyphenated(index)
    return is_boundary and not _continues_modifier_list(words, index)


def _continues_modifier_list(words: WordSequence, index: int) -> bool:
    """Return True for "her detailed, patient work" and "her published and unpublished work"."""
    if not words.lower[index].endswith(("ed", "ly")):
        return False
    if words.separators[index + 1] == ", ":
        next_word = words.lower[index + 1]
        return next_word not in FUNCTION_WORDS and not next_word.endswith("ing")
    return words.get_next_word(index) == "and" and all(
        words.get_next_word(word_index) and words.get_next_word(word_index) not in FUNCTION_WORDS
        for word_index in (index + 1, index + 2)
    )


def _starts_sentence(words: WordSequence, index: int) -> bool:
    return words.is_capitalised(index) and words.is_sentence_start(index)


def _is_adverb(word: str) -> bool:
    return word.endswith("ly") and word not in WORD_CLASSES["nouns_in_ly"]


def _is_number(word: str) -> bool:
    return word[:1].isdigit() or word in WORD_CLASSES["numbers"]
