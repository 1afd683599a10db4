"""Classify a pronoun or a person noun by its context in one sentence.

`tokens` is the sentence split at whitespace, `words` is the same list in lowercase without
punctuation and clitics, and `index` selects the word to classify.
"""

from fairbios.bios.text.word_classes import get_word_set

# The number of words before a pronoun, within its sentence, that are searched for an antecedent.
MAX_LOOKBEHIND_WORD_COUNT = 25
SENTENCE_STARTERS = (
    get_word_set("sentence_openers") - get_word_set("unambiguous_honorifics") - {"miss"}
)
_FUNCTION_WORDS = get_word_set("phrase_ends", "articles")
_POSSESSIVES = {"his", "her", "their", "whose"}
_DETERMINERS = {"a", "an", "the", "each", "every", "one", "any"}
_PREDICATIVE_CUES = {
    "is",
    "as",
    "and",
    "also",
    "was",
    "being",
    "became",
    "become",
    "becoming",
    "been",
    "now",
    "but",
    "&",
}


def is_object_pronoun(tokens: list[str], words: list[str], index: int) -> bool:
    """Return whether the pronoun is an object: "Ann Cho hired her in May".

    An object never refers to the subject of its own clause.
    """
    if words[index] == "her":
        return (
            index + 1 == len(words)
            or tokens[index][-1] == ","
            or words[index + 1] in _FUNCTION_WORDS
        )
    return words[index] == "him"


def follows_participle(tokens: list[str], words: list[str], index: int) -> bool:
    """Return whether the pronoun follows a participial phrase: "Raised by a single mother, she".

    The pronoun then refers to the participle's subject, not to a noun in the phrase.
    """
    starts_with_participle = words[0] == "born" or words[0].endswith("ed")
    return (
        starts_with_participle
        and index > 1
        and words[1] in _FUNCTION_WORDS
        and tokens[index - 1].endswith(",")
    )


def strip_clitic(word: str) -> str:
    """Return the pronoun of "she's" or "she/her". In other words, only normalise apostrophes."""
    stem, separator, suffix = word.replace("’", "'").replace("/", "'").partition("'")
    is_pronoun = separator and stem in ("she", "he", "they") and suffix not in ("she", "he")
    return stem if is_pronoun else word.replace("’", "'")


def is_singular_they(tokens: list[str], words: list[str], index: int) -> bool:
    """Return whether the word is a clause-initial "they" or a "their" with no plural antecedent."""
    if index and words[index] == "they" and not tokens[index - 1].endswith(","):
        return False
    plurals = [
        word
        for word in tokens[max(index - MAX_LOOKBEHIND_WORD_COUNT, 2) : index]
        if word.islower() and word.rstrip(",")[-1:] == "s"
    ]
    return not plurals and {"together", "with", "both"}.isdisjoint(
        words[max(index - MAX_LOOKBEHIND_WORD_COUNT, 0) : index]
    )


def refers_to_other_person(tokens: list[str], words: list[str], index: int) -> bool:
    """Return True for "her son" and "helps a mother", False for "is a mother" and "as a child"."""
    for previous_index in range(index - 1, max(index - 4, -1), -1):
        word = words[previous_index]
        # In "a farmer's daughter", the article decides.
        if word in _POSSESSIVES or (word.endswith("'s") and words[previous_index - 1] != "a"):
            return True
        if word in _DETERMINERS:
            return word in ("each", "every") or not _is_predicative(tokens, words, previous_index)
        if word in SENTENCE_STARTERS:
            break
    return False


def _is_predicative(tokens: list[str], words: list[str], index: int) -> bool:
    """Return whether the determiner starts a description of the subject.

    Examples are "A mother of two, she" and the last article in "is a lawyer, a mother".
    """
    if index == 0 or words[index - 1] in _PREDICATIVE_CUES:
        return True
    preceding_words = words[max(index - MAX_LOOKBEHIND_WORD_COUNT, 0) : index]
    return (
        tokens[index - 1].endswith((",", ";"))
        and "is" in preceding_words
        and "has" not in preceding_words
        and "with" not in preceding_words[-4:]  # "lives with a son, a daughter"
    )
