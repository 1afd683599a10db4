"""Load the English word classes in `data/`, and inflect their verbs."""

import tomllib
from collections.abc import Iterable
from importlib.resources import files

DATA_DIRECTORY = files("fairbios.bios") / "data"
# Parsed as one document, so that a key defined in both files is an error.
_WORD_CLASSES_TOML = "".join(
    (DATA_DIRECTORY / f"{file_stem}.toml").read_text("utf-8")
    for file_stem in ("english", "extraction_words")
)
WORD_CLASSES = {
    name: frozenset(words.split()) for name, words in tomllib.loads(_WORD_CLASSES_TOML).items()
}
_IRREGULAR_PASTS = [entry.split(":") for entry in WORD_CLASSES["irregular_pasts"]]


def get_word_set(*class_names: str) -> frozenset[str]:
    """Return the union of the word classes in `class_names`."""
    return frozenset().union(*(WORD_CLASSES[class_name] for class_name in class_names))


def build_finite_forms(verbs: Iterable[str]) -> frozenset[str]:
    """Return the third-person singular and past forms of `verbs`.

    The spelling rules overgenerate, which is harmless because a non-word matches nothing.
    """
    base_forms = set(verbs)
    forms = {past for past, base in _IRREGULAR_PASTS if base in base_forms}
    for verb in base_forms:
        stem = verb[:-1] + "i" if verb.endswith("y") else verb.removesuffix("e")
        forms |= {verb + "s", stem + "es", stem + "ed", verb + "ed", verb + verb[-1] + "ed"}
    return frozenset(forms)


def build_verb_forms(class_name: str) -> frozenset[str]:
    """Return the base, finite and -ing forms of the verbs in the word class `class_name`."""
    verbs = WORD_CLASSES[class_name]
    stems = {stem for verb in verbs for stem in (verb.removesuffix("e"), verb + verb[-1])}
    return verbs | build_finite_forms(verbs) | {stem + "ing" for stem in stems}


NAME_PARTICLES = get_word_set("particles")
NAME_SUFFIXES = get_word_set("degrees", "generations") | {"md"}
FUNCTION_WORDS = get_word_set(
    "determiners", "prepositions", "conjunctions", "pronouns", "auxiliaries", "adverbs"
)
