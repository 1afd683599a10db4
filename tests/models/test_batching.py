import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fairbios.models.batching import make_batches
from fairbios.models.words import RaggedArray

LENGTHS = st.lists(st.integers(0, 50), min_size=1, max_size=80).map(np.array)


@given(LENGTHS, st.integers(1, 120), st.booleans())
def test_every_row_is_in_one_batch_within_the_token_budget(lengths, token_budget, padded):
    batches = make_batches(lengths, token_budget, padded=padded)
    assert sorted(np.concatenate(batches)) == list(range(len(lengths)))
    for batch in batches:
        token_count = len(batch) * lengths[batch].max() if padded else lengths[batch].sum()
        assert token_count <= token_budget or len(batch) == 1


def test_batches_are_filled_up_to_the_token_budget():
    lengths = np.array([2, 6, 2, 2])
    assert [batch.tolist() for batch in make_batches(lengths, 8)] == [[1], [0, 2, 3]]
    assert [batch.tolist() for batch in make_batches(lengths, 8, padded=False)] == [[1, 0], [2, 3]]


@given(LENGTHS, st.integers(1, 9))
def test_training_batches_contain_every_row_once(lengths, batch_size):
    batches = make_batches(lengths, batch_size, shuffle=np.random.default_rng(0))
    assert sorted(np.concatenate(batches)) == list(range(len(lengths)))
    assert len(batches) == -(-len(lengths) // batch_size)


@given(st.lists(st.lists(st.integers(0, 3), max_size=5), min_size=1, max_size=8))
def test_ragged_array_operations_match_nested_lists(lists):
    def to_lists(ragged):
        return [part.tolist() for part in np.split(ragged.values, ragged.offsets[1:-1])]

    ragged = RaggedArray.concatenate(
        [RaggedArray.from_lists(lists[:1]), RaggedArray.from_lists(lists[1:])]
    )
    assert to_lists(ragged.take(np.arange(len(lists))[::-1])) == lists[::-1]
    halved_odd_values = [[value // 2 for value in values if value % 2] for values in lists]
    assert to_lists(ragged.remap_values(np.array([-1, 0, -1, 1]))) == halved_odd_values
    assert [row[mask].tolist() for row, mask in zip(*ragged.to_padded(9), strict=True)] == lists
