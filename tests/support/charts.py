"""Helpers for tests of charts."""

import re


def strip_svg_markup(html):
    """Return `html` with only the text of each chart, which no matplotlib release changes."""
    return re.sub(
        r"(?s)<svg.*?</svg>", lambda svg: re.sub(r"(?s)<style.*?</style>|<[^>]+>", "", svg[0]), html
    )
