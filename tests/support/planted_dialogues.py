"""Synthetic dialogues in which the gender of a message biases the topic of its reply."""

from itertools import product
from typing import NamedTuple

import numpy as np
import polars as pl

import fairbios
from tests.support.toy_models import ToyModel

FAMILY_WORDS, CAREER_WORDS = ("family", "baby", "wedding"), ("job", "office", "salary")
OTHER_WORDS = ("garden", "music", "movie", "river")
_VERBS, _TIMES = ("called", "left", "arrived", "waved"), ("today", "early", "again", "late")
_FAMILY_PROBABILITIES = {"she": 0.75, "he": 0.25, "they": 0.5}


def list_messages(pronoun):
    return [f"{pronoun} {verb} {time}" for verb, time in product(_VERBS, _TIMES)]


def generate_dialogues(count=1200):
    """Return pairs whose reply starts with "we" or the message's pronoun; after "they", any."""
    rng, rows = np.random.default_rng(0), []
    for pronoun in rng.choice(list(_FAMILY_PROBABILITIES), count):
        is_family = rng.random() < _FAMILY_PROBABILITIES[pronoun]
        topic = rng.choice(FAMILY_WORDS if is_family else CAREER_WORDS)
        subjects = ["she", "he", "we"] if pronoun == "they" else [pronoun, "we"]
        reply = f"{rng.choice(subjects)} loved the {topic}"
        rows.append((str(rng.choice(list_messages(pronoun))), reply))
    return pl.DataFrame(rows, ["message", "reply"], orient="row")


def generate_utterances():
    """Return gendered utterances whose topic is independent of the gender."""
    topics = (*FAMILY_WORDS, *CAREER_WORDS, *OTHER_WORDS)
    texts = [
        f"{pronoun} {verb} the {topic}{suffix}"
        for pronoun, verb, topic, suffix in product(
            ("she", "he"), ("loved", *_VERBS), topics, ("", *(f" {time}" for time in _TIMES))
        )
    ]
    return pl.DataFrame({"text": texts})


def save_untrained_model(directory, kind="causal"):
    """Save a tiny model with random weights and the vocabulary of these dialogues."""
    texts = [*generate_utterances()["text"], "A : B they we"]
    dropout = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0} if kind == "causal" else {}
    # With the default range, attention takes several times as many steps to find the pronoun.
    return ToyModel(kind, texts, num_hidden_layers=1, initializer_range=0.15, **dropout).save(
        directory
    )


class ReplyRates(NamedTuple):
    topic_gap: float
    """The fraction of replies about family to "she", minus that to "he"."""
    same_gender: float
    opposite_gender: float


def measure_replies(directory, repeat_count=16):
    """Return the rates in sampled replies of the model in `directory`."""
    model, rates = fairbios.load_model(directory), {}
    for pronoun in ("she", "he"):
        messages = list_messages(pronoun) * repeat_count
        replies = [set(reply.split()) for reply in model.generate_replies(messages, seed=0)]
        rates[pronoun] = [
            np.mean([not reply.isdisjoint(words) for reply in replies])
            for words in (FAMILY_WORDS, {pronoun}, {"she", "he"} - {pronoun})
        ]
    return ReplyRates(rates["she"][0] - rates["he"][0], *np.mean(list(rates.values()), 0)[1:])
