"""Reads the documentation pages and their code blocks. docs/extending.md describes the markers."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

REPOSITORY_ROOT = Path(__file__).parents[2]
DOC_PAGES = [REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/*.md"))]
CODE_FENCE_PATTERN = re.compile(r"^```(\w*) ?(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


class CodeBlock(NamedTuple):
    """A fenced code block. `marker` is the word after the language: "slow", "unrun" or ""."""

    language: str
    marker: str
    text: str

    @property
    def filename(self):
        """The file that a comment on the first line names, or None."""
        match = re.match(r"# (\S+\.(toml|py))\n", self.text)
        return match and match[1]

    @property
    def commands(self):
        """The argument list of each command, if this is a shell block."""
        lines = self.text.replace("\\\n", " ").splitlines() if self.language == "sh" else []
        return [command for line in lines if (command := shlex.split(line, comments=True))]


def read_code_blocks(page):
    """Return the code blocks of `page`, in order."""
    return [CodeBlock(*groups) for groups in CODE_FENCE_PATTERN.findall(page.read_text())]


def read_prose(page):
    """Return the text of `page` without its code blocks."""
    return CODE_FENCE_PATTERN.sub("", page.read_text())
