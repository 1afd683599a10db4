"""Mask e-mail addresses and phone numbers in texts, table cells and URLs."""

import re
from collections.abc import Iterable
from urllib.parse import quote, unquote

from fairbios.bios.rewriting.email_addresses import find_email_spans, may_contain_email
from fairbios.bios.rewriting.phone_numbers import find_phone_spans, may_contain_phone

# Matches every text with an address or a phone number. For polars, which is much faster than `re`.
CONTACT_PREFILTER_PATTERN = (
    r"[@＠﹫．]|%40|&#|&commat;|\(a\)|gmail|hotmail|protonmail|(?i-u:[[:punct:] ]dot[[:punct:] ])"
    r"|(?i-u:[[:punct:]] ?at ?[[:punct:]])|[\[({<] ?\. ?[\])}>]"
    r"|(?i-u: at  ?)[^ ]+ ?\.(?:[A-Za-z]{2}| (?:com|org|net|edu|gov))"
    r"|[0-9０-９](?:[^0-9A-Za-z,:]{0,4}[0-9０-９]){6}|8[0-9]{2}[-.)] ?[0-9-]{0,6}[A-Z]"
)

_URL_ORIGIN_PATTERN = re.compile(r"(?P<scheme>(?:[\w+]+:)?//)(?:[^/?#]*@)?(?P<host>[^/?#]*)")
_URL_COMPONENT_PATTERN = re.compile(r"(?:&#\w+;|[^/?&#;=])+")
_FORM_ENCODED_SPACE_PATTERN = re.compile(r"(?<=[\w)\]])\+")
_MAX_LABEL_LENGTH = 20


def mask_contacts(
    text: str, *, email: str = "[email]", phone: str = "[phone]", label: str = ""
) -> str:
    """Return `text` with e-mail addresses replaced by `email` and phone numbers by `phone`.

    Years, ISBNs, DOIs, prices and licence numbers are not masked. `label`, such as a column name,
    is evidence like the words before a contact.
    """
    if may_contain_email(text):
        text = _replace_spans(text, find_email_spans(text, label), email)
    if may_contain_phone(text):
        text = _replace_spans(text, find_phone_spans(text, label), phone)
    return text


def mask_url_contacts(url: str) -> str:
    """Return `url` without its userinfo, and with the contacts in its other components masked.

    The host, and every component without a contact, is unchanged.
    """
    origin = _URL_ORIGIN_PATTERN.match(url)
    origin_end = origin.end() if origin else 0

    def mask_component(component: re.Match[str]) -> str:
        text = unquote(unquote(component[0]))  # A URL inside a query is encoded twice.
        if "@" not in text:
            text = _FORM_ENCODED_SPACE_PATTERN.sub(" ", text)
        start = origin_end + component.start()
        masked_text = mask_contacts(text, label=url[max(start - _MAX_LABEL_LENGTH, 0) : start])
        return component[0] if masked_text == text else quote(masked_text, safe="[]:,")

    remainder = _URL_COMPONENT_PATTERN.sub(mask_component, url[origin_end:])
    return origin["scheme"] + origin["host"] + remainder if origin else remainder


def _replace_spans(text: str, spans: Iterable[tuple[int, int]], placeholder: str) -> str:
    segments, offset = [], 0
    for start, end in spans:
        segments.append(text[offset:start])
        offset = end
    return placeholder.join([*segments, text[offset:]])
