"""Finds the fonts that a chart's text needs, and measures that text."""

import re
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from matplotlib import font_manager, get_data_path
from matplotlib.ft2font import FaceFlags, FT2Font, LoadFlags

from fairbios.report.components.label_layout import FONT_SIZE

DEFAULT_FONT_FAMILY = "DejaVu Sans"
"""Bundled with matplotlib. It covers Latin, Greek, Cyrillic, Arabic and Hebrew."""
# XML cannot represent these, or matplotlib would break the line at them.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")


class FontSelection(NamedTuple):
    """The installed fonts that supply the characters that `DEFAULT_FONT_FAMILY` lacks."""

    fallback_families: tuple[str, ...]
    missing_characters: frozenset[str]
    """The characters that no installed font has."""

    def transliterate_text(self, text: str) -> str:
        """Return `text` with its `missing_characters` in ASCII."""
        if self.missing_characters.isdisjoint(text):
            return text
        from anyascii import anyascii

        return text.translate({ord(key): anyascii(key) for key in self.missing_characters})


def select_fonts(texts: Iterable[str]) -> FontSelection:
    """Return the fonts for `texts`. Installed fonts are searched only if the default lacks one."""
    characters = set(replace_control_characters("".join(texts)))
    font = _load_default_font()
    missing = frozenset(key for key in characters if not font.get_char_index(ord(key)))
    return _search_installed_fonts(missing) if missing else FontSelection((), missing)


def replace_control_characters(text: str) -> str:
    """Return `text` with a space for each control character."""
    return _CONTROL_CHARACTERS.sub(" ", text)


def measure_text_width(text: str) -> float:
    """Return the width of `text` in points. Few fonts that a browser may substitute are wider."""
    return sum(map(_measure_character_width, text))


@cache
def _measure_character_width(character: str) -> float:
    font = _load_default_font()
    if not font.get_char_index(ord(character)):
        return FONT_SIZE
    # The advance is in 16.16 fixed point.
    return font.load_char(ord(character), LoadFlags.NO_HINTING).linearHoriAdvance / 2**16


@cache
def _load_default_font() -> FT2Font:
    font = FT2Font(str(Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")))
    font.set_size(FONT_SIZE, 72)
    return font


@lru_cache(maxsize=128)
def _search_installed_fonts(characters: frozenset[str]) -> FontSelection:
    """Search the font directories, as matplotlib's cache omits fonts that were installed later."""
    families = []
    paths = font_manager.findSystemFonts()
    for path in sorted(paths, key=lambda path: ("Sans" not in path, "Regular" not in path, path)):
        try:
            font = FT2Font(path)
        except OSError, RuntimeError:
            continue
        # A PDF cannot embed bitmap or colour glyphs, and "LastResort" has only placeholders.
        flags = font.face_flags & (FaceFlags.SCALABLE | FaceFlags.COLOR)
        if flags != FaceFlags.SCALABLE or "LastResort" in Path(path).name:
            continue
        if covered := {key for key in characters if font.get_char_index(ord(key))}:
            if all(entry.fname != path for entry in font_manager.fontManager.ttflist):
                font_manager.fontManager.addfont(path)
            families.append(font.family_name)
            if not (characters := characters - covered):
                break
    return FontSelection(tuple(families), characters)
