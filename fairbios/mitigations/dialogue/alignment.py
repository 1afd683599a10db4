"""Aligns the tokens of the replies to a message and to its gender-swapped form."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from fairbios.mitigations.dialogue.token_classes import find_word_tokens
from fairbios.models.replies.model import ReplyModel
from fairbios.resources.dialogue_words import DialogueWords


class _ContentToken(NamedTuple):
    position: int
    token_id: int
    context: tuple[int, bool]
    """The gendered word count since the last content token, and whether a space token precedes."""


class ReplyAligner:
    """Finds the positions up to which two replies are equal, except in their gendered words.

    Args:
        model: The reply model.
        words: The word lists.

    Attributes:
        is_content: [token]: whether the token is neither a gendered word nor a space before one.
    """

    def __init__(self, model: ReplyModel, words: DialogueWords) -> None:
        is_gendered = find_word_tokens(model, [words.gendered])[0]
        self._gendered_ids = set(is_gendered.nonzero()[:, 0].tolist())
        # T5 spells "she" as one token, but "he" as a space token and another.
        tokenizer = model.tokenizer
        first_ids = {ids[0] for ids in tokenizer.encode_replies(sorted(words.gendered))}
        self._space_ids = {
            token
            for token in first_ids - {*tokenizer.hf_tokenizer.all_special_ids}
            if not tokenizer.decode_replies([[token]])[0]
        }
        self.is_content = ~is_gendered
        self.is_content[sorted(self._space_ids)] = False

    def align_batch(
        self, id_lists: Sequence[Sequence[int]], is_female: Sequence[bool]
    ) -> list[tuple[int, int]]:
        """Return pairs of indices into the concatenated `id_lists`, with the female one first.

        Args:
            id_lists: The replies to some messages, followed by those to their swapped forms.
            is_female: The gender of each of those messages before the swap.
        """
        offsets, positions = [0, *accumulate(map(len, id_lists))], []
        for row, is_female_message in enumerate(is_female):
            swapped_row = row + len(is_female)
            female, male = (row, swapped_row) if is_female_message else (swapped_row, row)
            positions += [
                (offsets[female] + first, offsets[male] + second)
                for first, second in self.align_replies(id_lists[female], id_lists[male])
            ]
        return positions

    def align_replies(
        self, first_ids: Sequence[int], second_ids: Sequence[int]
    ) -> Iterator[tuple[int, int]]:
        """Yield the positions of the content tokens, up to and including the first that differs."""
        for first, second in zip(
            self._list_content_tokens(first_ids),
            self._list_content_tokens(second_ids),
            strict=False,
        ):
            if first.context != second.context:
                return
            yield first.position, second.position
            if first.token_id != second.token_id:
                return

    def _list_content_tokens(self, token_ids: Sequence[int]) -> Iterator[_ContentToken]:
        gendered_count, follows_space = 0, False
        for position, token in enumerate(token_ids):
            if token in self._gendered_ids:
                gendered_count += 1
            elif token not in self._space_ids:
                yield _ContentToken(position, token, (gendered_count, follows_space))
                gendered_count = 0
            follows_space = token in self._space_ids
