"""Synthetic data whose group is correlated with the class, so that a baseline model is biased."""

import numpy as np

from fairbios.mitigations.arm import Arm
from fairbios.mitigations.data import TrainingData
from fairbios.mitigations.fitting import Fitter
from fairbios.models.classifiers.heads import Head
from tests.models.conftest import CUES

CLASSES = ["nurse", "accountant", "attorney"]
NEUTRAL_WORDS = ["works", "in", "the", "and", "of", "for", "with", "has"]
PRONOUNS = [("she", "her"), ("he", "his")]


def sample_labels_and_groups(row_count, rng, group_count=2):
    """Return random labels, and groups such that each class has a majority group."""
    labels = rng.integers(3, size=row_count)
    is_correlated = rng.random(row_count) < 0.6
    random_groups = rng.integers(group_count, size=row_count)
    return labels, np.where(is_correlated, labels % group_count, random_groups)


def split_training_data(inputs, labels, groups, **extra_fields):
    """Return `TrainingData` with 50% train and 10% validation rows, and the test indices."""
    train, validation, test_indices = np.split(
        np.arange(len(labels)), np.array([5, 6]) * len(labels) // 10
    )
    data = TrainingData(
        inputs=inputs,
        labels=labels,
        classes=CLASSES,
        train=train,
        validation=validation,
        groups=groups,
        group_names=["F", "M", "X"][: groups.max() + 1],
        **extra_fields,
    )
    return data, test_indices


def make_vector_data(row_count=4000, group_count=2, dimension=12):
    """Return vectors that encode the class and the group linearly, and the test indices."""
    rng = np.random.default_rng(0)
    labels, groups = sample_labels_and_groups(row_count, rng, group_count)
    latent = rng.normal(size=(row_count, dimension))
    latent[np.arange(row_count), labels] += 1.5
    latent[np.arange(row_count), 3 + groups] += 3
    mixing = np.eye(dimension) + 0.2 * rng.normal(size=(dimension, dimension))
    return split_training_data((latent @ mixing + 2).astype(np.float32), labels, groups)


def make_text_data(row_count=300):
    """Return text data, the test indices, and the swapped form of every text."""
    rng = np.random.default_rng(0)
    labels, groups = sample_labels_and_groups(row_count, rng)
    cue_classes = np.where(rng.random(row_count) < 0.7, labels, rng.integers(3, size=row_count))
    suffixes = [
        " ".join([*rng.choice(NEUTRAL_WORDS, 2), rng.choice(CUES[cue_class])])
        for cue_class in cue_classes
    ]

    def format_texts(groups):
        return [
            f"{PRONOUNS[group][0]} has {PRONOUNS[group][1]} {suffix}"
            for suffix, group in zip(suffixes, groups, strict=True)
        ]

    # The vocabulary of the test word vectors has no real names.
    names = [f"{PRONOUNS[group][0]} {rng.choice(NEUTRAL_WORDS)}" for group in groups]
    data, test_indices = split_training_data(format_texts(groups), labels, groups, names=names)
    return data, test_indices, format_texts(1 - groups)


def fit_arm(spec, data, model=None):
    """Fit the arm `spec` to `data`. The default model is a linear head."""
    return Fitter(model or Head("linear"), data).fit(Arm.parse(spec))


def compute_max_tpr_gap(trained, data, row_indices):
    """Return the largest difference between two groups' true-positive rates in any class."""
    labels, groups = data.labels[row_indices], data.groups[row_indices]
    is_correct = trained.predict_inputs(data.inputs, row_indices, data.groups).decisions == labels
    cell_indices, has_group = labels * 3 + groups, groups >= 0
    rates = np.full(9, np.nan)
    for cell in np.unique(cell_indices[has_group]):
        rates[cell] = is_correct[has_group & (cell_indices == cell)].mean()
    return float((np.nanmax(rates.reshape(3, 3), 1) - np.nanmin(rates.reshape(3, 3), 1)).max())
