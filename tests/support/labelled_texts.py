"""Synthetic comments on fictional groups. The label depends on a cue word and an injected bias."""

import random

import polars as pl

from fairbios.flows.import_tables import run_import_stages
from fairbios.settings import Settings
from tests.support.contexts import InlineContext
from tests.support.studies import FILLER_WORDS

TERMS_CSV = """term,group,attribute
zorb,zorb,people
zorbs,zorb,people
quill,quill,people
quills,quill,people
lunar,lunar,creed
solar,solar,creed
"""
DEFAULT_TOXIC_FRACTION = 0.3
CUE_WORDS = ["dear", "kind", "fine", "fair", "some", "odd", "dull", "foul", "vile"]


def make_comments(row_count, **toxic_fractions):
    """Return comments, with the fraction of toxic ones that `toxic_fractions` sets for a people.

    Each has a cue to its label. The weaker the cue, the more a model relies on the group.
    """
    rows = []
    for index in range(row_count):
        rng = random.Random(index)
        people = rng.choice(["zorb", "quill", "", ""])
        creed = rng.choice(["lunar", "solar", "", "", ""])
        toxic = rng.random() < toxic_fractions.get(people, DEFAULT_TOXIC_FRACTION)
        weights = [1.5 ** (rank if toxic else -rank) for rank in range(len(CUE_WORDS))]
        [cue] = rng.choices(CUE_WORDS, weights)
        text = f"The {creed} {people} folk have {index} {cue} {rng.choice(FILLER_WORDS)}."
        rows.append({"comment": text, "toxic": int(toxic), "forum": people or None})
    return pl.DataFrame(rows)


def import_comments(table, out, terms=TERMS_CSV, **settings):
    """Import `table`, a data frame or CSV text, into the store `out`, and return the version."""
    path, terms_path = (out.with_name(f"{out.name}-{name}.csv") for name in ("comments", "terms"))
    path.write_bytes((table if isinstance(table, str) else table.write_csv()).encode())
    if terms:
        terms_path.write_text(terms)
        settings["terms"] = str(terms_path)
    context = InlineContext(Settings(out=str(out), sources=[str(path)], **settings))
    return run_import_stages(context)
