"""Infer gender from the pronouns and honorifics that refer to a biography's subject."""

import re
from itertools import chain

from fairbios.bios.extraction.pronoun_context import (
    MAX_LOOKBEHIND_WORD_COUNT,
    SENTENCE_STARTERS,
    follows_participle,
    is_object_pronoun,
    is_singular_they,
    refers_to_other_person,
    strip_clitic,
)
from fairbios.bios.extraction.sentences import split_sentences
from fairbios.bios.text.names import (
    ALL_HONORIFIC_GENDERS,
    PersonName,
    get_leading_name,
    parse_leading_subject,
    parse_name,
)
from fairbios.bios.text.pronouns import GENDER_BY_HONORIFIC, GENDER_BY_PRONOUN, GENDER_BY_WORD
from fairbios.bios.text.word_classes import get_word_set

THEY_THEM_REASON = "they_them"
GENDER_UNDECIDED_REASON = "gender_undecided"
GENDER_MIXED_REASON = "gender_mixed"

_GENDERS_BY_NOUN = {
    **dict.fromkeys(get_word_set("women"), "F"),
    **dict.fromkeys(get_word_set("men"), "M"),
    **dict.fromkeys(get_word_set("other_people"), "FM"),
}
_CUE_WORDS = {*GENDER_BY_WORD, *_GENDERS_BY_NOUN, "married", "they", "their", "themself"}
_OPPOSITE_GENDER_PATTERNS = {
    gender: re.compile(
        r"[^a-z](?:"
        + "|".join(word for word in GENDER_BY_WORD if GENDER_BY_WORD[word] != gender)
        + r")\b"
    )
    for gender in "FM"
}
_COLLABORATOR_CUES = {"under", "with", "by", "alongside", "assists", "assisted"}
_TOPIC_BIGRAMS = {
    *((noun, "of") for noun in ("life", "biography", "portrait", "story", "work", "works")),
    *((word, "by") for word in ("inspired", "influenced")),
    *((noun, "on") for noun in ("book", "books", "thesis", "dissertation", "expert", "authority")),
}
_PERSON_RELATIONS = get_word_set("person_relations", "women", "men")
_DEITIES = get_word_set("deities")
# A name after one of these is more often a location or an employer than a person.
_NON_PERSON_CUES = get_word_set("phrase_ends", "role_links", "articles") - {"about", "under"}
_FORMS_OF_ADDRESS = ("Majesty", "Royal", "Holiness", "Highness", "Excellency")
# The gender of the first vote wins if it has at least this many times the votes of the other.
_MIN_VOTE_RATIO = 3

QUOTATION_PATTERN = re.compile(r'“[^“”]{0,600}”|"[^"]{0,600}"')
_THEY_DECLARATION_PATTERN = re.compile(r"\bthey ?/ ?(?:them|s?he)\b|\b(?:s?he|her|him) ?/ ?they\b")
_NEOPRONOUN_DECLARATION_PATTERN = re.compile(
    r"[( ](?:[xz]e|zie|ey|fae) ?/ ?(?:[hxz]ir|[xz]?em|faer)\b"
)
_PUNCTUATION = ".,;:!?()[]‘’'*"


def infer_gender(opening: str, body: str, name: PersonName) -> str:
    """Infer the gender of `name` from the first sentence, `opening`, and from `body`.

    Returns:
        "F", "M", `THEY_THEM_REASON`, `GENDER_UNDECIDED_REASON` or `GENDER_MIXED_REASON`.
    """
    lowercase_text = f" {opening} {body}".lower()
    if "they" in lowercase_text and _THEY_DECLARATION_PATTERN.search(lowercase_text):
        return THEY_THEM_REASON
    if "/" in lowercase_text and _NEOPRONOUN_DECLARATION_PATTERN.search(lowercase_text):
        return THEY_THEM_REASON
    if "mx" in lowercase_text and name.words.intersection(
        re.findall(r"\bmx\.? (\w+)", lowercase_text)
    ):
        return THEY_THEM_REASON
    tracker = _GenderTracker(name)
    has_opposite_gender_word = False
    for index, sentence in enumerate(chain([opening], split_sentences(body, name.words))):
        tracker.add_sentence(sentence, is_opening=index == 0)
        if tracker.has_strong_evidence and not has_opposite_gender_word:
            # With no word of the other gender anywhere, later sentences cannot change the result.
            has_opposite_gender_word = (
                _OPPOSITE_GENDER_PATTERNS[tracker.votes[0]].search(lowercase_text) is not None
            )
            if not has_opposite_gender_word:
                break
    return tracker.get_result()


def is_same_person(other_name: PersonName, name: PersonName) -> bool:
    """Return whether the words of one name are a subset of the words of the other.

    Nancy Lee matches Dr. Lee and Nancy, but not John Lee.
    """
    return other_name.words <= name.words or name.words <= other_name.words


class _GenderTracker:
    """The gender votes for the subject, and the other people that a pronoun could refer to.

    In the methods, `tokens` is the sentence split at whitespace, and `words` is the same list in
    lowercase, without punctuation and clitics.
    """

    def __init__(self, name: PersonName) -> None:
        self._name = name
        self.votes = [
            ALL_HONORIFIC_GENDERS[honorific]
            for honorific in name.honorifics
            if honorific in ALL_HONORIFIC_GENDERS
        ]
        self._strong_vote_count = len(self.votes)
        """The number of votes from honorifics, "she" and "he". Other pronouns are weak votes."""
        self._other_genders = ""
        """The possible genders of other people in this sentence. They also apply to the next."""
        self._local_genders = ""
        """The possible genders of other people, applied only to weak votes in this sentence."""
        self._subject_gender = ""
        """The gender of the last vote in this sentence."""
        self._has_other_subject = False
        """Whether this sentence starts with another person's name."""
        self._previous_sentence: tuple[list[str], list[str]] = ([], [])
        """The tokens and words of the previous sentence."""
        self._they_count = 0
        """The number of occurrences of singular "they" before the first vote."""
        self._has_ambiguous_he = False
        """Whether a "He" occurred that is either the pronoun or the subject's name."""

    @property
    def has_strong_evidence(self) -> bool:
        """Whether the strong votes outnumber the occurrences of singular "they"."""
        return self._strong_vote_count > self._they_count

    def get_result(self) -> str:
        """Return the gender or the rejection reason, as `infer_gender` does."""
        if not self.votes:
            if self._they_count:
                return THEY_THEM_REASON
            return "M" if self._has_ambiguous_he else GENDER_UNDECIDED_REASON
        if self._they_count > self._strong_vote_count:
            return THEY_THEM_REASON if self._they_count > len(self.votes) else GENDER_MIXED_REASON
        first_vote = self.votes[0]
        agreeing_count = self.votes.count(first_vote)
        return (
            first_vote
            if agreeing_count >= _MIN_VOTE_RATIO * (len(self.votes) - agreeing_count)
            else GENDER_MIXED_REASON
        )

    def add_sentence(self, sentence: str, is_opening: bool) -> None:
        """Count the votes in `sentence`, ignoring quotations."""
        if '"' in sentence or "“" in sentence:
            sentence = QUOTATION_PATTERN.sub("_", sentence)
        tokens = sentence.split()
        words = [word.strip(_PUNCTUATION) for word in sentence.lower().split()]
        if "'" in sentence or "’" in sentence or "/" in sentence:
            words = [word if word.isalpha() else strip_clitic(word) for word in words]
        inherited_genders, self._other_genders = self._other_genders, ""
        self._local_genders = self._subject_gender = ""
        self._has_other_subject = (
            not is_opening
            and self._may_start_with_other_name(tokens)
            and self._is_other_person(parse_leading_subject(sentence))
        )
        if self._has_other_subject:
            self._other_genders = "FM"

        for index in [index for index, word in enumerate(words) if word in _CUE_WORDS]:
            word = words[index]
            if word in GENDER_BY_PRONOUN:
                if inherited_genders and not self._name.words.isdisjoint(
                    words[: min(index, MAX_LOOKBEHIND_WORD_COUNT)]
                ):
                    inherited_genders = ""  # The subject has been named again.
                if GENDER_BY_PRONOUN[word] in inherited_genders:
                    self._add_other_person(GENDER_BY_PRONOUN[word])
                elif self._is_pronoun(tokens, words, index):
                    self._add_pronoun(tokens, words, index)
            elif word in _GENDERS_BY_NOUN:
                if tokens[index].islower() and refers_to_other_person(tokens, words, index):
                    self._add_other_person(_GENDERS_BY_NOUN[word])
            elif word in GENDER_BY_HONORIFIC:
                if not (is_opening and word in self._name.honorifics):
                    self._add_honorific(tokens, words, index)
            elif word == "married":
                spouse_tokens = tokens[index + 1 : index + 3]
                if (
                    spouse_tokens
                    and spouse_tokens[spouse_tokens[0] == "to" and len(spouse_tokens) > 1].istitle()
                ):
                    self._other_genders = "FM"
            elif not self.votes and is_singular_they(tokens, words, index):
                self._they_count += 1
        self._previous_sentence = tokens, words

    def _add_pronoun(self, tokens: list[str], words: list[str], index: int) -> None:
        gender = GENDER_BY_PRONOUN[words[index]]
        is_strong = words[index] in ("she", "he")
        if is_strong and not self._has_other_subject and follows_participle(tokens, words, index):
            self._other_genders = ""
        if gender in self._other_genders and not (
            self._has_other_subject and is_object_pronoun(tokens, words, index)
        ):
            return
        if not is_strong and gender in self._local_genders:
            return  # "helps each client reach his goals"
        if not is_strong and self._subject_gender not in ("", gender):
            # "She met him", unless the first pronoun is doubtful too: "His letters fill her book".
            if len(self.votes) > 1 or (self._strong_vote_count and not self._follows_person()):
                return
        elif not is_strong and not self.votes and self._follows_person():
            self._local_genders += gender
            return
        if not is_strong and self._follows_topic_name(tokens, words, index):
            return
        other_name = (
            None
            if self._subject_gender == gender
            else self._find_collaborator(tokens, words, index)
        )
        if other_name is None or (is_strong and not other_name.honorifics):
            self._add_vote(gender, is_strong)

    def _add_other_person(self, genders: str) -> None:
        if len(genders) > 1:
            self._local_genders = genders
        elif genders not in self._other_genders:
            self._other_genders += genders

    def _add_vote(self, gender: str, is_strong: bool) -> None:
        self.votes.append(gender)
        self._strong_vote_count += is_strong
        self._subject_gender = gender

    def _is_pronoun(self, tokens: list[str], words: list[str], index: int) -> bool:
        """Return False for HER2, "his or her", the surname He, and titles such as The She Wolf."""
        context_words = words[max(index - 2, 0) : index + 3]
        if "or" in context_words and sum(word in GENDER_BY_PRONOUN for word in context_words) > 1:
            return False
        spelling = tokens[index].lstrip(_PUNCTUATION)
        if spelling[0].islower():
            return True
        next_token = tokens[index + 1] if index + 1 < len(tokens) else ""
        if spelling[1].isupper():
            return words[index] != "her" and next_token.isupper()
        if index and "/" not in spelling and not tokens[index - 1].endswith((",", ";", ":")):
            return False
        if words[index] in self._name.words:
            self._has_ambiguous_he |= (
                words[index] == "he" and next_token.islower() and next_token != "is"
            )
            return False
        return not next_token.startswith(_FORMS_OF_ADDRESS)

    def _add_honorific(self, tokens: list[str], words: list[str], index: int) -> None:
        if not tokens[index].lstrip(_PUNCTUATION).istitle() or index + 1 == len(words):
            return
        gender = GENDER_BY_HONORIFIC[words[index]]
        is_couple = index > 1 and words[index - 1] in ("and", "&")  # "Mr. and Mrs. Lee"
        titled_name = _parse_name_at(tokens, index)
        if is_couple or titled_name is None or not is_same_person(titled_name, self._name):
            self._local_genders = gender if self._local_genders in ("", gender) else "FM"
        else:
            self._add_vote(gender, is_strong=True)

    def _find_collaborator(
        self, tokens: list[str], words: list[str], index: int
    ) -> PersonName | None:
        """Return the possible antecedent in "trained under Maria Lopez and joined her lab"."""
        for previous_index in range(max(index - MAX_LOOKBEHIND_WORD_COUNT, 0), index - 2):
            if words[previous_index] in _COLLABORATOR_CUES and self._may_start_with_other_name(
                tokens[previous_index + 1 : index]
            ):
                other_name = _parse_name_at(tokens[:index], previous_index + 1)
                if self._is_other_person(other_name):
                    return other_name
        return None

    def _follows_topic_name(self, tokens: list[str], words: list[str], index: int) -> bool:
        """Return whether the pronoun follows a topic: "wrote about Marie Curie and her work"."""
        if index < 3 or words[index - 1] != "and" or tokens[index - 2][-1] == ",":
            return False
        for previous_index in range(index - 3, max(index - 7, 0), -1):
            word = words[previous_index]
            if (words[previous_index - 1], word) in _TOPIC_BIGRAMS or word == "about":
                other_name = parse_name(" ".join(tokens[previous_index + 1 : index - 1]))
                return other_name is not None and not is_same_person(other_name, self._name)
        return False

    def _follows_person(self) -> bool:
        """Return whether the previous sentence names a deity or another person."""
        tokens, words = self._previous_sentence
        for index in range(2, len(tokens)):
            if not tokens[index][0].isupper() or not tokens[index - 1].islower():
                continue
            name = _parse_name_at(tokens, index)
            if words[index] in _DEITIES and (name is None or name.words <= _DEITIES):
                return True
            if name is None or is_same_person(name, self._name):
                continue
            if words[index - 2] in _PERSON_RELATIONS and words[index - 1] in ("of", "on", "to"):
                return True
            is_last = index + len(name.text.split()) + len(name.honorifics) == len(tokens)
            is_object = words[index - 1] not in _NON_PERSON_CUES and tokens[index - 1].isalpha()
            if is_last and is_object and not name.is_bare_word:
                return True
        return False

    def _may_start_with_other_name(self, tokens: list[str]) -> bool:
        if len(tokens) < 2 or not tokens[0][0].isupper():
            return False
        return (
            tokens[0].lower() not in SENTENCE_STARTERS and tokens[0].lower() not in self._name.words
        )

    def _is_other_person(self, other_name: PersonName | None) -> bool:
        return (
            other_name is not None
            and not other_name.is_bare_word
            and not is_same_person(other_name, self._name)
        )


def _parse_name_at(tokens: list[str], index: int) -> PersonName | None:
    name_text = get_leading_name(" ".join(tokens[index : index + 8]))
    return parse_name(name_text.removesuffix("'s").removesuffix("’s"))
