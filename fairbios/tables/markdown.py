"""Formats untrusted text for Markdown tables."""

from urllib.parse import quote


def format_code_span(value: str) -> str:
    """Return `value` as inline code that cannot end its span or table cell, or act as HTML."""
    escaped = (
        quote(char, errors="replace") if char in "`|<>" or not char.isprintable() else char
        for char in value
    )
    return f"`{''.join(escaped)}`"
