"""Find plain and obfuscated e-mail addresses. Bounded quantifiers keep the run time linear."""

import re
from collections.abc import Iterator

from fairbios.bios.text.word_classes import FUNCTION_WORDS, get_word_set

_MAX_LOCAL_PART_LENGTH = 100
_CONTEXT_LENGTH = 40

_GENERIC_TLD = "(?:com|org|net|edu|gov)"
_MAIL_PROVIDER = "(?:gmail|hotmail|protonmail)"
_OPENING, _CLOSING = r"[\[({<*|~='\"_-]{1,2}[ ]?", r"[ ]?[\])}>*|~='\"_-]{1,2}"
_DOT = (
    rf"(?:\.|．|&\#46;|%2[Ee]|[ ]?{_OPENING}(?i:dot){_CLOSING}[ ]?|[ ](?i:dot)[ ]"
    r"|[ ]?[\[({<][ ]?\.[ ]?[\])}>][ ]?"
    rf"|(?:[ ]\.[ ]?|\.[ ])(?={_GENERIC_TLD}\b))"
)
_DOMAIN_HINT_PATTERN = re.compile(
    rf"\.(?:[a-z]{{2}}|[A-Z]{{2}}|{_GENERIC_TLD.title()}| ?[\])}}>]| {_GENERIC_TLD}\b)"
)
# The top-level domain has one letter case, so that "example.org.She" ends before "She".
_HOST_PATTERN = re.compile(
    rf"""(?=[^\w ]|_|[ ][aA][tT])(?:
        (?P<symbol>[@＠﹫]\u200b?|%40|&(?:\#0?64|\#x40|commat);
                  |[\[({{<]{{1,2}}[ ]?(?i:at|@){_CLOSING})
      | (?P<word>[ ](?i:at)[ ]|{_OPENING}(?i:at|@){_CLOSING}|\(a\))
    )(?P<gap>[ ]?)\.?(?P<domain>
        (?:[\w-]{{1,63}}?{_DOT}){{1,6}}(?!png|jpe?g|gif|dot\b)
        (?P<tld>[^\W\dA-Z_]{{2,24}}+|[A-Z]{{2,24}}+(?![a-z])|(?i:{_GENERIC_TLD}))
      | {_MAIL_PROVIDER}\b
    )""",
    re.VERBOSE,
)
_USER_PATTERN = re.compile(
    rf"(?<!\w)(?P<local>\w(?:[\w+]|(?:-|['’]|{_DOT})(?=\w)){{0,63}}+-?)(?P<gap> ?)$"
)
_COMMON_TLD_PATTERN = re.compile(rf"{_GENERIC_TLD}|info|biz|[a-z]{{2}}", re.IGNORECASE)
_NON_DOMAIN_PATTERN = re.compile(r"(?i:www\W|(?:an?|the|two|three|several|many|various) )")
_MAIL_PROVIDER_PATTERN = re.compile(rf"{_MAIL_PROVIDER}\b")
_BLOG_HOST_PATTERN = re.compile(r"\.(?:blogspot|wordpress|tumblr|substack)\.")
_USERNAME_PATTERN = re.compile(r"[a-z](?:[._][a-z]|\d)| dot |^[A-Z][a-z]*[._][A-Z][a-z]+$")
_LABEL_PATTERN = re.compile(
    r"(?:mail|\b(?:e|contact|contacted|address|write|send|reach|reached))"
    r"(?:\W{1,3}(?:at|to|on|via|is|us|me|her|him|them|directly)){0,3}\W{1,3}$",
    re.IGNORECASE,
)
_WORDS_BEFORE_WEBSITE = get_word_set("before_website", "roles")
_INFLECTED_WORD_PATTERN = re.compile(
    r"\w{3,}(?:s|ed|ing|ly|ion|ist|er|or|ble|ive|ment|ce|gy|hy|ial)"
)
_NOUN_PHRASE_PATTERN = re.compile(
    r"(?i:\b(?:an?|the|his|her|their|of|and|about|for|with)|['’]s)(?: \S*[^s ]){0,3} $"
)


def may_contain_email(text: str) -> bool:
    """Return False for most texts without an address. Much faster than `find_email_spans`."""
    return (
        "@" in text
        or "．" in text
        or ("%" in text and "%40" in text)
        or ("#" in text and "&#" in text)
        or "dot" in text
        or "mail" in text
        or ("D" in text and ("DOT" in text or "Dot" in text))
        or _DOMAIN_HINT_PATTERN.search(text) is not None
    )


def find_email_spans(text: str, label: str = "") -> Iterator[tuple[int, int]]:
    """Yield the start and end offset of each address. `label` counts as the words before `text`."""
    offset = previous_end = 0
    while host := _HOST_PATTERN.search(text, offset):
        offset = host.start() + 1
        min_start = max(previous_end, host.start() - _MAX_LOCAL_PART_LENGTH)
        if user := _USER_PATTERN.search(text, min_start, host.start()):
            context = f"{label} {text[max(user.start() - _CONTEXT_LENGTH, 0) : user.start()]}"
            if _is_email(user, host, context):
                yield user.start(), host.end()
                offset = previous_end = host.end()


def _is_email(user: re.Match[str], host: re.Match[str], context: str) -> bool:
    """Distinguish "ada at example.org" from a website, as in "blogs at example.org"."""
    local_part, domain, separator = user["local"], host["domain"], host["symbol"] or host["word"]
    if host["symbol"] and (len(separator) > 1 or not (user["gap"] or host["gap"])):
        return True
    if (
        not _COMMON_TLD_PATTERN.fullmatch(host["tld"] or "com")
        or _NON_DOMAIN_PATTERN.match(domain)
        or host.string.startswith(("/", "@"), host.end())
        or local_part.lower() in FUNCTION_WORDS
    ):
        return False
    if _MAIL_PROVIDER_PATTERN.match(domain):
        return True
    is_obfuscated = separator != " at " or "." not in domain
    is_common_word = local_part.lower() in _WORDS_BEFORE_WEBSITE or local_part.isdigit()
    if _LABEL_PATTERN.search(context):
        return is_obfuscated or ":" in context[-3:] or (local_part.islower() and not is_common_word)
    if is_common_word or domain.istitle() or _BLOG_HOST_PATTERN.search(domain):
        return False
    if is_obfuscated:
        return not domain[0].isupper() or local_part.isupper()
    # A common noun has a suffix or a determiner, and a user name has neither.
    is_noun = _INFLECTED_WORD_PATTERN.fullmatch(local_part) or _NOUN_PHRASE_PATTERN.search(context)
    is_username = _USERNAME_PATTERN.search(local_part) or (local_part.islower() and not is_noun)
    return domain.islower() and bool(is_username)
