"""The text that a tokenizer's chat template puts around one message and its answer."""

from datetime import date
from typing import Any, NamedTuple

from jinja2 import TemplateError

from fairbios.errors import FairbiosError

_MESSAGE_MARKER, _ANSWER_MARKER = "FAIRBIOSPROMPT", "FAIRBIOSANSWER"
# Some chat templates print the current date, which would change the results from day to day.
_TEMPLATE_DATE = date(2025, 1, 1)


class ChatAffixes(NamedTuple):
    """The parts of a chat that reads: prefix, message, infix, answer, suffix."""

    prefix: str
    infix: str
    suffix: str


def render_chat_affixes(tokenizer: Any, model_name: str) -> ChatAffixes:
    """Return the affixes of the chat template of `tokenizer`.

    Raises:
        FairbiosError: If the template fails, or does not print each turn once.
    """
    messages = [
        {"role": "user", "content": _MESSAGE_MARKER},
        {"role": "assistant", "content": _ANSWER_MARKER},
    ]
    try:
        chat = tokenizer.apply_chat_template(
            messages, tokenize=False, strftime_now=_TEMPLATE_DATE.strftime
        )
        prompt, suffix = chat.split(_ANSWER_MARKER, 1)
        prefix, infix = prompt.split(_MESSAGE_MARKER)
    except (TemplateError, ValueError, TypeError) as error:
        raise FairbiosError(f"Cannot apply the chat template of {model_name}: {error}") from error
    return ChatAffixes(prefix, infix, suffix)
